// Float vectors of 4, 8 or 16 lanes, in the compiler's own vector types.
#pragma once
#include <stdint.h>
#include <string.h>

#include <utility>

#define TUNER_INLINE inline __attribute__((always_inline))
// A function of its own, with all that it calls inlined, lambdas too, so that its tiles stay in registers.
#define TUNER_WHOLE __attribute__((noinline, flatten))
#define TUNER_UNROLL _Pragma("GCC unroll 16")

namespace tuner::simd {

template <int Lanes>
struct Types {
  typedef float Vector __attribute__((vector_size(4 * Lanes)));
  typedef int32_t Integers __attribute__((vector_size(4 * Lanes)));
};

template <int Lanes>
using Vector = typename Types<Lanes>::Vector;
template <int Lanes>
using Integers = typename Types<Lanes>::Integers;

// Neither needs alignment.
template <int Lanes>
TUNER_INLINE Vector<Lanes> load(const float* from) {
  Vector<Lanes> value;
  memcpy(&value, from, sizeof value);
  return value;
}

template <class Any>
TUNER_INLINE void store(float* to, Any value) {
  memcpy(to, &value, sizeof value);
}

// Without this, the compiler may load a value again for each of its uses.
template <class Any>
TUNER_INLINE void keep_in_register(Any& value) {
#if defined(__AVX512F__)
  asm("" : "+v"(value));
#elif defined(__AVX__)
  if constexpr (sizeof value <= 32) asm("" : "+x"(value));
#endif
}

// The same address, which the compiler no longer knows. It would otherwise keep what it has stored there, or
// will load from there, in registers that a loop needs, and then on the stack.
template <class Any>
TUNER_INLINE Any* afresh(Any* address) {
  asm volatile("" : "+r"(address));
  return address;
}

// Vector types have no square root of their own, but the compiler makes one instruction of this.
template <class Any>
TUNER_INLINE Any root(Any value) {
  float lanes[sizeof value / 4];
  memcpy(lanes, &value, sizeof value);
#pragma omp simd simdlen(sizeof value / 4)
  for (unsigned lane = 0; lane < sizeof value / 4; ++lane) lanes[lane] = __builtin_sqrtf(lanes[lane]);
  memcpy(&value, lanes, sizeof value);
  return value;
}

template <int... Lane>
TUNER_INLINE Integers<sizeof...(Lane)> numbered(std::integer_sequence<int, Lane...>) {
  return Integers<sizeof...(Lane)>{Lane...};
}

// 0, 1, 2, …
template <int Lanes>
TUNER_INLINE Integers<Lanes> lane_numbers() {
  return numbered(std::make_integer_sequence<int, Lanes>());
}

template <class Half, int... Lane>
TUNER_INLINE Vector<sizeof...(Lane)> joined(Half low, Half high, std::integer_sequence<int, Lane...>) {
#if __has_builtin(__builtin_shufflevector)
  return __builtin_shufflevector(low, high, Lane...);
#else
  constexpr int kHalf = sizeof...(Lane) / 2;
  return Vector<2 * kHalf>{(Lane < kHalf ? low : high)[Lane % kHalf]...};
#endif
}

// Four floats from each of source(first), source(first + 4), …
template <int Lanes, class Source>
TUNER_INLINE Vector<Lanes> load_quads(Source source, int first) {
  if constexpr (Lanes == 4) {
    return load<4>(source(first));
  } else {
    return joined(load_quads<Lanes / 2>(source, first), load_quads<Lanes / 2>(source, first + Lanes / 2),
                  std::make_integer_sequence<int, Lanes>());
  }
}

// In every four lanes, picks A, B, C and D of the eight that the two vectors have there.
template <int A, int B, int C, int D, class Any, int... Lane>
TUNER_INLINE Any picked(Any a, Any b, std::integer_sequence<int, Lane...>) {
  constexpr int kLanes = sizeof...(Lane), kPicks[] = {A, B, C, D};
#if __has_builtin(__builtin_shufflevector)
  return __builtin_shufflevector(a, b, (Lane / 4 * 4 + kPicks[Lane % 4] % 4 + kPicks[Lane % 4] / 4 * kLanes)...);
#else
  return __builtin_shuffle(a, b, Integers<kLanes>{(Lane / 4 * 4 + kPicks[Lane % 4] % 4 + kPicks[Lane % 4] / 4 * kLanes)...});
#endif
}

// Lane l of to[e] becomes source(l)[e]. The loads do the part that crosses 16 bytes, which is slow in registers.
template <int Lanes, class Source>
TUNER_INLINE void load_transposed(Vector<Lanes> (&to)[4], Source source) {
  constexpr auto lanes = std::make_integer_sequence<int, Lanes>();
  Vector<Lanes> pairs[4];
  TUNER_UNROLL
  for (int p = 0; p < 4; p += 2) {
    const Vector<Lanes> even = load_quads<Lanes>(source, p), odd = load_quads<Lanes>(source, p + 1);
    pairs[p] = picked<0, 4, 1, 5>(even, odd, lanes);
    pairs[p + 1] = picked<2, 6, 3, 7>(even, odd, lanes);
  }
  TUNER_UNROLL
  for (int p = 0; p < 2; ++p) {
    to[2 * p] = picked<0, 1, 4, 5>(pairs[p], pairs[p + 2], lanes);
    to[2 * p + 1] = picked<2, 3, 6, 7>(pairs[p], pairs[p + 2], lanes);
  }
}

}  // namespace tuner::simd
