// What makes the results of `eigh` and `svd` the same from every variant. conventions.py has the same rule of signs.
#pragma once
#include <stdint.h>

namespace spectral {

template <class Scalar>
constexpr Scalar kEpsilon = sizeof(Scalar) == 4 ? 0x1p-23 : 0x1p-52;
template <class Scalar>
constexpr Scalar kNan = __builtin_nan("");
// A singular value up to this share of the largest may be only rounding.
template <class Scalar>
constexpr Scalar kNoise = 2 * kEpsilon<Scalar>;
// Gradients divide by the gaps between values. A smaller divisor than this may overflow them, and counts as a tie.
template <class Scalar>
constexpr Scalar kLeastDivisor = sizeof(Scalar) == 4 ? 0x1p-103 : 0x1p-970;

template <class Scalar>
constexpr Scalar magnitude(Scalar x) {
  return x < 0 ? -x : x;
}

template <class Scalar>
constexpr Scalar greater(Scalar x, Scalar y) {
  return x > y ? x : y;
}

// A fixed number from ½ to 1½. It is a hash of i, so that no vector with a pattern is orthogonal to the weights.
// Published kernels hold these numbers, so a change would flip vectors when a shape is tuned again.
template <class Scalar>
constexpr Scalar weight(int64_t i) {
  const uint32_t spread = uint32_t(i + 1) * 2654435761u, mixed = (spread ^ spread >> 15) * 2361079209u;
  return Scalar(0.5) + Scalar(int32_t(mixed >> 9)) * Scalar(0x1p-23);
}

// 1 or −1: the factor that makes a vector's dot product with the weights positive. element(i) is a scalar, or a vector
// with a matrix in each lane. A kernel may also add up the products itself, in any order.
template <class Scalar, class Count, class Element>
constexpr auto sign_of(Count count, Element element) {
  auto sum = element(0) * weight<Scalar>(0);
  for (int i = 1; i < count; ++i) sum += element(i) * weight<Scalar>(i);
  const auto one = decltype(sum){} + Scalar(1);
  return sum < Scalar(0) ? -one : one;
}

// Moves tied values apart by a unit in their last place, as LAPACK's rounding usually does. The values ascend from
// `values` in steps of `step`, and divisor(low, high) is what a gradient divides by. A cluster stays as it is if it
// would spread by more than (8 + n/4)·ε times the largest value: rounding does not part one so crowded either.
template <class Scalar, class Divisor>
constexpr void part_ties(Scalar* values, int step, int n, Divisor divisor) {
  const Scalar unit = kEpsilon<Scalar> * greater(-values[0], values[(n - 1) * step]);
  // The least value from x on that is not tied with `low`. Near zero, the steps add up to at most one unit.
  const auto beyond = [&](Scalar low, Scalar x) {
    if (x > low && divisor(low, x) > kLeastDivisor<Scalar>) return x;
    return greater(x, low + greater(Scalar(0.6) * kEpsilon<Scalar> * magnitude(low), unit / n));
  };
  for (int first = 0, end = 1; first < n; first = end++) {
    Scalar spread = 0;
    for (Scalar low = values[first * step]; end < n; ++end) {
      const Scalar x = values[end * step];
      if ((low = beyond(low, x)) == x) break;
      spread = greater(spread, low - x);
    }
    if (spread == 0 || spread > (8 + n / 4) * unit) continue;
    // Half of the spread goes downwards, but no value becomes negative.
    for (int i = first; i < end; ++i) {
      const Scalar x = values[i * step], lowered = x >= 0 && x < spread ? x : x - spread / 2;
      const Scalar parted = i ? beyond(values[(i - 1) * step], lowered) : lowered;
      values[i * step] = i == first && parted > x ? x : parted;  // or the cluster might pass the next value
    }
  }
}

}  // namespace spectral
