// `svd`: Householder reduction to a bidiagonal matrix, and then the QR iteration. U and V are products of reflections
// and rotations, so they are whole and orthogonal at any rank. A wide matrix is transposed, and a tall one is first
// reduced to its R. The *left* and *right* vectors are those of the tall form.
#pragma once
#include "householder.h"
#include "order.h"
#include "sweeps.h"

namespace spectral::small {

template <class Number, int N, class Team = Alone>
struct Svd {
  using Scalar = Number;

  static bool supports(const int64_t* dims) { return admits<N>(dims[1], dims[2]); }

  static int64_t elements(const int64_t* dims) {
    const int64_t k = tuner::lesser(dims[1], dims[2]), length = dims[1] + dims[2] - k;
    return (length > k ? 2 : 1) * Team::room(length, k) + (N ? 0 : Team::room(k, k + 5 + 2 * Team::kNoted));
  }

  // The first term stands for the waits in the sweeps.
  static double flops(const int64_t* dims) {
    return (200 + 10.0 * tuner::lesser(dims[1], dims[2])) * dims[1] * dims[2];
  }

  explicit Svd(const tuner::Call& call) : problem(call) {}

  template <class Group>
  TUNER_LANES void operator()(Group& group) const {
    using Real = typename Group::Real;
    const Size<N> k(problem.k), length(problem.m + problem.n - problem.k);
    const bool is_square = length == k, is_wide = !is_square && problem.m < problem.n;
    auto left = group.block(length, k), right = group.block(k, k);
    auto d = group.block(k, Size<1>()), e = group.block(k, Size<1>()), tau_of_q = group.block(k, Size<1>());
    auto&& a = input_block(group, left);
    auto&& square = corner(left, k, k);
    group.load(is_wide ? batch_like(problem.a.first.transposed(), problem.a.stride) : problem.a, a);
    const Scale<Real> scale = scale_for<Team>(a, false);
    share_elements<Team>(a, [&](int i, int j) { a(i, j) = scale(a(i, j)); });
    if constexpr (N == 0) {
      if (!is_square) {
        triangulate<Team>(a, d, tau_of_q);
        copy_triangle<Team>(a, d, square, [](Real element, int) { return element; });
      }
    }

    bidiagonalise(group, square, d, e, right);
    typename Team::template Basis<decltype(left)> lefts(group, square, problem.has_vectors),
        rights(group, right, problem.has_vectors);
    const auto sweep = [&](int end) { return sweep_bidiagonal(d, e, end, lefts, rights); };
    const Real verdict = iterate<Team>(d, e, sweep, lefts, rights);

    sort<Team>(d, [](Real value) { return -lanes::abs(value); }, problem.has_vectors, square, right);
    auto& values = e;
    Team::share(k, 0, k, [&](int i) { values(i) = scale.inverse()(lanes::abs(d(i))) + verdict; });
    group.store(problem.all_values, values);
    if (!problem.has_vectors) return;

    if constexpr (N == 0) {
      restore_lengths(square), restore_lengths(right);
      if (!is_square) {
        Team::share(k, 0, k, [&](int j) { length.each(k, length, [&](int i) { left(i, j) = Real{}; }); });
        multiply_by_q<Team>(a, tau_of_q, left);
      }
    }
    auto u = is_wide ? right : left, v = is_wide ? left : right;
    Team::share(k, 0, k, [&](int j) {
      const Real sign = sign_of_column(v, j);
      sign_column(v, j, sign);
      sign_column(u, j, lanes::select(d(j) < Real{}, -sign, sign));
    });
    group.store(all_u(0), u);
    group.store(all_v(0), v);
    if constexpr (N == 0) {
      if (problem.u_columns + problem.v_columns > 2 * k)
        each_completion<Team>(a, tau_of_q, left, [&](auto& piece, int first) {
          sign_columns<Team>(piece);
          group.store(is_wide ? all_v(first) : all_u(first), piece);
        });
    }
    group.each_matrix(problem.need_settling(k, [&](int i) { return values(i); }),
                      [&](int64_t matrix) { problem.settle(matrix); });
  }

  spectral::Svd<Scalar> problem;

 private:
  // The outputs from a column on.
  TUNER_LANES Matrices<Scalar> all_u(int column) const {
    return batch_like(problem.u(0).from(0, column), problem.m * problem.u_columns);
  }

  TUNER_LANES Matrices<Scalar> all_v(int column) const {
    return batch_like(problem.v(0).from(0, column), problem.n * problem.v_columns);
  }

  // A square matrix is reduced where its left vectors will be. A tall one must keep its Q beside them.
  template <class Group, class Any>
  TUNER_LANES static decltype(auto) input_block(Group& group, Any& left) {
    if constexpr (N == 0) return left.rows == left.columns ? Any(left) : group.block(left.rows, left.columns);
    else return left;
  }

  // A square root near 1 rounds downwards more often than upwards. If the values cluster there, as those of an
  // orthogonal matrix do, each rotation therefore lengthens its columns a little. One step of Newton's undoes that.
  template <class Any>
  TUNER_LANES static void restore_lengths(Any& a) {
    Team::share(a.columns, 0, a.columns, [&](int j) {
      RealOf<Any> squares{};
      a.rows.each([&](int i) { squares += a(i, j) * a(i, j); });
      const RealOf<Any> excess = (squares - Scalar(1)) * Scalar(0.5);
      a.rows.each([&](int i) { a(i, j) -= a(i, j) * excess; });
    });
  }

  // If vectors are wanted, `a` and `right` become the two orthogonal factors.
  template <class Group, class Any, class Column>
  TUNER_LANES void bidiagonalise(Group& group, Any& a, Column& d, Column& e, Any& right) const {
    auto tau_of_left = group.block(a.rows, Size<1>()), tau_of_right = group.block(a.rows, Size<1>());
    Transposed by_rows(a);
    a.rows.each([&](int k) {
      make_reflection<Team>(a, k, k, d, tau_of_left);
      if (k + 1 == a.rows) return Team::once([&] { e(k) = RealOf<Any>{}; });
      reflect<Team>(a, k, k, tau_of_left(k), a, k + 1);
      make_reflection<Team>(by_rows, k + 1, k, e, tau_of_right);
      reflect<Team>(by_rows, k + 1, k, tau_of_right(k), by_rows, k + 1);
    });
    if (!problem.has_vectors) return;
    form_product<Team>(by_rows, 1, tau_of_right, right);
    form_product<Team>(a, 0, tau_of_left, a);
  }
};

}  // namespace spectral::small
