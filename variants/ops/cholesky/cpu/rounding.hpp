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

// Leaves in a microtile its stored elements less the products of columns [first, last), and overwrites those elements.
// each(visit) calls visit(register, where it is stored), and subtract(first, last) subtracts products from the
// registers.
template <class Vector, class Each, class Subtract>
TUNER_INLINE void subtract_in_runs(int64_t first, int64_t last, Each each, Subtract subtract) {
  const auto next_run = [&]() TUNER_INLINE_LAMBDA {
    const int64_t end = lesser(last, end_of_run(first));
    subtract(first, end);
    first = end;
  };
  const auto store = [](Vector& value, auto* stored) { simd::store(stored, value); };
  if (first == 0) {
    each([](Vector& value, auto* stored) { value = simd::load_as<Vector>(stored); });
    next_run();
    if (first == last) return;
    each(store);
  }
  for (;; each(store)) {
    each([](Vector& value, auto*) { value = Vector{}; });
    next_run();
    each([](Vector& value, auto* stored) { value += simd::load_as<Vector>(stored); });
    if (first == last) return;
  }
}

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
