// The diagonal tile and the panel solve, by a whole block, in shared memory. Each starts after a barrier
// of the caller's, and ends with one of its own. A `leading` tile starts at its matrix's first column.
#pragma once
#include "sweep.cuh"
#include "tile.cuh"

namespace cholesky {

// Factors a tile that has kept its diagonal. Thread 0 gets the first column, counted from 1, that fails, or 0.
//
// Warp 0 factors each diagonal square while the rest of the update before it is still under way. Warps
// 4, 8, … share its scheduler, and sit that out.
template <int Rank, int Threads, class T>
__device__ __forceinline__ int factor_tile(const Tile<T>& tile, bool leading) {
  constexpr int kWarps = Threads / kWarp, kHelpers = kWarps - kWarps / 4;
  static_assert(kWarps % 4 == 0, "an SM has four schedulers");
  const int warp = warp_index(), lane = threadIdx.x % kWarp;
  // The halves of the squares right of column b. The next diagonal square's come first.
  const auto halves = [&](int b) { return 2 * triangle(tile.down - b - 1); };
  const auto update = [&](int b, int half) {
    const Place at = place_in_triangle(half / 2);
    const int row = b + 1 + at.row, column = b + 1 + at.column;
    subtract_half(tile.lower(row, column), tile.lower(row, b), tile.lower(column, b), half % 2, leading && b == 0);
  };
  const auto squares = [&](int a) -> T& { return tile.lower(a, a).sum_of_squares(lane); };
  // The squares left of the tile are what its diagonal has lost.
#pragma unroll 1
  for (int a = warp; a < tile.down; a += kWarps) squares(a) = tile.lower(a, a).original(lane) - tile.lower(a, a).at[lane][lane];
  int failed = 0;
#pragma unroll 1
  for (int b = 0;; ++b) {
    if (warp == 0) {
      const int column = factor_square<Rank, true>(tile.lower(b, b));
      if (column && !failed) failed = b * kWarp + column;
    } else if (b > 0 && warp % 4) {
#pragma unroll 1
      for (int half = kWarps + warp - warp / 4 - 1; half < halves(b - 1); half += kHelpers) update(b - 1, half);
    }
    __syncthreads();  // the diagonal square is factored, and those below it have had every update
    if (b + 1 == tile.down) return failed;
#pragma unroll 1
    for (int a = b + 1 + warp; a < tile.down; a += kWarps) squares(a) = solve_square(tile.lower(a, b), tile.lower(b, b), squares(a));
    __syncthreads();  // the column is solved
    if (warp < halves(b)) update(b, warp);
    __syncthreads();  // the next diagonal square is ready
  }
}

// tile = tile · diagonal⁻ᵀ, where `diagonal` is the factored tile above it.
template <int Threads, class T>
__device__ __forceinline__ void solve_tile(const Tile<T>& tile, const Tile<T>& diagonal, bool leading) {
  const int warp = warp_index();
#pragma unroll 1
  for (int b = 0;; ++b) {
    if (warp < tile.down) solve_square(tile(warp, b), diagonal.lower(b, b));
    __syncthreads();  // this column of squares is solved
    if (b + 1 == tile.across) return;
#pragma unroll 1
    for (int half = warp; half < 2 * tile.edge * (tile.across - b - 1); half += Threads / kWarp) {
      const int a = half / 2 % tile.edge, column = b + 1 + half / 2 / tile.edge;
      if (a < tile.down) subtract_half(tile(a, column), tile(a, b), diagonal.lower(column, b), half % 2, leading && b == 0);
    }
    __syncthreads();  // the next has had its update
  }
}

}  // namespace cholesky
