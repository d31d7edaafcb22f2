// The merged order of `dataflow`, which shortens the chain from one diagonal tile to the next.
//
// The block that solves tile (j + 1, j) *carries* the diagonal tile (j + 1, j + 1): it subtracts its own products from
// that tile in shared memory, and factors it. Another block has subtracted the products of the earlier columns, and
// left the result in the workspace. So the chain passes between blocks once in each column, and not twice.
//
// A diagonal tile is published piece by piece: each diagonal square, and then the squares below it. The tiles under it
// are solved one column of squares behind, and only their last column waits for the last pivot.
#pragma once
#include "left_looking.cuh"

namespace cholesky {

__device__ __forceinline__ void release_by_warp(uint32_t* counter) {
  __syncwarp();  // the whole warp has written what the release covers
  if (threadIdx.x % kWarp == 0) cuda::release_increment(counter);
  __syncwarp();  // or the compiler would guard every later shuffle against a divided warp
}

// A diagonal tile's place in the workspace. Its counter has one step for the tile with its earlier products, which the
// first diagonal tile lacks, and one for each piece. One warp calls each member.
template <class T>
struct Published {
  Square<T>* squares;
  uint32_t* counter;

  __device__ __forceinline__ void copy(const Tile<T>& tile, int a, int b) const {
    copy_squares<1, kWarp>(squares + triangle(a) + b, &tile.lower(a, b));
  }

  __device__ __forceinline__ void release() const { release_by_warp(counter); }

  // Waits until the counter is above `steps`, and copies one square to its place in the tile.
  __device__ __forceinline__ void fetch(const Tile<T>& tile, int square, int steps) const {
    cuda::acquire_above(counter, steps);
    copy_squares<1, kWarp>(tile.squares + square, squares + square);
  }
};

template <int Rank, class InOrder, class Update>
struct MergedOrder : InOrder {
  using T = typename Update::Scalar;
  static constexpr int kSpan = Update::kSpan, kEdge = Update::kEdge, kThreads = Update::kThreads,
                       kWarps = kThreads / kWarp;
  using InOrder::extra_steps, InOrder::layout, InOrder::problem;

  template <class Order>
  __device__ __forceinline__ void run(Update& update, Order order, int matrix, int i, int j) const {
    const auto published = [&](int row) {
      return Published<T>{this->diagonal_tile(matrix, row), order.counters + layout.down + row};
    };
    const Tile<T> tile = Update::tile(i * kSpan, j * kSpan, problem.size);
    const Tile<T> next = i == j ? tile : Update::carried(i * kSpan, problem.size);
    const bool carries = i == j + 1 && i < layout.across;
    this->read_updated(tile, update, order, matrix, i == j ? j - 1 : j);
    if (i > j) {
      solve(update, tile, published(j), carries, next, published(i), this->operands(matrix, i, j));
      Update::fence_for_loader();
    }
    __syncthreads();  // the tile has had its updates, or is solved and packed
    if (i == j && j > 0) {
      copy_squares<triangle(kEdge), kThreads>(published(j).squares, tile.squares);
      order.finish(layout.down + j);
      __syncwarp();  // as in release_by_warp
      return;
    }
    if (i > j && warp_index() == kWarps - 1) release_by_warp(order.counters + i);  // warp 0 has pivots to do
    if (i == j || carries) {
      const auto report = [&](int failed) { problem.report(matrix, next.j, failed); };
      factor_tile<Rank, kThreads, typename Update::Product>(next, problem.done == 0 && i == 0, report, published(i));
    }
    // A loop, so that one copy of the code serves both tiles.
#pragma unroll 1
    for (int part = 0; part <= carries; ++part)
      Tile<T>(part ? next : tile).write(problem.factor.matrix(matrix), problem.size);
    extra_steps.after(tile, problem, matrix);
    Update::fence_for_loader();
    __syncthreads();  // shared memory is free for the next tile
  }

 private:
  // As solve_tile and Update::pack together. Each row of squares has a warp that solves it and updates it. The other
  // half of the block meanwhile fetches what is needed next.
  __device__ __forceinline__ void solve(Update& update, const Tile<T>& tile, Published<T> above, bool carries,
                                        const Tile<T>& next, Published<T> beside,
                                        typename Update::Operand* operands) const {
    const Tile<T> diagonal = Update::diagonal(kSpan);
    const int warp = warp_index() & (kWarps - 1), first_step = tile.j > 0;
    const bool leading = problem.done == 0 && tile.j == 0, packs = tile.j / kSpan + 1 < layout.across;
    const int next_needed_at = !carries ? kEdge : leading ? 0 : kEdge - 1;
    const auto fetch_before = [&](int b) {
      if (warp == kWarps - 1) above.fetch(diagonal, triangle(b) + b, first_step + 2 * b);
      if (warp == kEdge && b == next_needed_at) cuda::acquire_above(beside.counter, 0);
    };
    const auto fetch_during = [&](int b) {
      if (const int a = warp - kEdge; a > b) above.fetch(diagonal, triangle(a) + b, first_step + 2 * b + 1);
      constexpr int kAtOnce = sizeof(T) == 4 ? triangle(kEdge) : 1;  // as many squares as the registers hold
#pragma unroll 1
      for (int square = 0; b == next_needed_at && square < triangle(kEdge); square += kAtOnce)
        copy_squares<kAtOnce, kThreads / 2>(next.squares + square, beside.squares + square);
    };
    typename Update::Sums sums;  // for the carried tile
#pragma unroll 1
    for (int b = 0;; ++b) {
      fetch_before(b);
      __syncthreads();  // the diagonal square is here, and this column has had every update
      if (warp < tile.down) {
        solve_square(tile(warp, b), diagonal.lower(b, b));
      } else if (warp >= kEdge) {
        fetch_during(b);
      }
      __syncthreads();  // this column is solved, and the squares below the diagonal one are here
      if (leading && b == 0) {
        subtract_leading(tile, diagonal, next, carries, warp);
        if (packs) Update::pack_leading(tile, operands);
        continue;
      }
      if (packs) Update::pack_column(tile, b, operands, carries);
      if (carries) update.add_carried(sums);
      if (b + 1 == kEdge) break;
      if (warp < tile.down) subtract_column(tile, diagonal, warp, b);
    }
    if (carries) update.template subtract<true>(sums, next);
  }

  // Subtracts the products of solved square (a, b) from the squares to its right.
  __device__ __forceinline__ static void subtract_column(const Tile<T>& tile, const Tile<T>& diagonal, int a, int b) {
#pragma unroll 1
    for (int half = 2 * (b + 1); half < 2 * kEdge; ++half)
      Update::Product::template subtract<kWarp>(tile(a, half / 2), tile(a, b), diagonal.lower(half / 2, b),
                                                {0, half % 2 * 16}, false);
  }

  // The same for the leading columns. They are not for an engine, so they go into a carried tile in this way too.
  __device__ __forceinline__ static void subtract_leading(const Tile<T>& tile, const Tile<T>& diagonal,
                                                          const Tile<T>& next, bool carries, int warp) {
    const int a = warp / 2, count = a >= tile.down ? 0 : carries ? kEdge + a : kEdge - 1;
#pragma unroll 1
    for (int c = 1; c <= count; ++c) {  // the carried tile's columns follow this tile's
      Square<T>& target = c < kEdge ? tile(a, c) : next.lower(a, c - kEdge);
      subtract_half<1>(target, tile(a, 0), c < kEdge ? diagonal.lower(c, 0) : tile(c - kEdge, 0), warp % 2, true);
    }
  }
};

}  // namespace cholesky
