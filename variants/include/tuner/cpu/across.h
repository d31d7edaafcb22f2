// Arithmetic across the lanes of vectors.
#pragma once
#include "tuner/lanes/transposes.h"

namespace tuner::simd {

// The neighbour of each run of so many lanes.
template <int Run>
struct Neighbour {
  static constexpr int of(int lane, int) { return lane ^ Run; }
};

// Every lane of the result combines all the lanes of `value`.
template <class Any, class Combine, int Run = lanes::kLanesOf<Any> / 2>
TUNER_INLINE Any across(Any value, Combine combine) {
  value = combine(value, lanes::shuffled<Neighbour<Run>>(value, value));
  if constexpr (Run > 1) return across<Any, Combine, Run / 2>(value, combine);
  else return value;
}

// Lane l of the result is the sum of the lanes of vectors[l]. Most of its shuffles are narrow, and so quick.
template <class Any, int Count = lanes::kLanesOf<Any>>
TUNER_INLINE Any sums_across(const Any* vectors) {
  if constexpr (Count == 1) {
    return vectors[0];
  } else {
    constexpr int kHalf = Count / 2;
    const Any a = sums_across<Any, kHalf>(vectors), b = sums_across<Any, kHalf>(vectors + kHalf);
    return lanes::shuffled<lanes::Alternate<kHalf, 0>>(a, b) + lanes::shuffled<lanes::Alternate<kHalf, 1>>(a, b);
  }
}

// Calls put(c, column) for each column of the square whose rows start `stride` apart.
template <int Lanes, class Scalar, class Put>
TUNER_INLINE void each_column(const Scalar* from, int64_t stride, Put put) {
  Vector<Lanes, Scalar> square[Lanes];
  TUNER_UNROLL
  for (int r = 0; r < Lanes; ++r, from = afresh(from + stride)) keep_in_register(square[r] = load<Lanes>(from));
  lanes::transpose(square);
  TUNER_UNROLL
  for (int c = 0; c < Lanes; ++c) put(c, square[c]);
}

}  // namespace tuner::simd
