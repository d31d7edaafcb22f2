// One Block × Block block of `packed`, from A to L, left-looking.
//
// The block stays in L2 while the columns to its left pass over it, Depth at a time. Of those, one strip
// stays in L1 while every register tile of its row passes. Reading A, writing L and writing the zeros above
// it are all spread between the tiles, so that the arithmetic hides them.
#pragma once
#include "register_tile.hpp"
#include "strips.hpp"

namespace cholesky {

using tuner::Ahead;

template <class Scalar, int Lanes, int Vectors, int Columns, int Block, int Depth>
class Blocks {
 public:
  static constexpr int kRows = Vectors * Lanes, kBlock = round_up(Block, kRows), kStrips = kBlock / kRows;
  using Copy = Strips<Scalar, Lanes, kRows>;

  // The strips, then the inverses of the diagonal, then the sum of each row's squares.
  static int64_t size(int64_t n) { return round_up(Copy::size(n) + 2 * round_up(n, kRows), 16); }

  Blocks(const Batch<Scalar>& batch, int64_t matrix, Scalar* memory)
      : n_(batch.n),
        a_(batch.input(matrix)),
        l_(batch.factor(matrix)),
        info_(batch.info(matrix)),
        strips_(memory, n_),
        inverses_(memory + Copy::size(n_)),
        squares_(inverses_ + round_up(n_, kRows)) {}

  // `finished` counts the blocks of each row that are done.
  // A failed pivot turns what follows it into NaN, but changes neither the loops nor the waits.
  TUNER_WHOLE void potrf(int64_t row, int64_t column, const tuner::Progress finished) {
    const int64_t first = column * kBlock, top = row * kStrips, bottom = lesser(top + kStrips, ceil_div(n_, kRows));
    if (row == 0) info_ = 0;
    for (int64_t k = 0; k < first; k += Depth) {
      const int64_t depth = lesser(Depth, first - k);
      finished.wait(row, ceil_div(k + depth, kBlock)), finished.wait(column, ceil_div(k + depth, kBlock));
      for (int64_t strip = top; strip < bottom; ++strip) {
        const bool last = strip + 1 == bottom;
        const int64_t after = lesser(Depth, first - k - depth), tiles = (reach(strip, first) - first) / Columns;
        Ahead own(last ? strips_.column(top, k + depth) : strips_.column(strip + 1, k), (last ? after : depth) * kRows,
                  1, 0, tiles);
        Ahead other(strips_.column(column * kStrips + strip - top, k + depth), after * kRows, row > column, 0, tiles);
        update(strip, first, k, depth, own, k == 0 ? fill(strip, first, tiles) : other);
      }
    }
    if (row > column) finished.wait(column, column + 1);
    for (int64_t strip = top; strip < bottom; ++strip)
      finish(strip, first, first == 0 ? fill(strip, first, reach(strip, first) / Columns) : Ahead());
    finished.set(row, column + 1);
  }

 private:
  static constexpr int kLine = tuner::kLineBytes / sizeof(Scalar);

  template <int Count>
  using Tile = RegisterTile<Scalar, Lanes, kRows, Count, Columns>;

  // Where a strip's part of the block ends: at the block's edge, its own diagonal, or a whole tile past n.
  int64_t reach(int64_t strip, int64_t first) const {
    return lesser(lesser(first + kBlock, (strip + 1) * kRows), round_up(n_, Columns));
  }

  // A strip's vectors that hold a row of the matrix, or a pivot of its last tile.
  int height(int64_t strip) const { return lesser(Vectors, ceil_div(round_up(n_, Columns) - strip * kRows, Lanes)); }

  // Returns what the next strip will read.
  Ahead fill(int64_t strip, int64_t first, int64_t tiles) const {
    strips_.fill(a_, strip, height(strip), first, reach(strip, first));
    const int64_t i = (strip + 1) * kRows, rows = lesser(kRows, n_ - i);
    if (rows <= 0 || a_.column_stride != 1) return {};
    return {a_.at(i, first), lesser(kBlock, lesser(n_, i + kRows) - first), rows, a_.row_stride, tiles};
  }

  // Calls visit(tile, its first row in the strip) with the smallest tile that covers the strip at column j.
  template <int Count = Vectors, class Visit>
  TUNER_INLINE void with_tile(int64_t strip, int height, int64_t j, Visit visit) const {
    const int above = j > strip * kRows ? (j - strip * kRows) / Lanes : 0;
    if constexpr (Count > 1)
      if (height - above < Count) return with_tile<Count - 1>(strip, height, j, visit);
    Tile<Count> tile;
    visit(tile, above * Lanes);
  }

  // Applies `depth` finished columns, from k on, to a strip's part of the block.
  TUNER_WHOLE void update(int64_t strip, int64_t first, int64_t k, int64_t depth, Ahead one, Ahead other) const {
    const int vectors = height(strip);
    for (int64_t j = first, last = reach(strip, first); j < last; j += Columns) {
      one.step(), other.step();
      with_tile(strip, vectors, j, [&](auto& tile, int row) TUNER_INLINE_LAMBDA {
        tile.gemm(strips_.column(strip, j) + row, strips_.column(strip, 0) + row, strips_.element(j, 0), k, k + depth);
        tile.store(strips_.column(strip, j) + row);
      });
    }
  }

  // Turns a strip's part of the block, which has had every column before `first`, into L.
  TUNER_WHOLE void finish(int64_t strip, int64_t first, Ahead ahead) const {
    const int vectors = height(strip);
    const int64_t n = n_, i = strip * kRows;
    if (first == 0) memset(squares_ + i, 0, kRows * sizeof(Scalar));
    if (i < first + kBlock) keep_diagonal(i);
    for (int64_t j = first, last = reach(strip, first); j < last; j += Columns) {
      ahead.step();
      if (i >= first + kBlock) clear_mirror(i, first, j - first);
      for (int c = 0; c < Columns && j + c < n; ++c)
        for (int row = 0; row < kRows + kLine - 1; row += kLine)
          __builtin_prefetch(l_ + (j + c) * n + i + lesser(row, kRows - 1), 1, 2);
      with_tile(strip, vectors, j, [&](auto& tile, int row) TUNER_INLINE_LAMBDA {
        Scalar* const stored = strips_.column(strip, j) + row;
        tile.gemm(stored, strips_.column(strip, 0) + row, strips_.element(j, 0), first, j);
        if (j < i) {
          tile.template trsm<false>(stored, strips_.element(j, j), inverses_ + j, squares_ + j);
        } else if (const int failed =
                       tile.template trsm<true>(stored, strips_.element(j, j), inverses_ + j, squares_ + j)) {
          if (info_ == 0) info_ = j + failed;
        }
        if (i < kRowsWithTwoPivots) tile.add_squares(squares_ + i + row);
      });
      if (j < i && i + kRows <= n) {
        TUNER_UNROLL
        for (int c = 0; c < Columns; ++c) {
          TUNER_UNROLL
          for (int row = 0; row < kRows; row += Lanes)
            simd::store(l_ + (j + c) * n + i + row, simd::load<Lanes>(strips_.column(strip, j + c) + row));
        }
      } else {
        write_edge(strip, first, j);
      }
    }
  }

  // Until a pivot is known, the place of its inverse keeps A's own element, or −∞ if the pivot is not to use it.
  void keep_diagonal(int64_t i) const {
    const int64_t last = lesser(n_, kRowsWithTwoPivots);
    for (int64_t row = i; row < i + kRows; ++row) inverses_[row] = row < last ? *a_.at(row, row) : -INFINITY;
  }

  // Writes a tile that meets the diagonal or the last row. One on the diagonal zeroes the block above it too.
  TUNER_WHOLE void write_edge(int64_t strip, int64_t first, int64_t left) const {
    const int64_t n = n_, i = strip * kRows, end = lesser(n, i + kRows);
    for (int64_t j = left; j < lesser(left + Columns, n); ++j) {
      const Scalar* const from = strips_.column(strip, j) - i;
      Scalar* const to = l_ + j * n;
      int64_t row = j < i ? i : first;
      for (; row + Lanes <= j; row += Lanes) simd::store(to + row, simd::Vector<Lanes, Scalar>{});
      for (; row + Lanes <= end; row += Lanes)
        simd::store(to + row, simd::is_before<Lanes, Scalar>(j - row) ? 0 : simd::load<Lanes>(from + row));
      for (; row < end; ++row) to[row] = row < j ? 0 : from[row];
    }
  }

  // Each column of a strip's part of a block below the diagonal zeroes as much of its mirror image.
  TUNER_INLINE void clear_mirror(int64_t i, int64_t first, unsigned from) const {
    for (unsigned piece = from; piece < from + Columns && i + piece / kStrips < n_; ++piece) {
      Scalar* const to = l_ + (i + piece / kStrips) * n_ + first + piece % kStrips * kRows;
      TUNER_UNROLL
      for (int row = 0; row < kRows; row += Lanes) simd::store(to + row, simd::Vector<Lanes, Scalar>{});
    }
  }

  const int64_t n_;
  const Input<Scalar> a_;
  Scalar* const l_;
  int32_t& info_;
  const Copy strips_;
  Scalar *const inverses_, *const squares_;
};

}  // namespace cholesky
