// The number formats of the tensor cores, and their rounding.
#pragma once
#include <math.h>
#include <stdint.h>

#include "unchecked.h"

EMULATOR_INLINE uint32_t __float_as_uint(float x) {
  uint32_t bits;
  memcpy(&bits, &x, 4);
  return bits;
}

EMULATOR_INLINE float __uint_as_float(uint32_t bits) {
  float x;
  memcpy(&x, &bits, 4);
  return x;
}

EMULATOR_INLINE long long __double_as_longlong(double x) {
  long long bits;
  memcpy(&bits, &x, 8);
  return bits;
}

EMULATOR_INLINE double __longlong_as_double(long long bits) {
  double x;
  memcpy(&x, &bits, 8);
  return x;
}

namespace emulator {

// Tensor cores ignore the low 13 bits of a TF32 operand.
EMULATOR_INLINE float as_tf32(uint32_t bits) { return __uint_as_float(bits & 0xffffe000); }

// They also truncate each sum.
EMULATOR_INLINE float toward_zero(double exact) {
  const float nearest = static_cast<float>(exact);
  const bool is_beyond = __builtin_fabs(nearest) > __builtin_fabs(exact);  // half the time, so a branch would be slow
  return __uint_as_float(__float_as_uint(nearest) - (is_beyond & (__builtin_fabsf(nearest) != INFINITY)));
}

// A half's bits, moved up 13 places, are those of a float 2¹¹² times smaller.
EMULATOR_INLINE float as_half(uint16_t bits) {
  const uint32_t moved = (bits & 0x7fffu) << 13;
  const float size = moved >= 0x7c00u << 13 ? __uint_as_float(moved | 0x7f800000)
                     : moved < 1u << 23     ? (bits & 0x3ff) * 0x1p-24f
                                            : __uint_as_float(moved + (112u << 23));
  return __uint_as_float(__float_as_uint(size) | (bits & 0x8000u) << 16);
}

inline uint16_t nearest_half(float x) {
  const uint32_t sign = __float_as_uint(x) >> 16 & 0x8000, bits = __float_as_uint(fabsf(x));
  if (isnan(x)) return 0x7fff;
  if (fabsf(x) >= 65520) return sign | 0x7c00;
  if (fabsf(x) < 0x1p-14f) return sign | static_cast<uint32_t>(rintf(fabsf(x) * 0x1p24f));
  return sign | (bits - (112u << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
}

}  // namespace emulator
