// Vectors of floats or doubles, 16, 32 or 64 bytes wide, in the compiler's own vector types.
#pragma once
#include <stdint.h>
#include <string.h>

#include <type_traits>
#include <utility>

#define TUNER_INLINE inline __attribute__((always_inline))
// A function of its own, with all that it calls inlined, lambdas too, so that its tiles stay in registers.
#define TUNER_WHOLE __attribute__((noinline, flatten))
// Follows a lambda's parameters. Without it, g++ 8 may fail to inline a TUNER_INLINE call in a lambda of a TUNER_WHOLE.
#define TUNER_INLINE_LAMBDA __attribute__((always_inline))
#define TUNER_UNROLL _Pragma("GCC unroll 16")
// g++ has __builtin_shuffle in every version, but __builtin_shufflevector only from 12. clang has only the latter.
#if defined(__clang__) || __GNUC__ >= 12
#define TUNER_HAS_SHUFFLEVECTOR
#endif

namespace tuner::simd {

template <int Lanes, class Scalar>
struct Types {
  // As wide as a Scalar, so that comparing two vectors gives a vector of these.
  using Integer = std::conditional_t<sizeof(Scalar) == sizeof(int64_t), int64_t, int32_t>;
  typedef Scalar Vector __attribute__((vector_size(sizeof(Scalar) * Lanes)));
  typedef Integer Integers __attribute__((vector_size(sizeof(Scalar) * Lanes)));
};

template <int Lanes, class Scalar = float>
using Vector = typename Types<Lanes, Scalar>::Vector;
template <int Lanes, class Scalar = float>
using Integers = typename Types<Lanes, Scalar>::Integers;

// The lanes of the narrowest vector, which has 16 bytes. Shuffles are quick only within so many lanes.
template <class Scalar>
constexpr int kNarrowest = 16 / sizeof(Scalar);

// None of these needs alignment.
template <class Any>
TUNER_INLINE Any load_as(const void* from) {
  Any value;
  memcpy(&value, from, sizeof value);
  return value;
}

template <int Lanes, class Scalar>
TUNER_INLINE Vector<Lanes, Scalar> load(const Scalar* from) {
  return load_as<Vector<Lanes, Scalar>>(from);
}

template <class Scalar, class Any>
TUNER_INLINE void store(Scalar* to, Any value) {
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

TUNER_INLINE float root(float value) { return __builtin_sqrtf(value); }
TUNER_INLINE double root(double value) { return __builtin_sqrt(value); }

// Vector types have no square root of their own, but the compiler makes one instruction of this.
template <class Any>
TUNER_INLINE Any root(Any value) {
  constexpr int kLanes = sizeof value / sizeof value[0];
  std::decay_t<decltype(value[0])> lanes[kLanes];
  memcpy(lanes, &value, sizeof value);
#pragma omp simd simdlen(kLanes)
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = root(lanes[lane]);
  memcpy(&value, lanes, sizeof value);
  return value;
}

template <class Scalar, int... Lane>
TUNER_INLINE Integers<sizeof...(Lane), Scalar> numbered(std::integer_sequence<int, Lane...>) {
  return Integers<sizeof...(Lane), Scalar>{Lane...};
}

// 0, 1, 2, …
template <int Lanes, class Scalar = float>
TUNER_INLINE Integers<Lanes, Scalar> lane_numbers() {
  return numbered<Scalar>(std::make_integer_sequence<int, Lanes>());
}

// One lane's value in every lane.
template <class Any>
TUNER_INLINE Any broadcast(Any value, int lane) {
#ifndef __clang__
  return __builtin_shuffle(value, decltype(value < value){} + lane);
#else
  return value[lane] - Any{};
#endif
}

// True in the lanes before number `count`.
template <int Lanes, class Scalar>
TUNER_INLINE Integers<Lanes, Scalar> is_before(int64_t count) {
  return lane_numbers<Lanes, Scalar>() < static_cast<typename Types<Lanes, Scalar>::Integer>(count);
}

template <class Scalar, class Half, int... Lane>
TUNER_INLINE Vector<sizeof...(Lane), Scalar> joined(Half low, Half high, std::integer_sequence<int, Lane...>) {
#ifdef TUNER_HAS_SHUFFLEVECTOR
  return __builtin_shufflevector(low, high, Lane...);
#else
  constexpr int kHalf = sizeof...(Lane) / 2;
  return Vector<2 * kHalf, Scalar>{(Lane < kHalf ? low : high)[Lane % kHalf]...};
#endif
}

// Each 16 bytes of the result come from source(first + their first lane) + offset.
template <int Lanes, class Scalar, class Source>
TUNER_INLINE Vector<Lanes, Scalar> load_pieces(Source source, int first, int offset) {
  if constexpr (Lanes == kNarrowest<Scalar>) {
    return load<Lanes>(source(first) + offset);
// The address sanitizer cannot see the loads in an asm statement, and clang gives this one a general-purpose register.
#if defined(__AVX512F__) && !defined(__SANITIZE_ADDRESS__) && !defined(__clang__)
  } else if constexpr (Lanes == 4 * kNarrowest<Scalar>) {
    // The compiler would load the pieces first and then shuffle them, where each can be inserted straight from memory.
    const auto piece = [&](int k) -> auto& {
      return *reinterpret_cast<const char (*)[16]>(source(first + k * Lanes / 4) + offset);
    };
    Vector<Lanes, Scalar> value;
    asm("vmovups %1, %x0\n\tvinsertf32x4 $1, %2, %0, %0\n\tvinsertf32x4 $2, %3, %0, %0\n\tvinsertf32x4 $3, %4, %0, %0"
        : "=&v"(value)
        : "m"(piece(0)), "m"(piece(1)), "m"(piece(2)), "m"(piece(3)));
    return value;
#endif
  } else {
    return joined<Scalar>(load_pieces<Lanes / 2, Scalar>(source, first, offset),
                          load_pieces<Lanes / 2, Scalar>(source, first + Lanes / 2, offset),
                          std::make_integer_sequence<int, Lanes>());
  }
}

// The same shuffle in every 16 bytes. `Picks` number the lanes that a has there, and then those that b has.
template <int... Picks, class Any, int... Lane>
TUNER_INLINE Any picked(Any a, Any b, std::integer_sequence<int, Lane...>) {
  constexpr int kLanes = sizeof...(Lane), kPiece = sizeof...(Picks), kPicks[] = {Picks...};
  constexpr int kFrom[] = {
      (Lane / kPiece * kPiece + kPicks[Lane % kPiece] % kPiece + kPicks[Lane % kPiece] / kPiece * kLanes)...};
#ifdef TUNER_HAS_SHUFFLEVECTOR
  return __builtin_shufflevector(a, b, kFrom[Lane]...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){kFrom[Lane]...});
#endif
}

// Lane l of to[e] becomes source(l)[e]. The loads do the part that crosses 16 bytes, which is slow in registers.
template <int Lanes, class Any, class Source>
TUNER_INLINE void load_transposed(Any (&to)[4], Source source) {
  using Scalar = std::decay_t<decltype(*source(0))>;
  constexpr auto lanes = std::make_integer_sequence<int, Lanes>();
  if constexpr (kNarrowest<Scalar> == 2) {
    TUNER_UNROLL
    for (int e = 0; e < 4; e += 2) {
      const Any even = load_pieces<Lanes, Scalar>(source, 0, e), odd = load_pieces<Lanes, Scalar>(source, 1, e);
      to[e] = picked<0, 2>(even, odd, lanes);
      to[e + 1] = picked<1, 3>(even, odd, lanes);
    }
  } else {
    Any pairs[4];
    TUNER_UNROLL
    for (int p = 0; p < 4; p += 2) {
      const Any even = load_pieces<Lanes, Scalar>(source, p, 0), odd = load_pieces<Lanes, Scalar>(source, p + 1, 0);
      pairs[p] = picked<0, 4, 1, 5>(even, odd, lanes);
      pairs[p + 1] = picked<2, 6, 3, 7>(even, odd, lanes);
    }
    TUNER_UNROLL
    for (int p = 0; p < 2; ++p) {
      to[2 * p] = picked<0, 1, 4, 5>(pairs[p], pairs[p + 2], lanes);
      to[2 * p + 1] = picked<2, 3, 6, 7>(pairs[p], pairs[p + 2], lanes);
    }
  }
}

}  // namespace tuner::simd
