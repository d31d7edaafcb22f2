// `qr`: Householder reflections, and then Q in their place. Q does not depend on the columns' scales, so each column
// gets its own.
#pragma once
#include "householder.h"

namespace spectral::small {

template <class Number, int N, class Team = Alone>
struct Qr {
  using Scalar = Number;

  static bool supports(const int64_t* dims) { return admits<N>(dims[1], dims[2]); }

  static int64_t elements(const int64_t* dims) {
    const int64_t m = dims[1], n = dims[2];
    return N ? Team::room(N, N) : 2 * Team::room(m, n) + Team::room(n, 1) + 2 * Team::room(tuner::lesser(m, n), 1);
  }

  static double flops(const int64_t* dims) { return 3.0 * dims[1] * dims[2] * tuner::lesser(dims[1], dims[2]); }

  explicit Qr(const tuner::Call& call) : problem(call) {}

  template <class Group>
  TUNER_LANES void operator()(Group& group) const {
    using Real = typename Group::Real;
    const Size<N> m(problem.m), n(problem.n), k(problem.k);
    auto a = group.block(m, n), spare = group.block(m, n);
    auto roots = group.block(n, Size<1>()), diagonal = group.block(k, Size<1>()), tau = group.block(k, Size<1>());
    group.load(problem.a, a);
    Team::share(n, 0, n, [&](int j) {
      const auto scale = Scale<Real>::for_largest(largest_in(a, 0, j));
      m.each([&](int i) { a(i, j) = scale(a(i, j)); });
      roots(j) = scale.inverse().root;
    });

    triangulate<Team>(a, diagonal, tau);
    auto&& r = corner(spare, problem.inner, n);
    copy_triangle<Team>(a, diagonal, r, [&](Real element, int j) { return Scale<Real>{roots(j)}(element); });
    group.store(problem.all_r, r);
    if (!problem.has_q) return;

    const auto all_q = [&](int column) { return batch_like(problem.q(0).from(0, column), m * problem.inner); };
    if constexpr (N == 0) {
      if (problem.inner > k)
        each_completion<Team>(a, tau, spare, [&](auto& piece, int first) { group.store(all_q(first), piece); });
    }
    auto&& q = corner(a, m, k);
    form_product<Team>(q, 0, tau, q);
    group.store(all_q(0), q);
  }

  spectral::Qr<Scalar> problem;
};

}  // namespace spectral::small
