// Factoring and substitution on a group's blocks.
//
// A matrix of fixed size is one piece, in registers. Any other goes in pieces of a few columns. Each piece takes all
// the earlier steps while it is in the L1 cache, a few steps to a pass.
#pragma once
#include "lu/problem.h"
#include "swaps.h"

namespace lu::on_lanes {

// A square of this edge stays in registers during a pass, beside a row of the piece.
constexpr int kEdge = lanes::kRegisters >= 32 ? 4 : 3;

// Calls visit(size, start) for pieces that cover [0, end). The ragged part comes last, where it has the least work.
template <int N, class Visit>
TUNER_LANES void in_pieces(Size<N>, int end, Visit visit) {
  if constexpr (N) {
    visit(Size<N>(), 0);
  } else {
    int start = 0;
    TUNER_KEEP_LOOP
    for (; start + kEdge <= end; start += kEdge) visit(Size<kEdge>(), start);
    TUNER_KEEP_LOOP
    for (; start < end; ++start) visit(Size<1>(), start);
  }
}

enum class Triangle { lower, upper };

// Takes `depth` steps of a substitution, from step `first`, in `width` columns of x, from column j. The steps of an
// upper triangle count from its last row.
template <Triangle triangle, int Depth, int Width, class Square, class Sides>
TUNER_LANES void substitute(const Square& a, bool is_unit, Size<Depth> depth, int first, Sides& x, Size<Width> width,
                            int j) {
  using Real = std::decay_t<decltype(x(0, 0))>;
  const int n = a.rows;
  const auto row = [&](int step) { return triangle == Triangle::lower ? step : n - 1 - step; };
  Real solved[Depth][Width] = {};
  const auto reduce = [&](int i, int steps, Real(&own)[Width]) {
    width.each([&](int c) { own[c] = x(i, j + c); });
    depth.each(0, steps, [&](int d) {
      const Real factor = lanes::in_register(a(i, row(first + d)));
      width.each([&](int c) { own[c] = lanes::fma(-factor, solved[d][c], own[c]); });
    });
  };
  depth.each([&](int d) {
    const int i = row(first + d);
    reduce(i, d, solved[d]);
    // An inverse would overflow for a subnormal pivot, which given factors may have.
    if (!is_unit) width.each([&](int c) { solved[d][c] /= a(i, i); });
    width.each([&](int c) { x(i, j + c) = solved[d][c]; });
  });
  const int rest = triangle == Triangle::lower ? first + Depth : 0;
  a.rows.each(rest, rest + n - first - Depth, [&](int i) {
    Real own[Width];
    reduce(i, Depth, own);
    width.each([&](int c) { x(i, j + c) = own[c]; });
  });
}

// The first of the largest elements that it has been shown.
template <class Real>
struct Candidate {
  TUNER_LANES void consider(Real value, Real its_row) {
    const Real its_size = lanes::abs(value);
    row = lanes::select(its_size > size, its_row, row), size = lanes::max(its_size, size);
  }

  Real row, size = lanes::filled<Real>(-1);
};

// Factors `width` columns from column j, which have taken all the earlier steps.
template <int Width, int N, class Real>
TUNER_LANES void factor_piece(Block<Real, N, N>& a, Swaps<Real, N>& swaps, Size<Width> width, int j) {
  const int n = a.rows;
  Candidate<Real> best{lanes::filled<Real>(j)};
  a.rows.each(j, n, [&](int i) { best.consider(a(i, j), lanes::filled<Real>(i)); });
  width.each([&](int step) {
    const int k = j + step;
    swaps.set(k, best.row);
    swaps.apply(k, a, width, j);
    Real top[Width];
    width.each(step, Width, [&](int c) { top[c] = a(k, j + c); });
    const Real pivot = lanes::select(top[step] == 0, lanes::filled<Real>(1), top[step]), inverse = 1 / pivot;
    best = {lanes::filled<Real>(k + 1)};
    a.rows.each(k + 1, n, [&](int i) {
      // On the CPU, torch redoes a matrix whose pivot is so small that its inverse overflows. On a GPU it may not.
      const Real factor = a(i, k) = lanes::kIsSimd ? a(i, k) * inverse : a(i, k) / pivot;
      width.each(step + 1, Width, [&](int c) {
        const Real value = a(i, j + c) = lanes::fma(-factor, top[c], a(i, j + c));
        if (c == step + 1) best.consider(value, lanes::filled<Real>(i));
      });
    });
  });
}

// Takes the steps before `end` in `width` columns of x, from column j, with L as `factor` leaves it.
template <int Width, int N, class Real, class Sides>
TUNER_LANES void catch_up(const Block<Real, N, N>& a, const Swaps<Real, N>& swaps, int end, Sides& x, Size<Width> width,
                          int j) {
  in_pieces(a.rows, end, [&](auto depth, int first) {
    a.rows.each(first, first + depth, [&](int k) { swaps.apply(k, x, width, j); });
    substitute<Triangle::lower>(a, true, depth, first, x, width, j);
  });
}

// Each piece of L is left with its rows in the order of its own last step.
template <int N, class Real>
TUNER_LANES void factor(Block<Real, N, N>& a, Swaps<Real, N>& swaps) {
  in_pieces(a.rows, a.rows, [&](auto width, int j) {
    if constexpr (!N) catch_up(a, swaps, j, a, width, j);
    factor_piece(a, swaps, width, j);
  });
}

// Gives each piece of L the later swaps, as LAPACK's L has them.
template <int N, class Real>
TUNER_LANES void finish_lower(Block<Real, N, N>& a, const Swaps<Real, N>& swaps) {
  in_pieces(a.rows, a.rows,
            [&](auto width, int j) { a.rows.each(j + width, a.rows, [&](int k) { swaps.apply(k, a, width, j); }); });
}

// Solves with one triangle in `width` columns of x, from column j.
template <Triangle triangle, int Width, class Square, class Sides>
TUNER_LANES void solve_with(const Square& a, bool is_unit, Sides& x, Size<Width> width, int j) {
  in_pieces(a.rows, a.rows,
            [&](auto depth, int first) { substitute<triangle>(a, is_unit, depth, first, x, width, j); });
}

// Calls visit(block, width, first column) for pieces of x. With a fixed n, each column goes to registers in turn.
template <int N, int K, class Real, class Visit>
TUNER_LANES void each_piece_of(Block<Real, N, K>& x, Visit visit) {
  if constexpr (N) {
    x.columns.each([&](int j) {
      Block<Real, N, 1> column;
      x.rows.each([&](int i) { column(i) = x(i, j); });
      visit(column, Size<1>(), 0);
      x.rows.each([&](int i) { x(i, j) = column(i); });
    });
  } else {
    in_pieces(x.rows, x.columns, [&](auto width, int j) { visit(x, width, j); });
  }
}

}  // namespace lu::on_lanes
