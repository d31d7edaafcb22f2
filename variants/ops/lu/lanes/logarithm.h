// The logarithm of a product that may itself be out of range. It takes one logarithm for all the factors.
#pragma once
#include <limits>

#include "swaps.h"

namespace lu::on_lanes {

// Each factor is split into a power of two and a fraction between √½ and √2. kLargest such fractions cannot overflow.
template <class Real>
class LogOfProduct {
  using Scalar = lanes::ScalarOf<Real>;
  using Limits = std::numeric_limits<Scalar>;
  static constexpr int kFractionBits = Limits::digits - 1, kTerms = sizeof(Scalar) == 4 ? 5 : 11;
  static constexpr Scalar kWhole = 1 / Limits::epsilon();  // from here on, adjacent numbers differ by 1
  static constexpr Scalar kLeast = Limits::min(), kInfinity = Limits::infinity();

 public:
  // `size` is not negative.
  TUNER_LANES void multiply(Real size) {
    const auto is_tiny = size < kLeast;
    fraction_ *= split(lanes::select(is_tiny, size * kWhole, size));
    exponent_ -= lanes::select(is_tiny, number(kFractionBits), Real{});
    beyond_ += lanes::select(size == 0, number(-kInfinity), lanes::select(size < kInfinity, Real{}, size));
  }

  // By the series of 2·atanh((f − 1) / (f + 1)).
  TUNER_LANES Real finish() {
    const Real fraction = split(fraction_), ratio = (fraction - 1) / (fraction + 1);
    Real series = {};
    Size<kTerms>().each(
        [&](int term) { series = lanes::fma(series, ratio * ratio, number(Scalar{2} / (2 * (kTerms - term) - 1))); });
    return lanes::fma(exponent_, number(0.693147180559945309), series * ratio) + beyond_;
  }

 private:
  TUNER_LANES static Real number(Scalar value) { return lanes::filled<Real>(value); }

  // Returns the fraction, and adds the power to the exponent.
  TUNER_LANES Real split(Real size) {
    const auto bits = lanes::to_bits(lanes::abs(size)), least = lanes::to_bits(number(0.707106781186547524));
    const auto power = (bits - least) >> kFractionBits;
    const Real middle = number(Scalar{1.5} * kWhole);  // whose last bits count in ones, up or down
    exponent_ += lanes::from_bits<Real>(lanes::to_bits(middle) + power) - middle;
    const auto fraction_mask = lanes::to_bits(number(kLeast)) - 1;
    return lanes::from_bits<Real>(least + ((bits - least) & fraction_mask));
  }

  Real fraction_ = number(1), exponent_ = {};
  Real beyond_ = {};  // the sum of the logarithms that are not finite
};

}  // namespace lu::on_lanes
