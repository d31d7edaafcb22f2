// Triangular solves on the matrices of vectors that lanes.h makes, a microtile at a time.
#pragma once
#include "tuner/cpu/lanes.h"
#include "tuner/cpu/microkernel.h"

namespace tuner::lanes {

// Calls visit(size, start) for pieces that cover [first, last). `size` is a compile-time constant: 1 for the ragged
// part, which comes first, where the sums are shortest, and then Size.
template <int Size, class Visit>
TUNER_INLINE void in_pieces(int64_t first, int64_t last, Visit visit) {
  if constexpr (Size > 1)
    for (; (last - first) % Size; ++first) visit(std::integral_constant<int, 1>(), first);
  for (; first < last; first += Size) visit(std::integral_constant<int, Size>(), first);
}

// Solves need the inverses of a triangle's diagonal in its place.
template <class Vector>
TUNER_INLINE void invert_diagonal(Matrix<Vector> triangle, int64_t n, bool is_unit) {
  for (int64_t j = 0; j < n; ++j) *triangle.at(j, j) = is_unit ? Vector{} + 1 : 1 / *triangle.at(j, j);
}

// Forward substitution on Columns columns of y, from column j. It solves rows [first, last), whose right-hand sides are
// `given(i, j)`. Rows [since, first) are known already, and those before are zero. `solved(i, j, value)` stores a
// result.
template <int Rows, int Columns, class Vector, class Sweep, class Given, class Solved>
TUNER_INLINE void trsm(Matrix<Vector> lower, Matrix<Vector> y, int64_t j, int64_t since, int64_t first, int64_t last,
                       Sweep& sweep, Given given, Solved solved) {
  in_pieces<Rows>(first, last, [&](auto height, int64_t i) {
    Microtile<Vector, height, Columns> tile;
    tile.template gemm<Sign::plus>(lower.from(i, since), y.from(since, j), i - since, sweep);
    tile.for_each([&](Vector& value, int r, int c) { value = given(i + r, j + c) - value; });
    tile.template trsm<Sign::minus>(lower.from(i, i), [&](int r) TUNER_INLINE_LAMBDA {
      tile.for_each_in_row(r, [&](Vector& value, int) { value *= *lower.at(i + r, i + r); });
    });
    tile.for_each([&](Vector& value, int r, int c) { solved(i + r, j + c, value); });
  });
}

}  // namespace tuner::lanes
