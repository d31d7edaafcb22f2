// A *panel* is a few vectors' worth of columns of a matrix, stored row after row, so that it stays in the cache while a
// whole triangle passes over it. Its lanes are its columns, and the triangle's elements are broadcast to them.
#pragma once
#include "tuner/cpu/across.h"
#include "tuner/cpu/lanes.h"
#include "tuner/cpu/microkernel.h"
#include "tuner/cpu/ragged.h"

namespace tuner {

template <class Scalar, int Lanes, int Vectors, int Rows>
struct Panel {
  using Vector = simd::Vector<Lanes, Scalar>;
  static constexpr int kWidth = Lanes * Vectors;

  static constexpr int kStripAhead = 128;  // columns
  static constexpr int kRun = 256;         // products that are summed from zero, because one long sum would round more

  Scalar* data;
  int64_t step = kWidth;  // from one row to the next

  static int64_t bytes(int64_t rows) { return rows * kWidth * sizeof(Scalar); }
  Scalar* row(int64_t i) const { return data + i * step; }
  Matrix<Scalar> rows_from(int64_t i) const { return {row(i), step, 1}; }
  Panel reversed(int64_t rows) const { return {row(rows - 1), -step}; }

  TUNER_INLINE void swap_rows(int64_t i, int64_t j) const {
    Scalar *const one = row(i), *const other = row(j);
    TUNER_UNROLL
    for (int c = 0; c < kWidth; c += Lanes) {
      const Vector kept = simd::load<Lanes>(one + c);
      simd::store(one + c, simd::load<Lanes>(other + c));
      simd::store(other + c, kept);
    }
  }

  // Calls visit(count), where `count` is a compile-time constant: the fewest vectors that hold so many columns.
  template <int Count = Vectors, class Visit>
  TUNER_INLINE static void with_vectors(int64_t columns, Visit visit) {
    if constexpr (Count > 1)
      if (columns <= (Count - 1) * Lanes) return with_vectors<Count - 1>(columns, visit);
    visit(std::integral_constant<int, Count>());
  }

  // strip · panel, summed over [first, last), in Count vectors. Rows past the strip's `height` repeat its last.
  // A FarStrip is not expected in L2, and is prefetched.
  template <int Count, bool FarStrip = false, class Sweep>
  TUNER_INLINE auto gemm(Matrix<const Scalar> strip, int64_t height, int64_t first, int64_t last, Sweep& sweep) const {
    Microtile<Vector, Rows, Count> tile;
    const auto look_ahead = [&](const Scalar* column) TUNER_INLINE_LAMBDA {
      if (FarStrip) prefetch(reinterpret_cast<uintptr_t>(column) + kStripAhead * sizeof(Scalar) * strip.column_stride);
    };
    tile.template gemm<Sign::plus, 2>(strip.from(0, first), rows_from(first), last - first, sweep, height, look_ahead);
    return tile;
  }

  // Scales the strip's rows of the panel, from i on, and subtracts that product from them.
  template <int Count, bool FarStrip = false, class Sweep>
  TUNER_INLINE void subtract(Matrix<const Scalar> strip, int64_t i, int64_t height, int64_t first, int64_t last,
                             Scalar scale, Sweep& sweep) const {
    const auto update = [&](Vector& sum, Scalar* stored) {
      simd::store(stored, simd::load<Lanes>(stored) * scale - sum);
    };
    gemm<Count, FarStrip>(strip, height, first, last, sweep).for_each_in(rows_from(i), update, height);
  }

  // Forward substitution in place, on rows [first, last) times `scale`. Rows [since, first) are known already, and
  // those before are zero. `first` is a multiple of Rows. The sweep takes a step for each product, and one for each
  // row.
  template <int Count, class Lower, class Sweep>
  TUNER_WHOLE void trsm(const Lower& lower, int64_t since, int64_t first, int64_t last, Scalar scale,
                        Sweep& sweep) const {
    const Panel panel = *this;
    for (int64_t i = first; i < last; i += Rows) {
      const int64_t height = last - i;
      const Matrix<const Scalar> strip = lower.strip(i);
      const int64_t last_run =
          i - since > kRun ? subtract_runs<Count, Lower::kIsLarge>(strip, i, height, since, scale, sweep) : since;
      const Scalar rest_scale = last_run == since ? scale : 1;
      auto tile = panel.template gemm<Count, Lower::kIsLarge>(strip, height, last_run, i, sweep);
      Sweep own_sweep = sweep;
      const auto finish = [&](int r) TUNER_INLINE_LAMBDA {
        own_sweep.step();
        const Scalar inverse = lower.inverse(i + r);
        Scalar* const stored = simd::afresh(panel.row(i + r));
        tile.for_each_in_row(r, [&](Vector& value, int v) TUNER_INLINE_LAMBDA {
          value = (simd::load<Lanes>(stored + v * Lanes) * rest_scale - value) * inverse;
          simd::store(stored + v * Lanes, value);
        });
      };
      tile.template trsm<Sign::plus>(strip.from(0, i), finish, height);
      sweep = own_sweep;
    }
  }

  // Copies rows [first, last) of some columns of a matrix into the panel. `start(c)` is the first element of column c,
  // and `stride` leads down a column. Lanes past the last column repeat it, or are zero.
  template <class Start>
  TUNER_WHOLE void fill(int64_t columns, Start start, int64_t stride, int64_t first, int64_t last) const {
    if (are_adjacent(columns, start)) {
      if (columns == kWidth) return copy_rows(data, kWidth, start(0), stride, first, last);
      return fill_ragged(columns, start(0), stride, first, last);
    }
    for (int64_t left = 0; left < columns; left += Lanes) {
      const Scalar* from[Lanes];
      Scalar* const to = data + left;
      const int count = lesser(Lanes, columns - left);
      const bool adjacent = locate(from, start, left, count);
      if (adjacent) {
        Panel{to}.fill_ragged(count, from[0], stride, first, last);
      } else if (stride == 1 && last - first >= 4) {
        for (int64_t next = first; next < last; next += 4) {
          const int64_t i = lesser(next, last - 4);
          Vector four[4];
          simd::load_transposed<Lanes>(four, [&](int lane) { return from[lane] + i; });
          TUNER_UNROLL
          for (int r = 0; r < 4; ++r) simd::store(to + (i + r) * kWidth, four[r]);
        }
      } else {
        for (int64_t i = first; i < last; ++i)
          for (int lane = 0; lane < Lanes; ++lane) to[i * kWidth + lane] = from[lane][i * stride];
      }
    }
  }

  // The opposite of `fill`. It may read the columns in whole vectors.
  template <class Start>
  TUNER_WHOLE void drain(int64_t columns, Start start, int64_t stride, int64_t first, int64_t last) const {
    if (columns == kWidth && are_adjacent(columns, start))
      return copy_rows(start(0), stride, data, kWidth, first, last);
    for (int64_t left = 0; left < columns; left += Lanes) {
      Scalar* to[Lanes];
      const Scalar* const from = data + left;
      const int count = lesser(Lanes, columns - left);
      const bool adjacent = locate(to, start, left, count);
      if (adjacent && count == Lanes) {
        for (int64_t i = first; i < last; ++i) simd::store(to[0] + i * stride, simd::load<Lanes>(from + i * kWidth));
      } else if (adjacent && count > 4) {
        for (int64_t i = first; i < last; ++i) memcpy(to[0] + i * stride, from + i * kWidth, count * sizeof(Scalar));
      } else if (stride == 1 && last - first >= Lanes && 2 * count > Lanes) {
        for (int64_t next = first; next < last; next += Lanes) {
          const int64_t i = lesser(next, last - Lanes);
          simd::each_column<Lanes>(from + i * kWidth, kWidth, [&](int lane, Vector column) {
            if (lane < count) simd::store(to[lane] + i, column);
          });
        }
      } else {
        int lane = 0;
        if constexpr (Lanes >= 4)
          for (; stride == 1 && lane + 4 <= count; lane += 4)
            lanes::scatter_four<kWidth, Lanes>(from + first * kWidth + lane, last - first,
                                               {to[lane], to[lane + 1], to[lane + 2], to[lane + 3]}, first);
        for (; lane < count; ++lane)
          for (int64_t i = first; i < last; ++i) to[lane][i * stride] = from[i * kWidth + lane];
      }
    }
  }

 private:
  // Scales the rows from i on, and subtracts all but the last run of their products. Returns where that run starts.
  template <int Count, bool FarStrip, class Sweep>
  TUNER_WHOLE int64_t subtract_runs(Matrix<const Scalar> strip, int64_t i, int64_t height, int64_t k, Scalar scale,
                                    Sweep& sweep) const {
    for (const Panel panel = *this; k + kRun < i; k += kRun, scale = 1)
      panel.template subtract<Count, FarStrip>(strip, i, height, k, k + kRun, scale, sweep);
    return k;
  }

  // Whether the columns lie side by side.
  template <class Start>
  TUNER_INLINE static bool are_adjacent(int64_t columns, Start start) {
    for (int c = 1; c < columns; ++c)
      if (start(c) != start(0) + c) return false;
    return true;
  }

  // From adjacent columns that need not fill the last of their vectors.
  TUNER_INLINE void fill_ragged(int64_t columns, const Scalar* from, int64_t stride, int64_t first,
                                int64_t last) const {
    const int64_t whole = (columns - 1) / Lanes * Lanes;
    const simd::FirstLanes<Lanes, Scalar> rest(columns - whole);
    Scalar* to = data + first * kWidth;
    for (int64_t i = first; i < last; ++i, to += kWidth) {
      TUNER_UNROLL
      for (int c = 0; c < kWidth - Lanes; c += Lanes)
        if (c < whole) simd::store(to + c, simd::load<Lanes>(from + i * stride + c));
      simd::store(to + whole, rest.load(from + i * stride + whole));
    }
  }

  // One pass over the rows. A pass for each vector would fetch the same lines and pages again, since far-apart rows
  // evict each other.
  TUNER_INLINE static void copy_rows(Scalar* to, int64_t to_stride, const Scalar* from, int64_t from_stride,
                                     int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      TUNER_UNROLL
      for (int c = 0; c < kWidth; c += Lanes)
        simd::store(to + i * to_stride + c, simd::load<Lanes>(from + i * from_stride + c));
    }
  }

  // Finds a vector's `count` columns, and says whether they lie side by side. Further lanes get the last of them.
  template <class Pointer, class Start>
  TUNER_INLINE static bool locate(Pointer (&starts)[Lanes], Start start, int64_t left, int count) {
    bool adjacent = true;
    for (int lane = 0; lane < Lanes; ++lane) {
      starts[lane] = start(left + lesser(lane, count - 1));
      adjacent &= starts[lane] == starts[0] + lesser(lane, count - 1);
    }
    return adjacent;
  }
};

}  // namespace tuner
