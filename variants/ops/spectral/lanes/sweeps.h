// The shifted QR iteration, on a symmetric tridiagonal or an upper bidiagonal matrix with diagonal d and off-diagonal
// e.
//
// In a sweep, each lane works on its own last unreduced block with its own shift. Outside that block, it keeps its d
// and e and gets the identity as its rotation. A lane therefore takes the same steps beside any neighbours. Only the
// sign of a zero in its vectors can depend on them, so nothing here reads such a sign.
#pragma once
#include "scale.h"

namespace spectral::small {

// Each lane's last unreduced block. Making it sets the negligible elements of e to zero, and NaN too.
template <class Real>
struct Unreduced {
  using Scalar = lanes::ScalarOf<Real>;

  // All of e is zero from `end` on.
  template <class Column>
  TUNER_LANES Unreduced(Column& d, Column& e, int end) : first(lanes::filled<Real>(end)) {
    Real previous{};
    d.rows.each(0, tuner::lesser(end, d.rows - 1), [&](int i) {
      const Real neighbours = lanes::abs(d(i)) + lanes::abs(d(i + 1)), size = lanes::abs(e(i));
      const auto couples = size > kEpsilon<Scalar> * neighbours + kLeastCoupling<Scalar>;
      const auto starts = couples & (previous == Real{});
      previous = e(i) = lanes::select(couples, e(i), Real{});
      if (lanes::any(couples)) span.last = i + 1;

      first = lanes::select(starts, lanes::filled<Real>(i), first);
      first_d = lanes::select(starts, d(i), first_d);
      first_e = lanes::select(starts, e(i), first_e);
      last = lanes::select(couples, lanes::filled<Real>(i + 1), last);
      before_d = lanes::select(couples, d(i), before_d);
      last_e = lanes::select(couples, e(i), last_e);
      last_d = lanes::select(couples, d(i + 1), last_d);
      least = lanes::select(starts, lanes::abs(d(i)), least);
      least = lanes::select(couples, lanes::min(least, lanes::abs(d(i + 1))), least);
      most = lanes::select(starts, Real{}, most);
      most = lanes::select(couples, lanes::max(most, neighbours + size), most);
    });
    while (span.first < span.last && !lanes::any(holds(span.first))) ++span.first;
  }

  TUNER_LANES lanes::Mask<Real> holds(int i) const { return (first <= Scalar(i)) & (last > Scalar(i)); }

  Span span{0, 0};                      // covers the blocks of all lanes, and is empty if all have converged
  Real first, last{};                   // the block has d(first) to d(last)
  Real first_d{}, first_e{};            // its first row
  Real before_d{}, last_e{}, last_d{};  // its last 2 × 2 corner
  Real least{}, most{};                 // the least magnitude on its diagonal, and about its norm
};

template <class Real>
TUNER_LANES Rotation<Real> rotation(Real f, Real g, lanes::Mask<Real> is_active) {
  const Real squares = f * f + g * g, r = lanes::sqrt(squares);
  const auto turns = is_active & (squares > kLeastSquare<lanes::ScalarOf<Real>>);
  return {lanes::select(turns, f / r, lanes::filled<Real>(1)), lanes::select(turns, g / r, Real{}), r};
}

// Wilkinson's shift for the corner [x + 2·half_gap, b; b, x] is x less this. Callers subtract x first and add this
// afterwards, because the rounded shift could not tell apart the values of a tight cluster.
template <class Real>
TUNER_LANES Real shift_correction(Real half_gap, Real b) {
  const Real root = lanes::sqrt(half_gap * half_gap + b * b);
  return b * b / (half_gap + lanes::select(half_gap < Real{}, -root, root));
}

// The rotations come from the pivots p of the shifted matrix, whose recurrence is shorter than that of a bulge.
template <class Column, class Basis>
TUNER_LANES Span sweep_tridiagonal(Column& d, Column& e, int end, Basis& basis) {
  using Real = RealOf<Column>;
  using Scalar = lanes::ScalarOf<Real>;
  const Unreduced<Real> block(d, e, end);
  if (block.span.last == 0) return block.span;
  const Real correction = shift_correction((block.before_d - block.last_d) * Scalar(0.5), block.last_e);
  const auto shifted = [&](Real x) { return x - block.last_d + correction; };
  const auto is_longer = block.last - block.first > Scalar(1);  // the shift of a 2 × 2 block is exact
  Real p = shifted(block.first_d), c = lanes::filled<Real>(1), s{};
  d.rows.each(block.span.first, tuner::lesser(block.span.last, d.rows - 1), [&](int i) {
    const auto is_active = block.holds(i);
    const Real b = e(i), next = shifted(d(i + 1));
    const Rotation<Real> by = rotation(p, b, is_active);
    const Real moved = by.s * by.s * (next + c * p);
    // This is by.c · next − by.s · c · b, in a form whose division need not wait for the square root.
    p = lanes::select(is_active, (p * next - b * b * c) * (Scalar(1) / (p * p + b * b)) * by.r, p);
    if (i > 0) e(i - 1) = lanes::select(is_active, s * by.r, e(i - 1));
    e(i) = lanes::select(is_active, lanes::select(is_longer, by.s * p, Real{}), b);
    d(i) = lanes::select(is_active, d(i) + moved, d(i));
    d(i + 1) = lanes::select(is_active, d(i + 1) - moved, d(i + 1));
    c = by.c, s = by.s;
    basis.turn(i, by);
  });
  return block.span;
}

// Golub and Kahan's sweep. A shift cannot pass a tiny element of d, so a block that has one takes Demmel and Kahan's
// sweep with no shift, which moves that element to the end.
template <class Column, class Left, class Right>
TUNER_LANES Span sweep_bidiagonal(Column& d, Column& e, int end, Left& left, Right& right) {
  using Real = RealOf<Column>;
  using Scalar = lanes::ScalarOf<Real>;
  constexpr Scalar kTiny = sizeof(Scalar) == 4 ? 0x1p-14 : 0x1p-30;  // of the block's norm
  const Unreduced<Real> block(d, e, end);
  if (block.span.last == 0) return block.span;
  const auto is_shifted = block.least > kTiny * block.most;
  // The shift is that of B·Bᵀ. Its terms are squares, which `unit` keeps in range.
  const Real one = lanes::filled<Real>(1), unit = one / block.most, h = block.last_d;
  const auto less_h = [&](Real x) { return (x - h) * (x + h); };
  const Real half_gap = (less_h(block.before_d) + block.last_e * block.last_e) * Scalar(0.5);
  const Real correction = shift_correction(half_gap * unit, block.last_e * h * unit);
  Real f = lanes::select(is_shifted, less_h(block.first_d) * unit + correction, block.first_d);
  Real g = lanes::select(is_shifted, block.first_d * block.first_e * unit, block.first_e);
  Real weight{};  // the factor that f and g lack
  Rotation<Real> above{one, Real{}, Real{}};
  d.rows.each(block.span.first, tuner::lesser(block.span.last, d.rows - 1), [&](int i) {
    const auto is_active = block.holds(i);
    const Rotation<Real> by_columns = rotation(f, g, is_active);
    Real diagonal = d(i), beside = above.c * e(i);
    by_columns.turn(diagonal, beside);
    Real next = by_columns.c * d(i + 1);
    above = rotation(diagonal, by_columns.s * d(i + 1), is_active);
    const Real unturned = next;
    beside = lanes::select(is_shifted, beside, Real{});
    above.turn(beside, next);

    if (i > 0) e(i - 1) = lanes::select(is_active, weight * by_columns.r, e(i - 1));
    e(i) = lanes::select(is_active, beside, e(i));
    d(i) = lanes::select(is_active, above.r, d(i));
    d(i + 1) = lanes::select(is_active, next, d(i + 1));
    f = lanes::select(is_active, lanes::select(is_shifted, beside, unturned), f);
    g = lanes::select(is_active, lanes::select(is_shifted, above.s * e(i + 1), e(i + 1)), g);
    weight = lanes::select(is_active & is_shifted, one, above.s);
    right.turn(i, by_columns), left.turn(i, above);
  });
  return block.span;
}

// Repeats sweep(end) until all of e is zero. Returns 0, or NaN where a matrix is not finite or has not converged.
template <class Team, class Column, class Sweep, class... Bases>
TUNER_LANES RealOf<Column> iterate(Column& d, Column& e, Sweep sweep, Bases&... bases) {
  using Real = RealOf<Column>;
  constexpr int kMostSweeps = 30;  // for each value, as in LAPACK. Two are usual.
  Real verdict{};
  d.rows.each([&](int i) { verdict += (d(i) + e(i)) * Real{}; });
  Span span{0, d.rows - 1};
  for (int left = kMostSweeps * d.rows; Team::any_team(span.last > 0) && left > 0; --left) {
    span = Team::agree([&] { return sweep(span.last); });
    (bases.end_sweep(span), ...);
  }
  (bases.finish(), ...);
  const Real nan = lanes::filled<Real>(kNan<lanes::ScalarOf<Real>>);
  if (span.last > 0) d.rows.each([&](int i) { verdict = lanes::select(e(i) == Real{}, verdict, nan); });
  return verdict;
}

}  // namespace spectral::small
