// Turns a few adjacent numbers of each matrix of a group into Reals, and back, in registers.
//
// Take Count vectors as one list, which holds Count numbers of each matrix in turn. Interleaving the list's two halves
// moves number p to 2p, modulo the list's length less one. After log₂ Lanes such rounds, number e of matrix l is in
// lane l of vector e. That holds for any Count, and each round takes one shuffle of two vectors for each vector.
#pragma once
#include "tuner/lanes/vector.h"

namespace tuner::lanes {

// Lane l of the result is lane From::of(l) of the two vectors, taken as one.
template <class From, class Real, int... Lane>
TUNER_LANES Real shuffled(Real a, Real b, std::integer_sequence<int, Lane...>) {
#ifdef TUNER_HAS_SHUFFLEVECTOR
  return __builtin_shufflevector(a, b, From::of(Lane, sizeof...(Lane))...);
#else
  return __builtin_shuffle(a, b, Integer<Real>{From::of(Lane, sizeof...(Lane))...});
#endif
}

// One half of the first vector in the even lanes, and one half of the second in the odd ones.
template <int First, int Second>
struct Zip {
  static constexpr int of(int lane, int lanes) { return lane / 2 + (lane % 2 ? 2 + Second : First) * lanes / 2; }
};

// The even or odd lanes of both vectors.
template <int First, int Second>
struct Unzip {
  static constexpr int of(int lane, int lanes) { return 2 * lane + (lane < lanes / 2 ? First : Second); }
};

// The first or second of each two runs of so many lanes, from the two vectors in turn.
template <int Run, int Which>
struct Alternate {
  static constexpr int of(int lane, int lanes) { return (lane & Run ? lanes - Run : 0) + lane + Which * Run; }
};

template <class From, class Real>
TUNER_LANES Real shuffled(Real a, Real b) {
  return shuffled<From>(a, b, std::make_integer_sequence<int, kLanesOf<Real>>());
}

template <class Real, int Count>
TUNER_LANES void to_lanes(Real (&list)[Count]) {
  constexpr int kOdd = Count % 2;
  TUNER_UNROLL
  for (int round = 1; round < (Count > 1 ? kLanesOf<Real> : 1); round *= 2) {
    Real next[Count];
    TUNER_UNROLL_WHOLE
    for (int v = 0; v < Count; ++v) {
      const Real a = list[v / 2], b = list[(v + Count) / 2];
      next[v] = v % 2 ? shuffled<Zip<1, 1 - kOdd>>(a, b) : shuffled<Zip<0, kOdd>>(a, b);
    }
    TUNER_UNROLL_WHOLE
    for (int v = 0; v < Count; ++v) list[v] = next[v];
  }
}

template <class Real, int Count>
TUNER_LANES void from_lanes(Real (&list)[Count]) {
  TUNER_UNROLL
  for (int round = 1; round < (Count > 1 ? kLanesOf<Real> : 1); round *= 2) {
    Real next[Count];
    TUNER_UNROLL_WHOLE
    for (int v = 0; v < Count; ++v) {
      const Real a = list[2 * v % Count], b = list[(2 * v + 1) % Count];
      next[v] = 2 * v + 1 < Count ? shuffled<Unzip<0, 0>>(a, b)
                : 2 * v < Count   ? shuffled<Unzip<0, 1>>(a, b)
                                  : shuffled<Unzip<1, 1>>(a, b);
    }
    TUNER_UNROLL_WHOLE
    for (int v = 0; v < Count; ++v) list[v] = next[v];
  }
}

// It does what either of those does for a square, by shuffles that AVX2 too has as single instructions.
template <int Run = 1, class Real, int Count>
TUNER_LANES void transpose(Real (&square)[Count]) {
  if constexpr (Run < Count) {
    TUNER_UNROLL
    for (int v = 0; v < Count; ++v) {
      if (v & Run) continue;
      const Real a = square[v], b = square[v + Run];
      square[v] = shuffled<Alternate<Run, 0>>(a, b), square[v + Run] = shuffled<Alternate<Run, 1>>(a, b);
    }
    transpose<2 * Run>(square);
  }
}

}  // namespace tuner::lanes
