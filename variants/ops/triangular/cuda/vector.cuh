// `vector`: for one right-hand side, where memory is the limit. A lane holds one element of it, and each pass reads
// each element of the triangle once and nothing else. With a few right-hand sides, each is a system of its own.
//
// At step m, every team from level m down reads its square of block column m. The team on the diagonal solves, and
// those below subtract. Shared memory only turns coalesced loads into rows, and passes the solved elements on.
#pragma once
#include "passes.cuh"

namespace triangular {

constexpr int kMostVectorLevels = 16;

template <class T>
struct VectorWork {
  Solve<T> solve;
  int side;     // squares along the edge of the triangle
  int systems;  // of a block
};

// The whole warp calls it, and each team solves with its own square. Returns the lane's element of the solution.
template <class T, int Edge>
__device__ __forceinline__ T substitute(T element, const Scalars<T, Edge>& row, T lift, T inverse, int lane) {
#pragma unroll
  for (int c = 0; c + 1 < Edge; ++c) {
    const T solved = __shfl_sync(kAllLanes, element * lift * inverse, c, Edge);
    if (lane > c) element = cuda::multiply_add(-row.at[c], solved, element);
  }
  return element * lift * inverse;
}

template <class T, int Edge, int Passes>
__global__ void __launch_bounds__(kMostVectorLevels * kWarp, 1) vector_kernel(const VectorWork<T> work) {
  const Solve<T>& solve = work.solve;
  const int lane = threadIdx.x % Edge, team = cuda::team_index<Edge>(), slot = team % work.systems,
            level = team / work.systems;
  const int64_t system = int64_t{blockIdx.x} * work.systems + slot, matrix = solve.k == 1 ? system : system / solve.k;
  // Teams past the batch go along with their warp, on a matrix of no rows.
  const int n = matrix < solve.batch ? solve.n : 0, i = level * Edge + lane;
  const int64_t column = system - matrix * solve.k;
  Square<T, Edge>* const squares = &cuda::shared_memory<Square<T, Edge>>();
  Square<T, Edge>& own = squares[team];

#pragma unroll 1
  for (int number = 0; number < Passes; ++number) {
    if (number > 0) __syncthreads();  // the first pass has written X, and is done with shared memory
    const Pass<T> pass(solve, matrix, number);
    T element = i < n ? pass.b.column(matrix, column)[i * pass.b.row_stride] : T{0};
#pragma unroll 1
    for (int m = 0; m < work.side; ++m) {
      if (level >= m) cuda::read_factor(own, pass.lower, level * Edge, m * Edge, n, lane, solve.unitriangular);
      __syncwarp();  // the square is whole
      const Scalars<T, Edge> row = own.row(lane);
      if (__ballot_sync(kAllLanes, level == m)) {
        const T solved =
            substitute(element, row, level == m ? own.lift(lane) : T{0}, level == m ? own.inverse(lane) : T{0}, lane);
        __syncwarp();  // every lane has its row, so the first row can hold the solution
        if (level == m) own.at[0][lane] = element = solved;
      }
      __syncthreads();  // this level is solved
      if (level > m) {
#pragma unroll
        for (int c = 0; c < Edge; c += 4) {
          const Scalars<T, 4> solved = squares[m * work.systems + slot].quad(0, c);
#pragma unroll
          for (int e = 0; e < 4; ++e) element = cuda::multiply_add(-row.at[c + e], solved.at[e], element);
        }
      }
    }
    if (i < n) {
      const Pass<T> again(solve, matrix, number);  // which is cheaper than the registers to keep the first
      again.x.column(matrix, column)[i * again.x.row_stride] = element;
    }
  }
}

// A block has about Threads threads, or one for each row if that is more.
template <class T, int Passes, int Edge, int Threads>
struct vector : cuda::Family {
  static_assert(Threads <= 256, "the kernel is compiled for smaller blocks");

  static bool supports(const int64_t* dims) {
    return is_nonempty(dims) && dims[1] <= kMostVectorLevels * Edge && shared_bytes(dims[1]) <= cuda::kMostShared &&
           dims[0] <= cuda::kMostBlocks * systems(dims[1]) / dims[2];
  }

  static int run(const tuner::Call& call) {
    const int n = call.dims[1];
    cuda::Launcher launcher(vector_kernel<T, Edge, Passes>, threads(n), shared_bytes(n), call.stream);
    return launcher(ceil_div(call.dims[0] * call.dims[2], systems(n)), {Solve<T>(call), ceil_div(n, Edge), systems(n)});
  }

 private:
  static int systems(int n) {
    return cuda::problems_per_block(Threads, round_up(n, Edge), ceil_div(n, Edge) * sizeof(Square<T, Edge>));
  }
  static int threads(int n) { return round_up(systems(n) * round_up(n, Edge), kWarp); }
  static size_t shared_bytes(int n) { return threads(n) / Edge * sizeof(Square<T, Edge>); }
};

}  // namespace triangular
