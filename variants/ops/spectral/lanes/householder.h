// Householder reflections I − τ·v·vᵀ, with LAPACK's signs. Reflection k keeps v in column k of a block, from the row
// `head` on, where v is 1. The matrix must have been scaled. A number that is not finite reaches the reduced form.
#pragma once
#include "scale.h"

namespace spectral::small {

// Calls visit(first, last) for short runs of the rows from `first` on. A sum over each run starts from zero, because
// the error of one long sum grows with its length if the terms are alike.
template <class Count, class Visit>
TUNER_LANES void each_run(Count rows, int first, Visit visit) {
  constexpr int kRun = 32;
  if constexpr (Count::kFixed) visit(first, rows);
  else
    for (; first < rows; first += kRun) visit(first, tuner::lesser(first + kRun, int{rows}));
}

// Replaces column k by the v that reflects it onto its row `head`. image(k) gets what is left there, and tau(k) gets τ.
template <class Team, class Any, class Column>
TUNER_LANES void make_reflection(Any& a, int head, int k, Column& image, Column& tau) {
  using Real = RealOf<Any>;
  using Scalar = lanes::ScalarOf<Real>;
  const Real zero{}, one = lanes::filled<Real>(1), alpha = a(head, k);
  if (head + 1 == a.rows) return Team::once([&] { image(k) = alpha, tau(k) = zero, a(head, k) = one; });

  Real squares{}, magnitudes{};  // the first may underflow, so the second tells whether all are zero
  each_run(a.rows, head + 1, [&](int first, int last) {
    Real part{};
    Team::share(a.rows, first, last, [&](int i) { part += a(i, k) * a(i, k), magnitudes += lanes::abs(a(i, k)); });
    squares += part;
  });
  const auto add = [](Real x, Real y) { return x + y; };
  squares = alpha * alpha + Team::reduce(squares, add);
  const auto is_reduced = (Team::reduce(magnitudes, add) == zero) | (squares < kLeastSquare<Scalar>);
  const Real norm = lanes::copysign(lanes::sqrt(squares), alpha), pivot = alpha + norm;
  const Real factor = lanes::select(is_reduced, zero, one / pivot);
  Team::share(a.rows, head + 1, a.rows, [&](int i) { a(i, k) *= factor; });
  Team::once([&] {
    image(k) = lanes::select(is_reduced, alpha, -norm);
    tau(k) = lanes::select(is_reduced, zero, pivot / norm);
    a(head, k) = one;
  });
}

// Applies reflection k of `v` to the columns of `c` from `first` on.
template <class Team, class Vectors, class Real, class Any>
TUNER_LANES void reflect(Vectors& v, int head, int k, Real tau, Any& c, int first) {
  if (head + 1 == c.rows) return;
  const auto reflect_columns = [&](int j, auto width) {
    Real dot[width.kFixed];
    width.each([&](int w) { dot[w] = c(head, j + w); });
    each_run(c.rows, head + 1, [&](int top, int bottom) {
      Real part[width.kFixed];
      width.each([&](int w) { part[w] = v(top, k) * c(top, j + w); });
      c.rows.each(top + 1, bottom, [&](int i) { width.each([&](int w) { part[w] += v(i, k) * c(i, j + w); }); });
      width.each([&](int w) { dot[w] += part[w]; });
    });
    width.each([&](int w) { dot[w] *= tau; });
    c.rows.each(head, c.rows, [&](int i) {
      const Real element = v(i, k);
      width.each([&](int w) { c(i, j + w) -= element * dot[w]; });
    });
  };
  // Several sums at once hide the latency of each, and share the loads of v.
  if constexpr (lanes::kIsSimd && !decltype(c.columns)::kFixed)
    for (; first + 4 <= c.columns; first += 4) reflect_columns(first, Size<4>());
  Team::share(c.columns, first, c.columns, [&](int j) { reflect_columns(j, Size<1>()); });
}

// Leaves R above the diagonal of `a` and in `diagonal`, and the reflections below.
template <class Team, class Any, class Column>
TUNER_LANES void triangulate(Any& a, Column& diagonal, Column& tau) {
  diagonal.rows.each([&](int k) {
    make_reflection<Team>(a, k, k, diagonal, tau);
    reflect<Team>(a, k, k, tau(k), a, k + 1);
  });
}

// Copies the R that `triangulate` left, with zeros below it. Each element passes through finish(element, its column).
template <class Team, class Any, class Column, class Finish>
TUNER_LANES void copy_triangle(Any& a, Column& diagonal, Any& r, Finish finish) {
  Team::share(r.columns, 0, r.columns, [&](int j) {
    r.rows.each(0, tuner::lesser(j, int{r.rows}), [&](int i) { r(i, j) = finish(a(i, j), j); });
    if (j < r.rows) r(j, j) = finish(diagonal(j), j);
    r.rows.each(j + 1, r.rows, [&](int i) { r(i, j) = RealOf<Any>{}; });
  });
}

// Fills `q` with the first columns of the product of the reflections, whose heads are `offset` below the diagonal.
// It may be the block that holds them.
template <class Team, class Vectors, class Column, class Any>
TUNER_LANES void form_product(Vectors& v, int offset, Column& tau, Any& q) {
  using Real = RealOf<Any>;
  const Real zero{}, one = lanes::filled<Real>(1);
  q.columns.each([&](int step) {
    const int j = q.columns - 1 - step, k = j - offset;
    Team::share(q.rows, 0, j, [&](int i) { q(i, j) = zero; });
    if (k < 0) return Team::share(q.rows, j, q.rows, [&](int i) { q(i, j) = i == j ? one : zero; });
    const Real factor = tau(k);
    reflect<Team>(v, j, k, factor, q, j + 1);
    Team::share(q.rows, j + 1, q.rows, [&](int i) { q(i, j) = zero - factor * v(i, k); });
    Team::once([&] { q(j, j) = one - factor; });
  });
}

// Multiplies `c` by the Q that `triangulate` left.
template <class Team, class Any, class Column>
TUNER_LANES void multiply_by_q(Any& v, Column& tau, Any& c) {
  for (int k = tau.rows - 1; k >= 0; --k) reflect<Team>(v, k, k, tau(k), c, 0);
}

// Calls visit(piece, its first column) for the columns of that Q which lie past the matrix's own. They are formed in
// `spare`, a few at a time, so that a call needs no more memory for `full_matrices`.
template <class Team, class Any, class Column, class Visit>
TUNER_LANES void each_completion(Any& v, Column& tau, Any& spare, Visit visit) {
  for (int first = v.columns; first < v.rows; first += v.columns) {
    Any piece = corner(spare, v.rows, tuner::lesser(int{v.columns}, v.rows - first));
    share_elements<Team>(piece, [&](int i, int j) { piece(i, j) = lanes::filled<RealOf<Any>>(i == first + j); });
    multiply_by_q<Team>(v, tau, piece);
    visit(piece, first);
  }
}

}  // namespace spectral::small
