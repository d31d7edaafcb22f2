// CUDA's four ways to round, and conversions to and from a binary format narrower than float.
#pragma once
#include <math.h>
#include <stdint.h>

#include <limits>

#include "front_end/threads.h"

// Applies a macro to each suffix of CUDA's names and its way to round.
// clang-format off
#define EMULATOR_EACH_ROUNDING(define, ...)                                                                  \
  define(rn, emulator::Rounding::kNearest, __VA_ARGS__) define(rz, emulator::Rounding::kToZero, __VA_ARGS__) \
  define(ru, emulator::Rounding::kUp, __VA_ARGS__) define(rd, emulator::Rounding::kDown, __VA_ARGS__)
// clang-format on

namespace emulator {

enum class Rounding { kNearest, kToZero, kUp, kDown };

EMULATOR_UNCHECKED double whole(double x, Rounding rounding) {
  return rounding == Rounding::kNearest  ? __builtin_rint(x)
         : rounding == Rounding::kToZero ? __builtin_trunc(x)
         : rounding == Rounding::kUp     ? __builtin_ceil(x)
                                         : __builtin_floor(x);
}

// A GPU clamps to the integer's range. NaN becomes zero, except that it sets the top bit if either side has 64 bits.
template <class Integer, class Real>
Integer to_integer(Real x, Rounding rounding) {
  using Limits = std::numeric_limits<Integer>;
  if (x != x) return sizeof(Integer) == 8 || sizeof(Real) == 8 ? Integer(uint64_t{1} << (8 * sizeof(Integer) - 1)) : 0;
  const double rounded = whole(x, rounding);
  return rounded <= double(Limits::min())   ? Limits::min()
         : rounded >= double(Limits::max()) ? Limits::max()
                                            : Integer(rounded);
}

// For a number that is `nearest + error`, a double that rounds as that number does in any narrower format. An
// inexact one is given an odd last bit, so that it cannot be mistaken for a tie.
inline double with_sticky_bit(double nearest, double error) {
  if (!(error < 0 || error > 0) || __builtin_bit_cast(uint64_t, nearest) & 1) return nearest;
  return nextafter(nearest, error * INFINITY);
}

template <class Number>
double widened(Number x) {
  if constexpr (std::numeric_limits<Number>::is_integer && sizeof x == 8) {
    return with_sticky_bit(double(x), double(__int128_t{x} - __int128_t(double(x))));
  } else {
    return double(x);
  }
}

// a · b + c, for factors whose product is exact in a double.
inline double fused(double a, double b, double c) {
  const double product = a * b, sum = product + c, part = sum - product;
  return with_sticky_bit(sum, (product - (sum - part)) + (c - part));
}

// The types that a kernel sees have a namespace of their own. Otherwise a call of the kernel's own function on a half
// would also find the emulator's functions of the same name.
namespace types {

template <int ExponentBits, int FractionBits, bool HasInfinity = true>
struct Format {
  static constexpr uint32_t kSign = 1 << (ExponentBits + FractionBits), kNan = kSign - 1;
  static constexpr uint32_t kLargest = HasInfinity ? kSign - (1 << FractionBits) - 1 : kNan - 1;
  static constexpr int kLeastExponent = 2 - (1 << (ExponentBits - 1));

  EMULATOR_UNCHECKED static double power_of_two(int exponent) {
    return __builtin_bit_cast(double, uint64_t(exponent + 1023) << 52);
  }

  // With `saturate`, whatever is too large becomes the largest finite number.
  EMULATOR_OUT_OF_LINE static uint32_t encode(double x, Rounding rounding = Rounding::kNearest, bool saturate = false) {
    if (x != x) return kNan;
    const uint64_t bits = __builtin_bit_cast(uint64_t, x);
    const uint32_t sign = bits >> 63 ? kSign : 0;
    int exponent = int(bits >> 52 & 0x7ff) - 1023;
    if (exponent == 1024) return sign | (kLargest + !saturate);
    if (exponent < kLeastExponent) exponent = kLeastExponent;
    const double units = __builtin_fabs(whole(x * power_of_two(FractionBits - exponent), rounding));
    const uint32_t size =
        ((exponent - kLeastExponent) << FractionBits) + uint32_t(units);  // a carry raises the exponent
    if (size <= kLargest) return sign | size;
    const bool inwards = rounding == Rounding::kToZero || rounding == (sign ? Rounding::kUp : Rounding::kDown);
    return sign | (kLargest + !(saturate || inwards));
  }

  EMULATOR_OUT_OF_LINE static float decode(uint32_t bits) {
    const uint32_t size = bits & kNan, steps = size >> FractionBits ? (size >> FractionBits) - 1 : 0;
    if (size > kLargest + HasInfinity) return NAN;
    const float value =
        size > kLargest ? INFINITY
                        : (size - (steps << FractionBits)) * power_of_two(kLeastExponent + int(steps) - FractionBits);
    return bits & kSign ? -value : value;
  }
};

}  // namespace types
}  // namespace emulator
