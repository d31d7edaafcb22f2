// getrs, described as the triangular solves' families take it. See triangular/cpu/systems.hpp.
#pragma once
#include "lu/problem.h"
#include "triangular/cpu/systems.hpp"

namespace lu {

template <class Real>
struct Systems {
  using Scalar = Real;
  static constexpr int kPasses = 2;

  // Those of a call of `lu_solve`.
  explicit Systems(const tuner::Call& call) : Systems(Problem<Scalar>(Op::lu_solve, call)) {}

  explicit Systems(const Problem<Scalar>& problem)
      : batch(problem.batch),
        n(problem.n),
        k(problem.k),
        a(problem.a),
        b(problem.b),
        x(problem.x),
        pivots(problem.given_pivots),
        transposed(problem.transposed) {}

  triangular::Pass<Scalar> pass(int64_t system, int number) const {
    return {transposed ? a[system].transposed() : a[system], number == 1, transposed == (number == 1)};
  }

  template <class Swap>
  void swaps_before(int64_t system, Swap swap) const {
    if (!transposed) each_swap(system, 0, 1, swap);
  }

  template <class Swap>
  void swaps_after(int64_t system, Swap swap) const {
    if (transposed) each_swap(system, n - 1, -1, swap);
  }

  int64_t batch, n, k;
  tuner::Matrices<const Scalar> a;  // L and U
  tuner::Columns<const Scalar> b;
  tuner::Columns<Scalar> x;
  tuner::Matrix<const int32_t> pivots;  // a row for each system
  bool transposed;

 private:
  template <class Swap>
  void each_swap(int64_t system, int64_t i, int step, Swap swap) const {
    const tuner::Matrix<const int32_t> own = pivots.from(system, 0);
    for (int64_t left = n, size = n; left > 0; --left, i += step)
      if (const int64_t other = int64_t(*own.at(0, i)) - 1; other >= 0 && other < size) swap(i, other);
  }
};

}  // namespace lu
