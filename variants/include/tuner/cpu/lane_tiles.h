// Products and triangular solves on the matrices of vectors that lanes.h makes, in register tiles.
#pragma once
#include "tuner/cpu/lanes.h"

namespace tuner::lanes {

// Calls visit(size, start) for pieces that cover [first, last). `size` is a compile-time constant: 1 for the ragged
// part, which comes first, where the sums are shortest, and then Size.
template <int Size, class Visit>
TUNER_INLINE void in_pieces(int64_t first, int64_t last, Visit visit) {
  if constexpr (Size > 1)
    for (; (last - first) % Size; ++first) visit(std::integral_constant<int, 1>(), first);
  for (; first < last; first += Size) visit(std::integral_constant<int, Size>(), first);
}

template <class Vector, int Rows, int Columns>
struct Tile {
  Vector x[Rows][Columns] = {};

  // Calls visit(register, row, column).
  template <class Visit>
  TUNER_INLINE void for_each(Visit visit) {
    TUNER_UNROLL
    for (int r = 0; r < Rows; ++r) {
      TUNER_UNROLL
      for (int c = 0; c < Columns; ++c) visit(x[r][c], r, c);
    }
  }

  // Adds the tile at (i, j) of left · right, summed over [first, last).
  template <class Sweep>
  TUNER_INLINE void add_product(Matrix<Vector> left, Matrix<Vector> right, int64_t i, int64_t j, int64_t first, int64_t last, Sweep& sweep) {
    Sweep own_sweep = sweep;
    const Vector *own = left.at(i, first), *other = right.at(first, j);
    for (int64_t k = first; k < last; ++k, own += left.column_stride, other += right.row_stride) {
      own_sweep.step();
      Vector row[Columns];
      TUNER_UNROLL
      for (int c = 0; c < Columns; ++c) row[c] = other[c * right.column_stride];
      TUNER_UNROLL
      for (int r = 0; r < Rows; ++r) {
        Vector factor = own[r * left.row_stride];
        simd::keep_in_register(factor);
        TUNER_UNROLL
        for (int c = 0; c < Columns; ++c) x[r][c] += factor * row[c];
      }
    }
    sweep = own_sweep;
  }
};

// Solves need the inverses of a triangle's diagonal in its place.
template <class Vector>
TUNER_INLINE void invert_diagonal(Matrix<Vector> triangle, int64_t n, bool is_unit) {
  for (int64_t j = 0; j < n; ++j) *triangle.at(j, j) = is_unit ? Vector{} + 1 : 1 / *triangle.at(j, j);
}

// Forward substitution on Columns columns of y, from column j. It solves rows [first, last), whose right-hand sides are
// `given(i, j)`. Rows [since, first) are known already, and those before are zero. `solved(i, j, value)` stores a result.
template <int Rows, int Columns, class Vector, class Sweep, class Given, class Solved>
TUNER_INLINE void substitute(Matrix<Vector> lower, Matrix<Vector> y, int64_t j, int64_t since, int64_t first, int64_t last,
                             Sweep& sweep, Given given, Solved solved) {
  in_pieces<Rows>(first, last, [&](auto height, int64_t i) {
    Tile<Vector, height, Columns> tile;
    tile.add_product(lower, y, i, j, since, i, sweep);
    tile.for_each([&](Vector& value, int r, int c) {
      value = given(i + r, j + c) - value;
      TUNER_UNROLL
      for (int k = 0; k < r; ++k) value -= *lower.at(i + r, i + k) * tile.x[k][c];
      value *= *lower.at(i + r, i + r);
    });
    tile.for_each([&](Vector& value, int r, int c) { solved(i + r, j + c, value); });
  });
}

}  // namespace tuner::lanes
