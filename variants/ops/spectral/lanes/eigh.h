// `eigh`: Householder reduction to a tridiagonal matrix, and then the QR iteration. All of it is done in one block.
#pragma once
#include "householder.h"
#include "order.h"
#include "sweeps.h"

namespace spectral::small {

template <class Number, int N, class Team = Alone>
struct Eigh {
  using Scalar = Number;

  static bool supports(const int64_t* dims) { return admits<N>(dims[1], dims[1]); }
  static int64_t elements(const int64_t* dims) { return Team::room(dims[1], dims[1] + (N ? 0 : 3 + Team::kNoted)); }
  // The first term stands for the waits in the sweeps.
  static double flops(const int64_t* dims) { return (100 + 5.0 * dims[1]) * dims[1] * dims[1]; }

  explicit Eigh(const tuner::Call& call) : problem(call) {}

  template <class Group>
  TUNER_LANES void operator()(Group& group) const {
    using Real = typename Group::Real;
    const Size<N> n(problem.n);
    auto a = group.block(n, n);
    auto d = group.block(n, Size<1>()), e = group.block(n, Size<1>()), tau = group.block(n, Size<1>());
    group.load(problem.a, a);
    const Scale<Real> scale = scale_for<Team>(a, true);
    Team::share(n, 0, n, [&](int j) { n.each(j, n, [&](int i) { a(j, i) = a(i, j) = scale(a(i, j)); }); });

    tridiagonalise(a, d, e, tau);
    if (problem.has_vectors) form_product<Team>(a, 1, tau, a);
    typename Team::template Basis<decltype(a)> basis(group, a, problem.has_vectors);
    const Real verdict = iterate<Team>(d, e, [&](int end) { return sweep_tridiagonal(d, e, end, basis); }, basis);

    sort<Team>(d, [](Real value) { return value; }, problem.has_vectors, a);
    Team::share(n, 0, n, [&](int i) { d(i) = scale.inverse()(d(i)) + verdict; });
    group.store(problem.all_values, d);
    if (!problem.has_vectors) return;
    sign_columns<Team>(a);
    group.store(problem.all_vectors, a);
    group.each_matrix(problem.need_settling(n, [&](int i) { return d(i); }),
                      [&](int64_t matrix) { problem.settle(matrix); });
  }

  spectral::Eigh<Scalar> problem;

 private:
  template <class Any, class Column>
  TUNER_LANES static void tridiagonalise(Any& a, Column& d, Column& e, Column& tau) {
    Transposed mirrored(a);
    a.rows.each(0, a.rows - 1, [&](int k) {
      make_reflection<Team>(a, k + 1, k, e, tau);
      reflect<Team>(a, k + 1, k, tau(k), a, k + 1);
      reflect<Team>(a, k + 1, k, tau(k), mirrored, k + 1);
    });
    Team::share(a.rows, 0, a.rows, [&](int k) { d(k) = a(k, k); });
    Team::once([&] { e(a.rows - 1) = RealOf<Any>{}; });
  }
};

}  // namespace spectral::small
