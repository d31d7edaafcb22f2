// Puts values in order and signs their vectors.
#pragma once
#include "team.h"

namespace spectral::small {

template <class Real>
TUNER_LANES void swap_where(lanes::Mask<Real> mask, Real& x, Real& y) {
  const Real old = x;
  x = lanes::select(mask, y, old);
  y = lanes::select(mask, old, y);
}

// Calls compare(i, j) for the pairs of Batcher's odd-even merge sort, which do not depend on the data.
template <class Count, class Compare>
TUNER_LANES void sorting_network(Count n, Compare compare) {
  const int levels = n > 1 ? 32 - __builtin_clz(n - 1) : 0;
  n.each(0, levels, [&](int level) {
    n.each(0, level + 1, [&](int step) {
      const int distance = 1 << level >> step, start = step ? distance : 0;
      n.each(start, n - distance, [&](int i) {
        if (((i - start) & distance) == 0 && (i ^ (i + distance)) < 2 << level) compare(i, i + distance);
      });
    });
  });
}

// Sorts the values by ascending key(value). With `has_vectors`, the columns of each block move with them.
template <class Team, class Column, class Key, class... Blocks>
TUNER_LANES void sort(Column& values, Key key, bool has_vectors, Blocks&... blocks) {
  sorting_network(values.rows, [&](int j, int other) {
    const auto swaps = key(values(j)) > key(values(other));
    Team::once([&] { swap_where(swaps, values(j), values(other)); });
    if (has_vectors)
      Team::share(values.rows, 0, values.rows,
                  [&](int i) { (swap_where(swaps, blocks(i, j), blocks(i, other)), ...); });
  });
}

// The rule of `sign_of`, for any kind of Real.
template <class Any>
TUNER_LANES RealOf<Any> sign_of_column(Any& a, int j) {
  using Real = RealOf<Any>;
  Real sum{};
  a.rows.each([&](int i) { sum += a(i, j) * weight<lanes::ScalarOf<Real>>(i); });
  return lanes::select(sum < Real{}, lanes::filled<Real>(-1), lanes::filled<Real>(1));
}

// The sum turns −0 into 0, whose sign would depend on the neighbouring lanes.
template <class Any>
TUNER_LANES void sign_column(Any& a, int j, RealOf<Any> sign) {
  a.rows.each([&](int i) { a(i, j) = a(i, j) * sign + RealOf<Any>{}; });
}

template <class Team, class Any>
TUNER_LANES void sign_columns(Any& a) {
  Team::share(a.columns, 0, a.columns, [&](int j) { sign_column(a, j, sign_of_column(a, j)); });
}

}  // namespace spectral::small
