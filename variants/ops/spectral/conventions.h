// What makes the results of `eigh` and `svd` the same from every variant. conventions.py has the same rule of signs.
#pragma once
#include <stdint.h>

namespace spectral {

template <class Scalar>
constexpr Scalar kEpsilon = sizeof(Scalar) == 4 ? 0x1p-23 : 0x1p-52;
template <class Scalar>
constexpr Scalar kNan = __builtin_nan("");
// As shares of the largest value: a smaller singular value may be only rounding, and closer eigenvalues count as tied.
template <class Scalar>
constexpr Scalar kNoise = 2 * kEpsilon<Scalar>;
template <class Scalar>
constexpr Scalar kLeastGap = kEpsilon<Scalar> * kEpsilon<Scalar> * kEpsilon<Scalar>;

// A fixed number from ½ to 1½. It is a hash of i, so that no vector with a pattern is orthogonal to the weights.
template <class Scalar>
constexpr Scalar weight(int64_t i) {
  const uint32_t spread = uint32_t(i + 1) * 2654435761u, mixed = (spread ^ spread >> 15) * 2246822519u;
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

}  // namespace spectral
