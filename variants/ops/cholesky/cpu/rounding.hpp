// The order in which both families round, which decides how near to singular a matrix may be.
#pragma once
#include "batch.hpp"

namespace cholesky {

// An element's products come in runs of columns. This is where the run that holds column k ends.
//
// The first run is subtracted from A product by product. In a nearly singular matrix it cancels most of A, and
// a sum from zero would go on rounding at A's size. Each later run is summed from zero and subtracted once,
// because in other matrices the element stays large and the products are small.
constexpr int64_t end_of_run(int64_t k) { return k < 16 ? 16 : k < 64 ? 64 : (k | 127) + 1; }

// A pivot is worked out in two ways, and the larger is kept: `reduced` as above, and A's own element less the
// row's `squares` summed from zero. The second is LAPACK's way with a small matrix. It rounds away the tiny
// squares that are only noise, and so lasts longer on smooth kernels. The first lasts longer on repeated rows.
template <class Number>
TUNER_INLINE Number larger_pivot(Number reduced, Number given, Number squares) {
  const Number other = given - squares;
  return other > reduced ? other : reduced;
}

// Later rows have only the first way, as the error of the second grows with a row's length.
constexpr int64_t kRowsWithTwoPivots = 256;

}  // namespace cholesky
