// The widest vector of the target, and loads and stores of only a vector's first lanes.
#pragma once
#include "tuner/cpu/simd.h"

// The address sanitizer cannot see a masked access.
#if defined(__AVX2__) && !defined(__SANITIZE_ADDRESS__)
#define TUNER_HAS_MASKS
#include <immintrin.h>
#endif

namespace tuner::simd {

#if defined(__AVX512F__)
constexpr int kWidestBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kWidestBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kWidestBytes = 16, kRegisters = 32;
#else
constexpr int kWidestBytes = 16, kRegisters = 16;
#endif

template <class Scalar>
constexpr int kWidest = kWidestBytes / sizeof(Scalar);

// The first `count` lanes, from 0 to all. Memory beyond them is not touched, and a load gives zeros there.
template <int Lanes, class Scalar>
class FirstLanes {
  using Whole = Vector<Lanes, Scalar>;

 public:
#if defined(TUNER_HAS_MASKS) && defined(__AVX512F__)
  explicit FirstLanes(int64_t count) : mask_((1u << count * sizeof(Scalar) / sizeof(float)) - 1) {}

  TUNER_INLINE Whole load(const Scalar* from) const {
    if constexpr (sizeof(Whole) == 64) return Whole(_mm512_maskz_loadu_ps(mask_, from));
    if constexpr (sizeof(Whole) == 32) return Whole(_mm256_maskz_loadu_ps(mask_, from));
    if constexpr (sizeof(Whole) == 16) return Whole(_mm_maskz_loadu_ps(mask_, from));
  }

  TUNER_INLINE void store(Scalar* to, Whole value) const {
    if constexpr (sizeof(Whole) == 64) _mm512_mask_storeu_ps(to, mask_, __m512(value));
    if constexpr (sizeof(Whole) == 32) _mm256_mask_storeu_ps(to, mask_, __m256(value));
    if constexpr (sizeof(Whole) == 16) _mm_mask_storeu_ps(to, mask_, __m128(value));
  }

 private:
  __mmask16 mask_;
#elif defined(TUNER_HAS_MASKS)
  explicit FirstLanes(int64_t count) : mask_(is_before<Lanes, Scalar>(count)) {}

  TUNER_INLINE Whole load(const Scalar* from) const {
    if constexpr (sizeof(Whole) == 32) return Whole(_mm256_maskload_ps((const float*)from, __m256i(mask_)));
    if constexpr (sizeof(Whole) == 16) return Whole(_mm_maskload_ps((const float*)from, __m128i(mask_)));
  }

  TUNER_INLINE void store(Scalar* to, Whole value) const {
    if (mask_[Lanes - 1]) return simd::store(to, value);  // masked stores are very slow on AMD's CPUs before Zen 4
    if constexpr (sizeof(Whole) == 32) _mm256_maskstore_ps((float*)to, __m256i(mask_), __m256(value));
    if constexpr (sizeof(Whole) == 16) _mm_maskstore_ps((float*)to, __m128i(mask_), __m128(value));
  }

 private:
  Integers<Lanes, Scalar> mask_;
#else
  explicit FirstLanes(int64_t count) : count_(count) {}

  TUNER_INLINE Whole load(const Scalar* from) const {
    if (count_ == Lanes) return simd::load<Lanes>(from);
    Whole value = {};
    for (int lane = 0; lane < Lanes - 1; ++lane) value[lane] = lane < count_ ? from[lane] : 0;
    return value;
  }

  TUNER_INLINE void store(Scalar* to, Whole value) const {
    if (count_ == Lanes) return simd::store(to, value);
    for (int lane = 0; lane < Lanes - 1; ++lane)
      if (lane < count_) to[lane] = value[lane];
  }

 private:
  int64_t count_;
#endif
};

}  // namespace tuner::simd
