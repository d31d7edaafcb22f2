// The gradient S of a Cholesky factorisation, in the 2n³/3 flops of running it in reverse (Murray, arXiv 1602.07527).
//
// W = 2·S is the symmetric matrix for which W·L and G have the same lower triangle. Number rows and columns from the
// last, and let M = Lᵀ, which is then lower triangular. W·Mᵀ and G now have the same upper triangle, so W comes column
// by column from forward substitution. The team of square (b, a) of M works out square (a, b) of W, where a ≤ b.
#pragma once
#include "resident.cuh"

namespace inverse {

template <class T>
struct BackwardWork {
  Packing packing;
  Matrices<const T> factor, gradient;
  T* result;
};

// Turns the upper triangle of `w` into a whole square on the diagonal of W. At column j, the lanes above the diagonal
// solve for their elements. By symmetry those are also the start of row j, with which lane j can solve for the diagonal
// element. The whole warp calls it, and only teams that are `active` touch memory.
template <class T, int Edge>
__device__ __forceinline__ void solve_symmetric(Square<T, Edge>& w, Square<T, Edge>& diagonal, bool active, int lane) {
  const auto solve_element = [&](int j) {
    T sum = w.at[lane][j];
#pragma unroll 2
    for (int k = 0; k < j; k += 4) {
      const Scalars<T, 4> own = w.quad(lane, k), other = diagonal.quad(j, k);
#pragma unroll
      for (int e = 0; e < 4; ++e)
        if (k + e < j) sum = cuda::multiply_add(-own.at[e], other.at[e], sum);
    }
    w.at[lane][j] = w.at[j][lane] = sum * diagonal.lift(j) * diagonal.inverse(j);
  };
  __syncwarp();  // every lane has stored its row
#pragma unroll 1
  for (int j = 0; j < Edge; ++j) {
    if (active && lane < j) solve_element(j);
    __syncwarp();  // row j is whole up to the diagonal
    if (active && lane == j) solve_element(j);
  }
}

template <class T, int Edge>
__global__ void __launch_bounds__(most_threads(Edge), kLeastBlocks<T, Edge>) backward_kernel(const BackwardWork<T> work) {
  const int n = work.packing.n, side = work.packing.side;
  const Team<T, Edge> team(work.packing, side);
  const int lane = team.lane, a = team.column, b = team.row;
  Square<T, Edge>* const solved = team.squares + triangle(side);  // at step m, the squares (0, m) to (m, m) of W

  // Gᵀ passes through a square of shared memory on its way to the registers, and M then takes its place.
  Scalars<T, Edge> row = {};
  if (team.has_work)
    cuda::read_lower(team.own(), work.gradient[team.matrix].reversed(n).transposed(), b * Edge, a * Edge, n, lane);
  __syncwarp();  // the square of Gᵀ is whole
  if (team.has_work) row = cuda::column_of(team.own(), lane);
  __syncwarp();  // every lane has its column of it
  if (team.has_work)
    cuda::read_factor(team.own(), work.factor[team.matrix].reversed(n).transposed(), b * Edge, a * Edge, n, lane);

#pragma unroll 1
  for (int m = 0; m < side; ++m) {
    __syncthreads();  // M is whole, and the last column of W is used up
    if (team.has_work && a < m && b == m) {
      cuda::solve_row(row, team.lower(m, m));
      cuda::store(solved[a].at[lane], row);
    }
    __syncthreads();  // column m is solved above the diagonal, and so row m is to its left
    if (team.has_work && a == m) {
#pragma unroll 1
      for (int k = 0; k < m; ++k)
        cuda::subtract_product(row, cuda::Transposed<T, Edge>{solved[k]}, team.lower(b, k), lane);
    }
    const bool is_diagonal = team.has_work && a == m && b == m;
    if (__ballot_sync(kAllLanes, is_diagonal)) {
      if (is_diagonal) cuda::store(solved[m].at[lane], row);
      solve_symmetric(solved[m], team.lower(m, m), is_diagonal, lane);
      if (is_diagonal) row = solved[m].row(lane);
    }
    __syncthreads();  // the diagonal square is solved, and after the last one M is used up
    if (team.has_work && a <= m && b > m) cuda::subtract_product(row, solved[a], team.lower(b, m), lane);
  }
  if (team.has_work) cuda::store(team.own().at[lane], row);
  __syncwarp();  // the square of W is whole
  const Matrix<T> result{work.result + team.matrix * n * n, 1, n};
  if (team.has_work) write_symmetric(team.own(), T{0.5}, result.reversed(n), a * Edge, b * Edge, n, lane);
}

template <class T, int Edge>
struct cholesky_backward {
  static auto kernel() { return backward_kernel<T, Edge>; }
  static int further_squares(int side) { return side; }

  static BackwardWork<T> arguments(const tuner::Call& call, const Packing& packing) {
    return {packing,
            {call.buffers[0], call.strides},
            {call.buffers[1], call.strides + 3},
            static_cast<T*>(call.buffers[2])};
  }
};

}  // namespace inverse
