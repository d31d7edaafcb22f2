// The solve for any nonsingular system, and the test of whether a system needs it. The CPU and CUDA families share
// this.
//
// A Number is a Scalar, or on the CPU a vector with one system in each lane.
#pragma once
#include <math.h>

#include <limits>

#include "tridiagonal/systems.h"

// The runtime serves only a binary that has this name in it: see __init__.py.
TUNER_API int tridiagonal_solves_any_system() { return 1; }

#ifdef __CUDACC__
#define TRIDIAGONAL_INLINE __device__ __forceinline__
#define TRIDIAGONAL_UNROLL _Pragma("unroll")
#define TRIDIAGONAL_ROLLED _Pragma("unroll 1")
#else
#define TRIDIAGONAL_INLINE inline __attribute__((always_inline))
#define TRIDIAGONAL_UNROLL _Pragma("GCC unroll 8")
#define TRIDIAGONAL_ROLLED
#endif

namespace tridiagonal {

TRIDIAGONAL_INLINE float magnitude(float value) { return fabsf(value); }
TRIDIAGONAL_INLINE double magnitude(double value) { return fabs(value); }

template <class Vector>
TRIDIAGONAL_INLINE Vector magnitude(Vector value) {
  using Bits = decltype(value < value);
  return Vector(Bits(value) & ~Bits(-Vector{}));
}

template <class Scalar, class Number>
TRIDIAGONAL_INLINE auto is_finite(Number value) {
  constexpr Scalar kMost = std::numeric_limits<Scalar>::max();
  return magnitude(value) <= kMost;
}

// Whether a step of the Thomas algorithm takes less from a diagonal element than it holds. `ratio` is the upper element
// of the row before, over its pivot. If every step does, then |L|·|U| ≤ 3|A|, and pivoting has nothing to gain. That is
// so however rows and columns are scaled, for dominant and symmetric positive definite matrices. NaN and a zero pivot
// fail.
template <class Scalar, class Number>
TRIDIAGONAL_INLINE auto is_stable_step(Number lower, Number diagonal, Number ratio) {
  // A ratio that has underflowed counts as larger than it was.
  constexpr Scalar kLeast = std::numeric_limits<Scalar>::min() / std::numeric_limits<Scalar>::epsilon();
  return magnitude(lower) * (magnitude(ratio) + kLeast) < magnitude(diagonal);
}

// Gaussian elimination with partial pivoting, step for step as in LAPACK's gtsv.
//
// `input(k, i)` reads row i of input k, and `put(f, i, x)` writes solution f. `keep(k, i, value)` and `kept(k, i)`
// reach 1 + Fuse numbers for each row, which is all that the Thomas algorithm needs too. The rest of U is found again.
template <int Fuse, class Index, class Input, class Keep, class Kept, class Put>
TRIDIAGONAL_INLINE void solve_with_pivoting(Index n, Input input, Keep keep, Kept kept, Put put) {
  using Number = decltype(input(0, 0));
  // The equation that is carried down: first · x[i] + second · x[i + 1] = rhs.
  Number first = input(kDiagonal, 0), second = input(kUpper, 0), rhs[Fuse];
  TRIDIAGONAL_UNROLL
  for (int f = 0; f < Fuse; ++f) rhs[f] = input(kRhs + f, 0);
  TRIDIAGONAL_ROLLED
  for (Index i = 0; i + 1 < n; ++i) {
    const Number lower = input(kLower, i + 1), diagonal = input(kDiagonal, i + 1), upper = input(kUpper, i + 1);
    const auto swaps = magnitude(lower) > magnitude(first);
    const Number factor = (swaps ? first : lower) / (swaps ? lower : first);
    keep(0, i, first);
    first = (swaps ? second : diagonal) - factor * (swaps ? diagonal : second);
    second = swaps ? -factor * upper : upper;
    TRIDIAGONAL_UNROLL
    for (int f = 0; f < Fuse; ++f) {
      const Number given = input(kRhs + f, i + 1), of_pivot = swaps ? given : rhs[f];
      keep(1 + f, i, of_pivot);
      rhs[f] = (swaps ? rhs[f] : given) - factor * of_pivot;
    }
  }

  Number next[Fuse], after_next[Fuse] = {};
  TRIDIAGONAL_UNROLL
  for (int f = 0; f < Fuse; ++f) put(f, n - 1, next[f] = rhs[f] / first);
  if (n == 1) return;
  Number lower_below = input(kLower, n - 1), upper_below = {};
  first = kept(0, n - 2);
  TRIDIAGONAL_ROLLED
  for (Index i = n - 2; i >= 0; --i) {
    const Number lower = i ? input(kLower, i) : Number{}, first_above = i ? kept(0, i - 1) : Number{};
    const Number upper = input(kUpper, i), diagonal_below = input(kDiagonal, i + 1);
    second = magnitude(lower) > magnitude(first_above) ? -(first_above / lower) * upper : upper;
    const auto swaps = magnitude(lower_below) > magnitude(first);
    const Number pivot = swaps ? lower_below : first, near = swaps ? diagonal_below : second,
                 far = swaps ? upper_below : Number{};
    TRIDIAGONAL_UNROLL
    for (int f = 0; f < Fuse; ++f) {
      const Number x = (kept(1 + f, i) - near * next[f] - far * after_next[f]) / pivot;
      after_next[f] = next[f];
      put(f, i, next[f] = x);
    }
    first = first_above, lower_below = lower, upper_below = upper;
  }
}

}  // namespace tridiagonal
