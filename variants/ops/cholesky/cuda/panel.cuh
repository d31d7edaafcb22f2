// The diagonal tile and the panel solve, by a whole block, in shared memory. Each starts after a barrier
// of the caller's, and ends with one of its own. A `leading` tile starts at its matrix's first column.
#pragma once
#include "square_product.cuh"
#include "tile.cuh"

namespace cholesky {

// The last warp of a block can pass on the squares of a diagonal tile as they end: see merged.cuh. This does not.
struct Unpublished {
  template <class T>
  __device__ __forceinline__ void copy(const Tile<T>&, int, int) const {}
  __device__ __forceinline__ void release() const {}
};

// What the other warps do while warp 0 factors diagonal square b: the rest of the update with the column before it.
// Warps 4, 8, … share the scheduler of warp 0, and sit that out.
template <class Product, int Warps, class T, class Publisher>
__device__ __forceinline__ void help(const Tile<T>& tile, int b, int warp, bool leading, Publisher publisher) {
  if (b == 0) {
    // The squares left of the tile are what its diagonal has lost.
    const int lane = threadIdx.x % kWarp;
#pragma unroll 1
    for (int a = warp; a < tile.down; a += Warps - 1)
      tile.lower(a, a).sum_of_squares(lane) = tile.lower(a, a).original(lane) - tile.lower(a, a).at[lane][lane];
  } else if (warp % 4) {
    // That column is released only now, because the release waits for the copy to arrive.
    if (warp == Warps - 1) publisher.release();
    // The first two halves are those of square b.
#pragma unroll 1
    for (int half = 1 + warp - warp / 4; half < 2 * triangle(tile.down - b); half += Warps - Warps / 4) {
      const Place at = place_in_triangle(half / 2);
      const int row = b + at.row, column = b + at.column;
      Product::template subtract<kWarp>(tile.lower(row, column), tile.lower(row, b - 1), tile.lower(column, b - 1),
                                        {0, half % 2 * 16}, leading && b == 1);
    }
  }
}

// Solves the squares below diagonal square b, and updates the next diagonal square with them.
template <class Product, int Warps, class T, class Publisher>
__device__ __forceinline__ void solve_below(const Tile<T>& tile, int b, int warp, bool leading, Publisher publisher) {
#pragma unroll 1
  for (int a = b + 1 + warp; a < tile.down; a += Warps) {
    T& squares = tile.lower(a, a).sum_of_squares(threadIdx.x % kWarp);
    squares = solve_square(tile.lower(a, b), tile.lower(b, b), squares);
  }
  __syncthreads();  // the column is solved
  if (warp < 3) {
    const Square<T>& solved = tile.lower(b + 1, b);
    const Place quarter{warp > 0 ? 16 : 0, warp > 1 ? 16 : 0};  // the fourth is above the diagonal
    Product::template subtract<16>(tile.lower(b + 1, b + 1), solved, solved, quarter, leading);
  } else if (warp == Warps - 1) {
#pragma unroll 1
    for (int a = b + 1; a < tile.down; ++a) publisher.copy(tile, a, b);
  }
  __syncthreads();  // the next diagonal square is ready
}

// Factors a tile that has kept its diagonal. Thread 0 calls report(the first column, counted from 1, that fails, or 0),
// before the last square is published.
template <int Rank, int Threads, class Product = ByMultiplyAdd, class T, class Report, class Publisher = Unpublished>
__device__ __forceinline__ void factor_tile(const Tile<T>& tile, bool leading, Report report,
                                            Publisher publisher = {}) {
  constexpr int kWarps = Threads / kWarp;
  static_assert(kWarps % 4 == 0, "an SM has four schedulers");
  const int warp = warp_index(), lane = threadIdx.x % kWarp;
  int failed = 0;
#pragma unroll 1
  for (int b = 0;; ++b) {
    if (warp == 0) {
      const int column = factor_square<Rank, true>(tile.lower(b, b), b == 0);
      if (column && !failed) failed = b * kWarp + column;
      if (lane == 0 && b + 1 == tile.down) report(failed);
    } else {
      help<Product, kWarps>(tile, b, warp, leading, publisher);
    }
    __syncthreads();  // the diagonal square is factored, and those below it have had every update
    if (warp == kWarps - 1) publisher.copy(tile, b, b), publisher.release();
    if (b + 1 == tile.down) return;
    solve_below<Product, kWarps>(tile, b, warp, leading && b == 0, publisher);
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
      const int a = half / 2 % tile.edge, c = b + 1 + half / 2 / tile.edge;
      if (a < tile.down) subtract_half(tile(a, c), tile(a, b), diagonal.lower(c, b), half % 2, leading && b == 0);
    }
    __syncthreads();  // the next has had its update
  }
}

}  // namespace cholesky
