// Vectors × Columns of a strip that is Rows tall, held in registers: the arithmetic of `packed`.
// The lanes run down a column, so each row of the microtile is a column of the matrix.
#pragma once
#include <math.h>

#include "rounding.hpp"

namespace cholesky {

template <class Scalar, int Lanes, int Rows, int Vectors, int Columns>
struct RegisterTile {
  using Vector = simd::Vector<Lanes, Scalar>;
  static_assert(Rows % Columns == 0, "a tile's pivot rows must lie in one strip");

  Microtile<Vector, Columns, Vectors> registers;

  // registers = tile − own · pivotsᵀ over columns [first, last). `own` and `pivots` point into column 0.
  TUNER_INLINE void gemm(Scalar* tile, const Scalar* own, const Scalar* pivots, int64_t first, int64_t last) {
    const auto each = [&](auto visit)
                          TUNER_INLINE_LAMBDA { registers.for_each_in(tuner::Matrix<Scalar>{tile, Rows, 1}, visit); };
    subtract_in_runs<Vector>(first, last, each, [&](int64_t k, int64_t end) TUNER_INLINE_LAMBDA {
      registers.template gemm<Sign::minus, 4>(Input<Scalar>{pivots + k * Rows, 1, Rows},
                                              Input<Scalar>{own + k * Rows, Rows, 1}, end - k);
    });
  }

  TUNER_INLINE void store(Scalar* tile) {
    TUNER_UNROLL
    for (int c = 0; c < Columns; ++c) store_column(tile, c);
  }

  // Solves against the Columns × Columns triangle at `pivots`, and stores the finished columns.
  // A Diagonal tile contains that triangle and factors it on the way, as potrf. It finds A's diagonal in `inverses` and
  // replaces it, and finds in `squares` its rows' sums left of the tile. It returns the first column, counted
  // from 1, whose pivot is not positive, or 0.
  template <bool Diagonal>
  TUNER_INLINE int trsm(Scalar* tile, Scalar* pivots, Scalar* inverses, const Scalar* squares) {
    int failed = 0;
    registers.template trsm<Sign::minus>(Input<Scalar>{pivots, 1, Rows}, [&](int c) TUNER_INLINE_LAMBDA {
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
      registers.for_each_in_row(c, [&](Vector& value, int) { value *= inverses[c]; });
      store_column(tile, c);
      if constexpr (Diagonal) below[c] = root;
    });
    return failed;
  }

  // Adds the squares of each row's elements to its sum.
  TUNER_INLINE void add_squares(Scalar* sums) const {
    TUNER_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      Vector sum = simd::load<Lanes>(sums + v * Lanes);
      TUNER_UNROLL
      for (int c = 0; c < Columns; ++c) sum += registers.x[c][v] * registers.x[c][v];
      simd::store(sums + v * Lanes, sum);
    }
  }

 private:
  TUNER_INLINE void store_column(Scalar* tile, int c) {
    registers.for_each_in_row(c, [&](Vector& value, int v) { simd::store(tile + c * Rows + v * Lanes, value); });
  }
};

}  // namespace cholesky
