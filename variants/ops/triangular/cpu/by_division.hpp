// Plain substitution, which divides by the diagonal where the fast paths multiply by its inverses.
#pragma once
#include <math.h>

#include "tuner/matrices.h"

namespace triangular {

// Solves in place for one right-hand side, whose elements are `step` apart.
template <class Scalar>
void solve_by_division(tuner::Matrix<const Scalar> a, int64_t n, bool upper, bool is_unit, Scalar* x, int64_t step) {
  if (upper) a = a.reversed(n), x += (n - 1) * step, step = -step;
  for (int64_t i = 0; i < n; ++i) {
    Scalar sum = 0;
    for (int64_t j = 0; j < i; ++j) sum += *a.at(i, j) * x[j * step];
    x[i * step] = (x[i * step] - sum) / (is_unit ? 1 : *a.at(i, i));
  }
}

// The inverse of a subnormal number may be infinite though the solution is not. That spoils every later row, so it
// shows in the last one that was solved. Such a system is solved again here. A Cholesky factor has no such diagonal.
template <class Scalar>
void redo_where_an_inverse_overflowed(const tuner::Solve<Scalar>& solve) {
  const int64_t last = solve.upper ? 0 : (solve.n - 1) * solve.x.row_stride;
  for (int64_t system = 0; system < solve.batch && !solve.unitriangular; ++system) {
    if (isfinite(solve.x.column(system, 0)[last])) continue;
    bool is_subnormal = false;
    for (int64_t i = 0; i < solve.n; ++i) is_subnormal |= fpclassify(*solve.a[system].at(i, i)) == FP_SUBNORMAL;
    for (int64_t j = 0; j < solve.k && is_subnormal; ++j) {
      Scalar* const x = solve.x.column(system, j);
      for (int64_t i = 0; i < solve.n; ++i)
        x[i * solve.x.row_stride] = solve.b.column(system, j)[i * solve.b.row_stride];
      solve_by_division(solve.a[system], solve.n, solve.upper, false, x, solve.x.row_stride);
    }
  }
}

}  // namespace triangular
