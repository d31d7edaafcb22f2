// A lower triangle as panel.h reads it: in strips of Rows rows, with the inverses of its diagonal.
#pragma once
#include "tuner/cpu/simd.h"
#include "tuner/cpu/threads.h"
#include "tuner/matrices.h"

namespace tuner {

// A strip is read where it lies if its rows are contiguous or the matrix is small. Otherwise each step along it would
// fetch a new cache line and use only a part, so with Packs the strips are first copied to contiguous memory.
// Contiguous rows are copied too if they are too many for the cache and are read many times, because memory serves one
// stream faster than it serves a stream for each row.
template <class Scalar, int Rows, bool Packs>
class Triangle {
  static constexpr int kColumnsAtOnce = 32;  // of a copy: so many lines stay in L1 until they are used up
  static constexpr int64_t kUncachedBytes = 16 << 20, kManyPasses = 16;

 public:
  static constexpr bool kIsLarge = Packs;

  static int64_t bytes(int64_t n) {
    return sizeof(Scalar) * (round_up(n, 16) + (Packs ? round_up(start(ceil_div(n, Rows)), 16) : 0));
  }

  // Every thread of the team makes one, with the same arguments. `passes` counts the panels that it will pass over.
  Triangle(Matrix<const Scalar> matrix, int64_t n, bool is_unit, int64_t passes, void* memory, Team& team)
      : n(n),
        matrix_(matrix),
        inverses_(static_cast<Scalar*>(memory)),
        copy_(Packs && is_worth_copying(matrix, n, passes) ? inverses_ + round_up(n, 16) : nullptr) {
    team.each_piece(ceil_div(n, kColumnsAtOnce), [&](int64_t piece) {
      const int64_t first = piece * kColumnsAtOnce, last = lesser(n, first + kColumnsAtOnce);
      if (copy_)
        matrix.row_stride == 1    ? pack<1>(first, last)
        : matrix.row_stride == -1 ? pack<-1>(first, last)
                                  : pack<0>(first, last);
      for (int64_t j = first; j < last; ++j) inverses_[j] = is_unit ? 1 : 1 / *matrix.at(j, j);
    });
  }

  // The rows from i on, which is a multiple of Rows.
  Matrix<const Scalar> strip(int64_t i) const {
    if (!Packs || !copy_) return matrix_.from(i, 0);
    const bool descends = matrix_.row_stride == -1;  // the copy keeps the order that the rows have in memory
    return {copy_ + start(i / Rows) + (descends ? Rows - 1 : 0), descends ? -1 : 1, Rows};
  }

  Scalar inverse(int64_t i) const { return inverses_[i]; }

  const int64_t n;

 private:
  static int64_t start(int64_t strip) { return strip * (strip + 1) / 2 * Rows * Rows; }

  static bool is_worth_copying(Matrix<const Scalar> matrix, int64_t n, int64_t passes) {
    const bool has_contiguous_rows = matrix.column_stride == 1 || matrix.column_stride == -1;
    return !has_contiguous_rows || (n * n * int64_t(sizeof(Scalar)) >= kUncachedBytes && passes >= kManyPasses);
  }

  // Step is the stride between rows, or 0 for any other.
  template <int Step>
  TUNER_WHOLE void pack(int64_t first, int64_t last) const {
    const Matrix<const Scalar> from = matrix_;
    for (int64_t i = first / Rows * Rows; i < n; i += Rows) {
      Scalar* const to = copy_ + start(i / Rows);
      const int64_t end = lesser(last, i + Rows);
      if (Step != 0 && i + Rows <= n) {
        for (int64_t j = first; j < end; ++j)
          memcpy(to + j * Rows, from.at(Step > 0 ? i : i + Rows - 1, j), Rows * sizeof(Scalar));
      } else {
        for (int64_t j = first; j < end; ++j)
          for (int r = 0; r < lesser(Rows, n - i); ++r)
            to[j * Rows + (Step < 0 ? Rows - 1 - r : r)] = *from.at(i + r, j);
      }
    }
  }

  const Matrix<const Scalar> matrix_;
  Scalar *const inverses_, *const copy_;
};

}  // namespace tuner
