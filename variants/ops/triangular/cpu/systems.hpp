// What the CPU families solve: for each system, one or two *passes* with a triangle, between two sets of row swaps.
// A family takes the type that describes this as its first argument. lu/cpu/systems.hpp has another such type.
#pragma once
#include <math.h>

#include <utility>

#include "tuner/matrices.h"

namespace triangular {

template <class Scalar>
struct Pass {
  tuner::Matrix<const Scalar> a;
  bool upper, is_unit;

  // With its rows counted in the order of solving.
  tuner::Matrix<const Scalar> as_lower(int64_t n) const { return upper ? a.reversed(n) : a; }
};

// With Twice, it solves with the triangle and then with its transpose.
template <class Real, bool Twice>
struct Systems : tuner::Solve<Real> {
  using Scalar = Real;
  using tuner::Solve<Real>::Solve;
  static constexpr int kPasses = Twice ? 2 : 1;

  Pass<Scalar> pass(int64_t system, int number) const {
    if (number == 1) return {this->a[system].transposed(), true, false};
    return {this->a[system], this->upper, this->unitriangular};
  }

  // These call swap(i, j) for the rows to exchange before the first pass, and after the last.
  template <class Swap>
  void swaps_before(int64_t, Swap) const {}
  template <class Swap>
  void swaps_after(int64_t, Swap) const {}
};

// Plain substitution, which divides by the diagonal where the fast paths multiply by its inverses. It solves in place
// for one right-hand side, whose elements are `step` apart.
template <class Scalar>
__attribute__((noinline)) void solve_by_division(const Pass<Scalar>& pass, int64_t n, Scalar* x, int64_t step) {
  const tuner::Matrix<const Scalar> a = pass.as_lower(n);
  if (pass.upper) x += (n - 1) * step, step = -step;
  for (int64_t i = 0; i < n; ++i) {
    Scalar sum = 0;
    for (int64_t j = 0; j < i; ++j) sum += *a.at(i, j) * x[j * step];
    x[i * step] = (x[i * step] - sum) / (pass.is_unit ? 1 : *a.at(i, i));
  }
}

// The inverse of a subnormal number may be infinite though the solution is not. That spoils every later row, so it
// shows in the last one that was solved. Such a system is solved again here.
template <class Systems>
void redo_where_an_inverse_overflowed(const Systems& all) {
  const int64_t n = all.n, step = all.x.row_stride, last = all.pass(0, Systems::kPasses - 1).upper ? 0 : n - 1;
  for (int64_t system = 0; system < all.batch; ++system) {
    if (isfinite(all.x.column(system, 0)[last * step])) continue;
    bool is_subnormal = false;
    for (int64_t i = 0; i < n; ++i) is_subnormal |= fpclassify(*all.a[system].at(i, i)) == FP_SUBNORMAL;
    for (int64_t j = 0; j < all.k && is_subnormal; ++j) {
      auto* const x = all.x.column(system, j);
      const auto swap = [=](int64_t one, int64_t other) { std::swap(x[one * step], x[other * step]); };
      for (int64_t i = 0; i < n; ++i) x[i * step] = all.b.column(system, j)[i * all.b.row_stride];
      all.swaps_before(system, swap);
      for (int number = 0; number < Systems::kPasses; ++number) solve_by_division(all.pass(system, number), n, x, step);
      all.swaps_after(system, swap);
    }
  }
}

}  // namespace triangular
