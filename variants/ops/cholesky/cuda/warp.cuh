// `warp`: a warp to a matrix of up to 64 rows, or a half or a quarter of one to 16 or 8. The arithmetic is
// in registers. Shared memory only turns coalesced loads into rows and broadcasts solved columns.
#pragma once
#include "sweep.cuh"
#include "tuner/cuda/teams.cuh"

namespace cholesky {

// Warps that an SM is to hold: enough for 4,096 matrices of 32 rows in one wave on an H100 or a B200.
// Other GPUs have too few SMs for that, and are better off with the registers.
#if __CUDA_ARCH__ == 900
constexpr int kResidentWarps = 32;
#else
constexpr int kResidentWarps = 28;
#endif

// Blocks that an SM can hold. The GPUs with 64 warps to an SM have 32, and every other has at least 16.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
constexpr int kResidentBlocks = 32;
#else
constexpr int kResidentBlocks = 16;
#endif

// Fewer warps where a thread needs more registers.
template <class T>
constexpr int resident_warps(int rank, bool wide) {
  if (sizeof(T) == 8) return wide || rank == 8 ? 8 : 16;
  return wide ? 12 : rank == 8 ? 24 : kResidentWarps;
}

// A matrix is one square, or with Wide the three of a 2 × 2 triangle.
template <class T, int Rank, int Warps, int Edge, bool Wide>
__global__ void __launch_bounds__(Warps * kWarp, lesser(resident_warps<T>(Rank, Wide) / Warps, kResidentBlocks))
                                                         warp_kernel(const Problem<T> problem) {
  constexpr int kSquares = Wide ? 3 : 1, kMatrices = Warps * kWarp / Edge;
  const int lane = threadIdx.x % Edge, size = problem.size;
  Square<T, Edge>* squares = cuda::shared_memory<Square<T, Edge>[kMatrices][kSquares]>()[cuda::team_index<Edge>()];
  // Lanes past the batch go along with their warp, on a matrix of no rows.
  const auto matrix = [] { return blockIdx.x * kMatrices + cuda::team_index<Edge>(); };  // afresh each time
  const bool has_matrix = matrix() < static_cast<unsigned>(problem.batch);
  if (Edge == kWarp && !has_matrix) return;
  const int rows = has_matrix ? size : 0;
  const View<T> input = problem.input.matrix(matrix());

#pragma unroll 1
  for (int s = 0; s < kSquares; ++s) squares[s].read(input, s ? Edge : 0, s / 2 * Edge, rows, lane);
  __syncwarp();  // the squares are whole
#pragma unroll
  for (int s = 0; s < kSquares; s += 2) squares[s].original(lane) = squares[s].at[lane][lane];
  int failed = 0;
#pragma unroll 1
  for (int s = 0; s < kSquares; s += 2) {
    const int corner = s / 2 * Edge;
    const int column = factor_square<Rank, Wide>(squares[s], s == 0);
    if (column && !failed) failed = corner + column;
    const View<T> factor = problem.factor.matrix(matrix());
    squares[s].write(factor, corner, corner, rows, lane_afresh<Edge>());
    if constexpr (Wide) {
      if (s > 0) break;
      squares[2].sum_of_squares(lane) = solve_square(squares[1], squares[0]);
      squares[1].write(factor, Edge, 0, rows, lane);
      clear_mirror(factor, Edge, 0, rows, lane);
      __syncwarp();  // the solved square is whole
#pragma unroll 1
      for (int half = 0; half < 2; ++half) subtract_half(squares[2], squares[1], squares[1], half, true);
      __syncwarp();  // the second diagonal square is ready
    }
  }
  if (const unsigned own = matrix(); lane == 0 && has_matrix) problem.report(own, 0, failed);
}

template <class T, int Rank, int Warps>
struct Warp : cuda::Family {
  static bool supports(const int64_t* dims) { return Problem<T>::fits(dims, 64); }

  static int run(const tuner::Call& call) {
    const int64_t n = call.dims[1];
    return n <= 8 ? launch<8>(call) : n <= 16 ? launch<16>(call) : n <= 32 ? launch<32>(call) : launch<32, true>(call);
  }

 private:
  template <int Edge, bool Wide = false>
  static int launch(const tuner::Call& call) {
    constexpr int kMatrices = Warps * kWarp / Edge;
    constexpr size_t kShared = kMatrices * (Wide ? 3 : 1) * sizeof(Square<T, Edge>);
    cuda::Launcher launcher(warp_kernel<T, Rank, Warps, Edge, Wide>, Warps * kWarp, kShared, call.stream);
    return launcher(ceil_div(call.dims[0], kMatrices), Problem<T>::of(call));
  }
};

}  // namespace cholesky
