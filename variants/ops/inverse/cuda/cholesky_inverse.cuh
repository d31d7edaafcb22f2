// X = (L·Lᵀ)⁻¹ as LAPACK forms it: Z = L⁻ᵀ by substitution, and then X = Z·Zᵀ. Each takes n³/3 flops, and each overwrites
// the last in shared memory. The team of square (a, b) works out Z(b, a), and then X(a, b).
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
__global__ void __launch_bounds__(most_threads(Edge)) inverse_kernel(const InverseWork<T> work) {
  const Team<T, Edge> team(work.packing, 0);
  const int n = work.packing.n, side = work.packing.side, lane = team.lane, a = team.row, b = team.column;
  if (team.has_work) cuda::read_factor(team.own(), work.factor[team.matrix], a * Edge, b * Edge, n, lane);
  __syncthreads();  // the factor is whole

  Scalars<T, Edge> row;
#pragma unroll
  for (int c = 0; c < Edge; ++c) row.at[c] = a == b && c == lane ? 1 : 0;
#pragma unroll 1
  for (int m = 0; m < side; ++m) {
    if (team.has_work && a == m) cuda::solve_row(row, team.lower(m, m));
    __syncthreads();  // row m of L's squares is used up
    if (team.has_work && a == m) cuda::store(team.own().at[lane], row);
    __syncthreads();  // column m of Z's squares has taken its place
    if (team.has_work && a > m && b <= m) cuda::subtract_product(row, team.lower(m, b), team.lower(a, m), lane);
  }

  // Mirrored elements of a diagonal square sum the same products in the same order, so they are equal.
  row = {};
#pragma unroll 1
  for (int m = a; team.has_work && m < side; ++m) cuda::subtract_product(row, team.lower(m, a), team.lower(m, b), lane);
  __syncthreads();  // Z is used up
  if (team.has_work) cuda::store(team.own().at[lane], row);
  __syncwarp();  // the square of −X is whole
  if (team.has_work) write_symmetric(team.own(), T{-1}, {work.result + team.matrix * n * n, 1, n}, a * Edge, b * Edge, n, lane);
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
