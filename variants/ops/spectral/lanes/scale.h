// Scales numbers by a power of two, so that no sum of their squares overflows, and none that matters underflows.
#pragma once
#include "team.h"

namespace spectral::small {

// The exponent that the largest number gets. It is high, which leaves most of the range to the small ones.
template <class Scalar>
constexpr int kScaledExponent = sizeof(Scalar) == 4 ? 40 : 400;
// After scaling, a smaller sum of squares may have lost digits to underflow, and its terms count as zero.
template <class Scalar>
constexpr Scalar kLeastSquare = sizeof(Scalar) == 4 ? 0x1p-100 : 0x1p-960;
// After scaling, an off-diagonal element below this counts as zero, however small its neighbours are.
template <class Scalar>
constexpr Scalar kLeastCoupling = sizeof(Scalar) == 4 ? 0x1p-20 : 0x1p-400;

// The factor from a subnormal number to the scaled range is too large to represent, so this holds its square root.
template <class Real>
struct Scale {
  TUNER_LANES static Scale for_largest(Real magnitude) {
    constexpr Bits kTwiceRoot = (3 * kBias + kScaledExponent<Scalar>) << (kFraction - 1);
    return {lanes::from_bits<Real>((kTwiceRoot - (lanes::to_bits(magnitude) >> 1)) >> kFraction << kFraction)};
  }

  TUNER_LANES Real operator()(Real value) const { return value * root * root; }
  TUNER_LANES Scale inverse() const {
    return {lanes::from_bits<Real>((2 * kBias << kFraction) - lanes::to_bits(root))};
  }

  using Scalar = lanes::ScalarOf<Real>;
  using Bits = std::conditional_t<sizeof(Scalar) == 4, int32_t, int64_t>;
  static constexpr Bits kFraction = sizeof(Scalar) == 4 ? 23 : 52, kBias = sizeof(Scalar) == 4 ? 127 : 1023;

  Real root;
};

// The largest magnitude in column j, from row `first` on. It ignores NaN.
template <class Any>
TUNER_LANES RealOf<Any> largest_in(Any& a, int first, int j) {
  RealOf<Any> largest{};
  a.rows.each(first, a.rows, [&](int i) { largest = lanes::max(lanes::abs(a(i, j)), largest); });
  return largest;
}

// The scale for a whole matrix, or for its lower triangle.
template <class Team, class Any>
TUNER_LANES Scale<RealOf<Any>> scale_for(Any& a, bool is_lower) {
  using Real = RealOf<Any>;
  Real largest{};
  Team::share(a.columns, 0, a.columns, [&](int j) { largest = lanes::max(largest_in(a, is_lower * j, j), largest); });
  return Scale<Real>::for_largest(Team::reduce(largest, [](Real x, Real y) { return lanes::max(x, y); }));
}

}  // namespace spectral::small
