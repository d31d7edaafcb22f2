// Reals in a GPU thread: scalars. vector.h has the same names, and explains them.
#pragma once
#include <string.h>

#include <type_traits>

#include "tuner/cuda/floats.cuh"
#include "tuner/cuda/warps.cuh"

#define TUNER_LANES __device__ __forceinline__
#define TUNER_UNROLL_WHOLE _Pragma("unroll")
#define TUNER_KEEP_LOOP _Pragma("unroll 1")

namespace tuner::lanes {

constexpr bool kIsSimd = false;
// A warp's copies of one element are adjacent. The one more puts a matrix's adjacent elements in different banks too.
constexpr int kSpacing = cuda::kWarp + 1;
using Offset = int;
constexpr int kRegisters = 64;

constexpr int64_t pitch_for(int64_t length) { return length; }

template <class Real>
using ScalarOf = Real;
template <class Real>
using Mask = bool;
template <class Real>
using Integer = std::conditional_t<sizeof(Real) == sizeof(int64_t), int64_t, int32_t>;

template <class Real, class Number>
TUNER_LANES Real filled(Number number) {
  return Real(number);
}

template <class Real>
TUNER_LANES Integer<Real> to_bits(Real value) {
  Integer<Real> bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

template <class Real>
TUNER_LANES Real from_bits(Integer<Real> bits) {
  Real value;
  memcpy(&value, &bits, sizeof bits);
  return value;
}

template <class Real>
TUNER_LANES Real select(bool mask, Real yes, Real no) {
  return mask ? yes : no;
}

// Threads branch by themselves, so these need not ask the warp.
TUNER_LANES bool any(bool mask) { return mask; }
TUNER_LANES bool all(bool mask) { return mask; }

template <class Real>
TUNER_LANES Real in_register(Real value) {
  return value;
}

TUNER_LANES float abs(float value) { return fabsf(value); }
TUNER_LANES double abs(double value) { return ::fabs(value); }
TUNER_LANES float copysign(float magnitude, float sign) { return copysignf(magnitude, sign); }
TUNER_LANES double copysign(double magnitude, double sign) { return ::copysign(magnitude, sign); }
TUNER_LANES float sqrt(float value) { return sqrtf(value); }
TUNER_LANES double sqrt(double value) { return ::sqrt(value); }

template <class Real>
TUNER_LANES Real max(Real a, Real b) {
  return a > b ? a : b;
}

template <class Real>
TUNER_LANES Real min(Real a, Real b) {
  return a < b ? a : b;
}

template <class Real>
TUNER_LANES Real fma(Real a, Real b, Real c) {
  return cuda::multiply_add(a, b, c);
}

}  // namespace tuner::lanes
