// X = (L·Lᵀ)⁻¹ as LAPACK forms it: Y from Y·L = I by substitution, and then X = Yᵀ·Y. Solving L·Y = I instead would
// give X several times the error. Each step takes n³/3 flops, and overwrites the last in shared memory.
//
// Number rows and columns from the last, and let M = Lᵀ, which is then lower triangular. So is W = M⁻¹ = Yᵀ, and X =
// W·Wᵀ. The team of square (a, b) works out W(a, b), a column to a lane, and then X(a, b).
#pragma once
#include "resident.cuh"

namespace inverse {

template <class T>
struct InverseWork {
  Packing packing;
  Matrices<const T> factor;
  T* result;
};

template <class T, int Edge>
__global__ void __launch_bounds__(most_threads(Edge), kLeastBlocks<T, Edge>) inverse_kernel(const InverseWork<T> work) {
  const Team<T, Edge> team(work.packing, 0);
  const int n = work.packing.n, side = work.packing.side, lane = team.lane, a = team.row, b = team.column;
  if (team.has_work)
    cuda::read_factor(team.own(), work.factor[team.matrix].reversed(n).transposed(), a * Edge, b * Edge, n, lane);
  __syncthreads();  // the factor is whole

  Scalars<T, Edge> row;
#pragma unroll
  for (int c = 0; c < Edge; ++c) row.at[c] = a == b && c == lane ? 1 : 0;
#pragma unroll 1
  for (int m = 0; m < side; ++m) {
    if (team.has_work && a == m) cuda::solve_row(row, team.lower(m, m));
    __syncthreads();  // row m of M's squares is used up
    if (team.has_work && a == m) cuda::put_line(team.own(), row, false, lane);
    __syncthreads();  // that of W's has taken its place
    if (team.has_work && a > m && b <= m)
      cuda::subtract_product(row, cuda::Transposed<T, Edge>{team.lower(m, b)}, team.lower(a, m), lane);
  }

  // Mirrored elements of a diagonal square sum the same products in the same order, so they are equal.
  row = {};
#pragma unroll 1
  for (int m = 0; team.has_work && m <= b; ++m) {
    // Each short sum starts from zero, which halves the error. A whole row of them would not fit in the registers.
    constexpr int kPart = lesser(Edge, 8);
#pragma unroll
    for (int first = 0; first < Edge; first += kPart) {
      Scalars<T, kPart> part = {};
      cuda::subtract_product(part, team.lower(a, m), team.lower(b, m), lane, first);
#pragma unroll
      for (int c = 0; c < kPart; ++c) row.at[first + c] += part.at[c];
    }
  }
  __syncthreads();  // W is used up
  if (team.has_work) cuda::store(team.own().at[lane], row);
  __syncwarp();  // the square of −X is whole
  const Matrix<T> result{work.result + team.matrix * n * n, 1, n};
  if (team.has_work) write_symmetric(team.own(), T{-1}, result.reversed(n), a * Edge, b * Edge, n, lane);
}

template <class T, int Edge>
struct cholesky_inverse {
  static auto kernel() { return inverse_kernel<T, Edge>; }
  static int further_squares(int) { return 0; }

  static InverseWork<T> arguments(const tuner::Call& call, const Packing& packing) {
    return {packing, {call.buffers[0], call.strides}, static_cast<T*>(call.buffers[1])};
  }
};

}  // namespace inverse
