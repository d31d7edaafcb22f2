// Vectors × Columns of a strip that is Rows tall, held in registers: the arithmetic of `packed`.
#pragma once
#include <math.h>

#include "rounding.hpp"

namespace cholesky {

template <class Scalar, int Lanes, int Rows, int Vectors, int Columns>
struct RegisterTile {
  using Vector = simd::Vector<Lanes, Scalar>;
  static constexpr int kVectors = Vectors;
  static_assert(Rows % Columns == 0, "a tile's pivot rows must lie in one strip");

  Vector x[Columns][Vectors];

  // x = tile − own · pivotsᵀ over columns [first, last), in runs. `own` and `pivots` point into column 0.
  TUNER_INLINE void reduce(Scalar* tile, const Scalar* own, const Scalar* pivots, int64_t first, int64_t last) {
    while (true) {
      const int64_t end = lesser(last, end_of_run(first));
      if (first == 0) {
        for_each([from = simd::afresh(tile)](Vector& value, int at) { value = simd::load<Lanes>(from + at); });
      } else {
        for_each([](Vector& value, int) { value = Vector{}; });
      }
      subtract(own, pivots, first, end);
      if (first > 0) for_each([from = simd::afresh(tile)](Vector& value, int at) { value += simd::load<Lanes>(from + at); });
      if ((first = end) == last) return;
      store(simd::afresh(tile));
    }
  }

  TUNER_INLINE void store(Scalar* tile) {
    for_each([&](Vector& value, int at) { simd::store(tile + at, value); });
  }

  // Solves against the Columns × Columns triangle at `pivots`, and stores the finished columns.
  // A Diagonal tile contains that triangle and factors it on the way. It finds A's diagonal in `inverses` and
  // replaces it, and finds in `squares` its rows' sums left of the tile. It returns the first column, counted
  // from 1, whose pivot is not positive, or 0.
  template <bool Diagonal>
  TUNER_INLINE int solve(Scalar* tile, Scalar* pivots, Scalar* inverses, const Scalar* squares) {
    int failed = 0;
    TUNER_UNROLL
    for (int c = 0; c < Columns; ++c) {
      Scalar* below = pivots + c * Rows;
      Scalar root = 0;
      if constexpr (Diagonal) {
        store_column(tile, c);
        Scalar sum = squares[c];
        TUNER_UNROLL
        for (int k = 0; k < c; ++k) sum += pivots[k * Rows + c] * pivots[k * Rows + c];
        const Scalar pivot = larger_pivot(below[c], inverses[c], sum);
        if (!(pivot > 0) && !failed) failed = c + 1;
        root = simd::root(pivot);
        inverses[c] = 1 / root;
      }
      TUNER_UNROLL
      for (int v = 0; v < Vectors; ++v) x[c][v] *= inverses[c];
      store_column(tile, c);
      if constexpr (Diagonal) below[c] = root;
      TUNER_UNROLL
      for (int later = c + 1; later < Columns; ++later) {
        TUNER_UNROLL
        for (int v = 0; v < Vectors; ++v) x[later][v] -= x[c][v] * below[later];
      }
    }
    return failed;
  }

  // Adds the squares of each row's elements to its sum.
  TUNER_INLINE void add_squares(Scalar* sums) const {
    TUNER_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      Vector sum = simd::load<Lanes>(sums + v * Lanes);
      TUNER_UNROLL
      for (int c = 0; c < Columns; ++c) sum += x[c][v] * x[c][v];
      simd::store(sums + v * Lanes, sum);
    }
  }

 private:
  TUNER_INLINE void subtract(const Scalar* own, const Scalar* pivots, int64_t first, int64_t last) {
    own += first * Rows, pivots += first * Rows;
    _Pragma("GCC unroll 4")
    for (int64_t k = first; k < last; ++k, own += Rows, pivots += Rows) {
      Vector rows[Vectors];
      TUNER_UNROLL
      for (int v = 0; v < Vectors; ++v) rows[v] = simd::load<Lanes>(own + v * Lanes);
      TUNER_UNROLL
      for (int c = 0; c < Columns; ++c) {
        TUNER_UNROLL
        for (int v = 0; v < Vectors; ++v) x[c][v] -= rows[v] * pivots[c];
      }
    }
  }

  TUNER_INLINE void store_column(Scalar* tile, int c) {
    TUNER_UNROLL
    for (int v = 0; v < Vectors; ++v) simd::store(tile + c * Rows + v * Lanes, x[c][v]);
  }

  // Calls visit(register, its offset in the stored tile).
  template <class Visit>
  TUNER_INLINE void for_each(Visit visit) {
    TUNER_UNROLL
    for (int c = 0; c < Columns; ++c) {
      TUNER_UNROLL
      for (int v = 0; v < Vectors; ++v) visit(x[c][v], c * Rows + v * Lanes);
    }
  }
};

}  // namespace cholesky
