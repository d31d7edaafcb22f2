// `resident`, for both ops: the factor stays in shared memory, and each square of its triangle has a team, which works
// out one square of the result in its registers. A block takes one matrix, or several small ones.
#pragma once
#include "tuner/cuda/teams.cuh"

namespace inverse {

namespace cuda = tuner::cuda;
using cuda::Scalars, cuda::Square, cuda::kAllLanes, cuda::kWarp, cuda::triangle;
using tuner::Matrices, tuner::Matrix, tuner::ceil_div, tuner::lesser, tuner::round_up;

constexpr int kMostSide = 4;  // squares along the edge of a matrix

// A block never has more threads than this.
constexpr int most_threads(int edge) { return edge == kWarp ? triangle(kMostSide) * kWarp : 256; }

// The blocks that an SM is to hold. Zero names no number: given one, ptxas fills every register that it allows, and
// then spills. But for small squares in float64 it would by itself fit three or four blocks, and spill for that.
template <class T, int Edge>
#if __CUDA_ARCH__ >= 1200
constexpr int kLeastBlocks = sizeof(T) == 8 && Edge <= 16 ? 2 : 0;
#else
constexpr int kLeastBlocks = sizeof(T) == 8 && Edge == 8 ? 2 : 0;
#endif

struct Packing {
  int64_t batch;
  int n;
  int side;      // squares along the edge of a matrix
  int matrices;  // of a block
};

// A thread's place. Teams with the same square of different matrices are adjacent, so that a warp's teams work in step.
template <class T, int Edge>
struct Team {
  int lane, row, column;  // the last two count squares, and row ≥ column
  int64_t matrix;
  bool has_work;
  Square<T, Edge>* squares;  // of its matrix: the lower triangle row by row, then any further ones

  __device__ __forceinline__ Team(const Packing& packing, int further_squares) : lane(threadIdx.x % Edge) {
    const int team = cuda::team_index<Edge>(), slot = team % packing.matrices;
    const cuda::Place at = cuda::place_in_triangle(team / packing.matrices);
    row = at.row, column = at.column;
    matrix = int64_t{blockIdx.x} * packing.matrices + slot;
    has_work = row < packing.side && matrix < packing.batch;
    squares = &cuda::shared_memory<Square<T, Edge>>() + slot * (triangle(packing.side) + further_squares);
  }

  __device__ __forceinline__ Square<T, Edge>& lower(int a, int b) const { return squares[triangle(a) + b]; }
  __device__ __forceinline__ Square<T, Edge>& own() const { return lower(row, column); }
};

// Writes scale · square at (i, j) of a symmetric matrix with n rows, and its transpose at (j, i). The lanes of each
// store lie along a column of x. A square on the diagonal must be symmetric already.
template <class T, int Edge>
__device__ __forceinline__ void write_symmetric(const Square<T, Edge>& square, T scale, const Matrix<T>& x, int i,
                                                int j, int n, int lane) {
  if (j + lane < n) {
    T* to = x.at(j + lane, i);
#pragma unroll 4
    for (int r = 0; r < lesser(Edge, n - i); ++r, to += x.column_stride) *to = scale * square.at[r][lane];
  }
  if (i != j && i + lane < n) {
    T* to = x.at(i + lane, j);
#pragma unroll 2
    for (int first = 0; first < lesser(Edge, n - j); first += 4) {
      const Scalars<T, 4> quad = square.quad(lane, first);
#pragma unroll
      for (int c = 0; c < 4; ++c, to += x.column_stride)
        if (j + first + c < n) *to = scale * quad.at[c];
    }
  }
}

// `Method` has the op's kernel, its arguments, and the squares that it needs beside the triangle. A block has about
// Threads threads, or as many as one matrix needs. resident.py counts the same.
template <class T, int Edge, int Threads, template <class, int> class MethodOf>
struct Resident : cuda::Family {
  using Method = MethodOf<T, Edge>;
  static_assert(Threads <= most_threads(Edge), "the kernel is compiled for smaller blocks");

  static bool supports(const int64_t* dims) {
    if (dims[0] < 1 || dims[1] < 1 || dims[1] > kMostSide * Edge) return false;
    const Packing packing = packing_for(dims);
    return bytes_per_matrix(packing.side) <= cuda::kMostShared &&
           ceil_div(dims[0], packing.matrices) <= cuda::kMostBlocks;
  }

  static int run(const tuner::Call& call) {
    const Packing packing = packing_for(call.dims);
    const int threads = round_up(packing.matrices * triangle(packing.side) * Edge, kWarp);
    cuda::Launcher launcher(Method::kernel(), threads, packing.matrices * bytes_per_matrix(packing.side), call.stream);
    return launcher(ceil_div(packing.batch, packing.matrices), Method::arguments(call, packing));
  }

 private:
  static size_t bytes_per_matrix(int side) {
    return (triangle(side) + Method::further_squares(side)) * sizeof(Square<T, Edge>);
  }

  static Packing packing_for(const int64_t* dims) {
    const int n = dims[1], side = ceil_div(n, Edge);
    return {dims[0], n, side, cuda::problems_per_block(Threads, triangle(side) * Edge, bytes_per_matrix(side))};
  }
};

}  // namespace inverse
