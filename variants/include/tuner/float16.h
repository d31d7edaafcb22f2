// Gives `_Float16` to C++ compilers that lack it: g++ before 12 (on Arm, before 13), and clang before 15 on x86.
#pragma once
#if defined(__cplusplus) && (!defined(__FLT16_MAX__) || (defined(__aarch64__) && !defined(__clang__) && __GNUC__ < 13))
#include <stdint.h>
#include <string.h>

namespace tuner {

// Arithmetic on it is done in float.
struct float16 {
  uint16_t bits;

  float16() = default;

  // Rounds to nearest, with ties to even.
  float16(float value) {
    const uint32_t word = as<uint32_t>(value), size = word & 0x7fffffff;
    if (size > 0x7f800000) bits = 0x7e00;        // NaN
    else if (size >= 0x47800000) bits = 0x7c00;  // 65,536 and above
    else if (size >= 0x38800000) bits = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    else bits = as<uint32_t>(as<float>(size) + 0.5f);  // subnormal: the last place of this sum is 2⁻²⁴
    bits |= word >> 16 & 0x8000;
  }

  operator float() const {
    const uint32_t size = bits & 0x7fff, sign = uint32_t{bits & 0x8000u} << 16;
    if (size < 0x400) return as<float>(as<uint32_t>(size / 16777216.0f) | sign);
    return as<float>(((size << 13) + (size < 0x7c00 ? 0x38000000 : 0x70000000)) | sign);
  }

  float16& operator+=(float other) { return *this = *this + other; }
  float16& operator-=(float other) { return *this = *this - other; }
  float16& operator*=(float other) { return *this = *this * other; }
  float16& operator/=(float other) { return *this = *this / other; }

 private:
  template <class To, class From>
  static To as(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
  }
};

}  // namespace tuner

#define _Float16 tuner::float16
#endif
