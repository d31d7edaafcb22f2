// Arithmetic across the lanes of vectors, and the transposition of a square of them.
#pragma once
#include "tuner/cpu/simd.h"

namespace tuner::simd {

template <class Any>
constexpr int kLanesOf = sizeof(Any) / sizeof(std::declval<Any>()[0]);

// Cuts both vectors into runs of Span lanes. Each even run of the result comes from a, and each odd run from b: from
// the same place, or with Crossed from the neighbouring run.
template <int Span, bool Crossed, class Any, int... Lane>
TUNER_INLINE Any alternating(Any a, Any b, std::integer_sequence<int, Lane...> lanes) {
  return picked<((Crossed ? Lane ^ Span : Lane) + (Lane & Span ? int(sizeof...(Lane)) : 0))...>(a, b, lanes);
}

// Every lane of the result combines all the lanes of `value`.
template <class Any, class Combine, int Span = kLanesOf<Any> / 2>
TUNER_INLINE Any across(Any value, Combine combine) {
  value = combine(value, alternating<Span, true>(value, value, std::make_integer_sequence<int, kLanesOf<Any>>()));
  if constexpr (Span > 1) return across<Any, Combine, Span / 2>(value, combine);
  else return value;
}

// Lane l of the result is the sum of the lanes of vectors[l]. The narrow shuffles, which are the quick ones, come
// first.
template <class Any, int Count = kLanesOf<Any>>
TUNER_INLINE Any sums_across(const Any* vectors) {
  if constexpr (Count == 1) {
    return vectors[0];
  } else {
    constexpr auto lanes = std::make_integer_sequence<int, kLanesOf<Any>>();
    const Any a = sums_across<Any, Count / 2>(vectors), b = sums_across<Any, Count / 2>(vectors + Count / 2);
    return alternating<Count / 2, false>(a, b, lanes) + alternating<Count / 2, true>(a, b, lanes);
  }
}

// Swaps the odd runs of Span lanes in each row with the even runs of the row Span further on, and then shorter runs.
template <int Span, class Any, int... Lane>
TUNER_INLINE void butterfly(Any* rows, std::integer_sequence<int, Lane...> lanes) {
  constexpr int kLanes = sizeof...(Lane);
  TUNER_UNROLL
  for (int r = 0; r < kLanes; ++r) {
    if (r & Span) continue;
    const Any a = rows[r], b = rows[r + Span];
    rows[r] = picked<(Lane & Span ? Lane - Span + kLanes : Lane)...>(a, b, lanes);
    rows[r + Span] = picked<(Lane & Span ? Lane + kLanes : Lane + Span)...>(a, b, lanes);
  }
  if constexpr (Span > 1) butterfly<Span / 2>(rows, lanes);
}

// Calls put(c, column) for each column of the square whose rows start `stride` apart.
template <int Lanes, class Scalar, class Put>
TUNER_INLINE void each_column(const Scalar* from, int64_t stride, Put put) {
  Vector<Lanes, Scalar> rows[Lanes];
  TUNER_UNROLL
  for (int r = 0; r < Lanes; ++r) rows[r] = load<Lanes>(from), keep_in_register(rows[r]), from = afresh(from + stride);
  butterfly<Lanes / 2>(rows, std::make_integer_sequence<int, Lanes>());
  TUNER_UNROLL
  for (int c = 0; c < Lanes; ++c) put(c, rows[c]);
}

}  // namespace tuner::simd
