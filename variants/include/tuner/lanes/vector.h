// Reals on the CPU: SIMD vectors. scalar.cuh has the same names. Arithmetic and comparisons are the language's own, and
// either operand may be a Scalar. Combine masks with &, | and !.
#pragma once
#include "tuner/cpu/lanes.h"
#include "tuner/cpu/ragged.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

// An algorithm runs in a TUNER_WHOLE. With clang that inlines only its own calls, and would miss the lambdas further
// in. g++ 8 may refuse a forced inlining there.
#if defined(__clang__)
#define TUNER_LANES TUNER_INLINE __attribute__((flatten))
#elif __GNUC__ > 8
#define TUNER_LANES TUNER_INLINE
#else
#define TUNER_LANES inline
#endif
#define TUNER_UNROLL_WHOLE _Pragma("GCC unroll 128")
#define TUNER_KEEP_LOOP

namespace tuner::lanes {

constexpr bool kIsSimd = true;
constexpr int kSpacing = 1;  // from one element of a block in memory to the next, in Reals
using Offset = int64_t;
using simd::kRegisters;  // that hold a Real each

template <class Real>
using ScalarOf = std::decay_t<decltype(Real{}[0])>;
template <class Real>
using Mask = decltype(Real{} < Real{});
template <class Real>
using Integer = Mask<Real>;  // signed, and as wide as a Real
template <class Real>
constexpr int kLanesOf = sizeof(Real) / sizeof(ScalarOf<Real>);

template <class Real, class Number>
TUNER_LANES Real filled(Number number) {
  return ScalarOf<Real>(number) - Real{};  // a sum would lose the sign of −0
}

template <class Real>
TUNER_LANES Integer<Real> to_bits(Real value) {
  return Integer<Real>(value);
}

template <class Real>
TUNER_LANES Real from_bits(Integer<Real> bits) {
  return Real(bits);
}

template <class Real>
TUNER_LANES Real select(Mask<Real> mask, Real yes, Real no) {
  return mask ? yes : no;
}

template <class AnyMask>
TUNER_LANES bool any(AnyMask mask) {
#if defined(__AVX512F__)
  if constexpr (sizeof mask == 64 && sizeof mask[0] == 4) return _mm512_movepi32_mask(__m512i(mask));
  if constexpr (sizeof mask == 64 && sizeof mask[0] == 8) return _mm512_movepi64_mask(__m512i(mask));
#endif
#if defined(__AVX2__)
  if constexpr (sizeof mask == 32) return _mm256_movemask_ps(__m256(mask));
#endif
#if defined(__x86_64__)
  if constexpr (sizeof mask == 16) return _mm_movemask_ps(__m128(mask));
#endif
  uint64_t words[sizeof mask / 8], found = 0;
  memcpy(words, &mask, sizeof mask);
  for (const uint64_t word : words) found |= word;
  return found;
}

template <class AnyMask>
TUNER_LANES bool all(AnyMask mask) {
  return !any(!mask);
}

// Without this, the compiler may load a value again for each of its uses.
template <class Real>
TUNER_LANES Real in_register(Real value) {
  simd::keep_in_register(value);
  return value;
}

template <class Real>
TUNER_LANES Real abs(Real value) {
  return Real(to_bits(value) & ~to_bits(-Real{}));
}

template <class Real>
TUNER_LANES Real copysign(Real magnitude, Real sign) {
  return Real(to_bits(abs(magnitude)) | (to_bits(sign) & to_bits(-Real{})));
}

// The second, if either is NaN. That is x86's rule, yet g++ would compare and blend, which takes twice as long.
template <class Real>
TUNER_LANES Real max(Real a, Real b) {
#if defined(__AVX512F__)
  if constexpr (sizeof a == 64 && sizeof a[0] == 4) return Real(_mm512_max_ps(__m512(a), __m512(b)));
  if constexpr (sizeof a == 64 && sizeof a[0] == 8) return Real(_mm512_max_pd(__m512d(a), __m512d(b)));
#endif
#if defined(__AVX2__)
  if constexpr (sizeof a == 32 && sizeof a[0] == 4) return Real(_mm256_max_ps(__m256(a), __m256(b)));
  if constexpr (sizeof a == 32 && sizeof a[0] == 8) return Real(_mm256_max_pd(__m256d(a), __m256d(b)));
#endif
  return a > b ? a : b;
}

template <class Real>
TUNER_LANES Real min(Real a, Real b) {
  return a < b ? a : b;
}

template <class Real>
TUNER_LANES Real sqrt(Real value) {
  return simd::root(value);
}

// a · b + c. It is rounded once on every target but sse2.
template <class Real>
TUNER_LANES Real fma(Real a, Real b, Real c) {
  return a * b + c;
}

}  // namespace tuner::lanes
