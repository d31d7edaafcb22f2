// `lanes` and `thread`: the four ops as an algorithm of tuner/lanes/block.h. A group's matrices are read once, and all
// that the call wants is made from them before the next group.
#pragma once
#include "elimination.h"
#include "logarithm.h"

namespace lu::on_lanes {

// N is n, or 0 for any n.
template <class Number, Op op, int N>
class Fused {
  static constexpr int kChunk = 12;               // right-hand sides at a time, which is a multiple of either edge
  static constexpr int kLargestWholeInverse = 5;  // that is unrolled over its columns too

 public:
  using Scalar = Number;

  static bool supports(const int64_t* dims) {
    return Size<N>::admits(dims[1]) && dims[1] <= kLargest && (op == Op::lu_factor || sides(dims) >= 1);
  }

  // A fixed matrix and a chunk are never in the group's memory together. Beside any other are the swaps, a column of
  // pivots or row numbers, and one number on its way out. __init__.py has the same sums.
  static int64_t elements(const int64_t* dims) {
    const int64_t n = dims[1], chunk = tuner::lesser(sides(dims), +kChunk);
    if (N) return lanes::room(n, n > chunk ? n : chunk);
    return lanes::room(n, n + chunk + Swaps<Scalar, N>::kColumns + 1) + 1;
  }

  static double flops(const int64_t* dims) {
    const double n = dims[1];
    return 2 * n * n * (sides(dims) + (op == Op::lu_solve ? 0 : n / 3));
  }

  explicit Fused(const tuner::Call& call) : problem_(op, call) {}

  template <class Group>
  TUNER_LANES void operator()(Group& group) const {
    using Real = typename Group::Real;
    const Size<N> n = problem_.n;
    auto a = group.block(n, n);
    Swaps<Real, N> swaps(group, n, op == Op::lu_solve);
    tuner::Matrices<const Scalar> given = problem_.a;
    if (op == Op::lu_solve && problem_.transposed) given.first = given.first.transposed();
    group.load(given, a);
    if constexpr (op == Op::lu_solve) {
      read_pivots(group, swaps);
      solve_with_given(group, a, swaps);
    } else {
      factor(a, swaps);
      write_info(group, a);
      if constexpr (op == Op::lu_factor) write_determinant(group, a, swaps);
      if constexpr (op == Op::solve) solve(group, a, swaps);
      if constexpr (op == Op::inv) invert(group, a, swaps);
      else if (problem_.factors) write_factors(group, a, swaps);
    }
  }

 private:
  static int64_t sides(const int64_t* dims) { return op == Op::lu_factor ? 0 : dims[op == Op::inv ? 1 : 2]; }

  template <class Group, class Real>
  TUNER_LANES void read_pivots(Group& group, Swaps<Real, N>& swaps) const {
    const tuner::Matrix<const int32_t> pivots = problem_.given_pivots;
    const Size<N> n = problem_.n;
    group.load(tuner::Matrices<const int32_t>({pivots.data, pivots.column_stride, 0}, pivots.row_stride),
               swaps.partners);
    Real info = {};
    n.each([&](int k) {
      const Real pivot = swaps.partners(k);
      const auto is_valid = (pivot >= 1) & (pivot <= lanes::filled<Real>(int{n}));
      swaps.set(k, lanes::select(is_valid, pivot - 1, lanes::filled<Real>(k)));
      info = lanes::select(is_valid, info, lanes::filled<Real>(kDoubtful));
    });
    group.store_number(problem_.info, info);
  }

  template <class Group, class Real>
  TUNER_LANES void write_info(Group& group, const Block<Real, N, N>& a) const {
    const Real doubt = lanes::filled<Real>(problem_.info_of(0, false, !lanes::kIsSimd));
    Real info = {};
    a.columns.each([&](int k) {
      Real largest = lanes::abs(a(k, k));  // with the pivot itself, so that an infinite one is not sure
      a.rows.each(0, k, [&](int i) { largest = lanes::max(largest, lanes::abs(a(i, k))); });
      const Real so_far = lanes::select(is_sure<Scalar>(lanes::abs(a(k, k)), largest), info, doubt);
      info = lanes::select(info > 0, info, lanes::select(a(k, k) == 0, lanes::filled<Real>(k + 1), so_far));
    });
    group.store_number(problem_.info, info);
  }

  template <class Group, class Real>
  TUNER_LANES void write_factors(Group& group, Block<Real, N, N>& a, const Swaps<Real, N>& swaps) const {
    finish_lower(a, swaps);
    auto pivots = group.block(a.rows, Size<1>());
    a.rows.each([&](int k) { pivots(k) = swaps.partners(k) + 1; });
    group.store(problem_.factors, a);
    group.store(problem_.pivots, pivots);
  }

  template <class Group, class Real>
  TUNER_LANES void write_determinant(Group& group, const Block<Real, N, N>& a, const Swaps<Real, N>& swaps) const {
    if (!problem_.det && !problem_.sign) return;
    const Real one = lanes::filled<Real>(1);
    Real sign = one, product = one;
    a.rows.each([&](int k) {
      const Real pivot = lanes::select(swaps.partners(k) == lanes::filled<Real>(k), a(k, k), -a(k, k));
      sign = lanes::select(pivot > 0, sign, lanes::select(pivot < 0, -sign, Real{}));
      product = lanes::select(pivot == 0, Real{}, product * pivot);  // even after an overflow
    });
    if (problem_.det) return group.store_number(problem_.det, product);
    LogOfProduct<Real> logarithm;
    a.rows.each([&](int k) { logarithm.multiply(lanes::abs(a(k, k))); });
    group.store_number(problem_.sign, sign + 0);  // the sum makes −0 into 0
    group.store_number(problem_.log_det, logarithm.finish());
  }

  // Swapping one column of row numbers tells where each column of the identity has its 1.
  template <class Group, class Real>
  TUNER_LANES void invert(Group& group, Block<Real, N, N>& a, const Swaps<Real, N>& swaps) const {
    finish_lower(a, swaps);
    auto order = group.block(a.rows, Size<1>());
    a.rows.each([&](int i) { order(i) = lanes::filled<Real>(i); });
    a.rows.each([&](int k) { swaps.apply(k, order, Size<1>(), 0); });
    const auto make = [&](auto& x, int64_t left) {
      lanes::each_element(x, [&](int i, int j) {
        x(i, j) = lanes::select(order(i) == lanes::filled<Real>(int(left) + j), lanes::filled<Real>(1), Real{});
      });
      each_piece_of(x, [&](auto& y, auto width, int j) {
        solve_with<Triangle::lower>(a, true, y, width, j);
        solve_with<Triangle::upper>(a, false, y, width, j);
      });
      group.store(from_column(problem_.x, left), x);
    };
    if constexpr (N && N <= kLargestWholeInverse) {
      auto x = group.block(a.rows, a.columns);
      make(x, 0);
    } else {
      in_chunks(group, make);
    }
  }

  template <class Group, class Real>
  TUNER_LANES void solve(Group& group, const Block<Real, N, N>& a, const Swaps<Real, N>& swaps) const {
    from_b_to_x(group, [&](auto& y, auto width, int j) {
      catch_up(a, swaps, a.rows, y, width, j);
      solve_with<Triangle::upper>(a, false, y, width, j);
    });
  }

  // For a transposed system, `a` holds the transpose of the factors.
  template <class Group, class Real>
  TUNER_LANES void solve_with_given(Group& group, const Block<Real, N, N>& a, const Swaps<Real, N>& swaps) const {
    const bool transposed = problem_.transposed;
    from_b_to_x(group, [&](auto& y, auto width, int j) {
      if (!transposed) a.rows.each([&](int k) { swaps.apply(k, y, width, j); });
      solve_with<Triangle::lower>(a, !transposed, y, width, j);
      solve_with<Triangle::upper>(a, transposed, y, width, j);
      if (transposed) a.rows.each([&](int k) { swaps.apply(a.rows - 1 - k, y, width, j); });
    });
  }

  // It takes a copy of the group, so that the chunk's memory is free again afterwards.
  template <class Group, class SolvePiece>
  TUNER_LANES void from_b_to_x(Group group, SolvePiece solve_piece) const {
    const auto make = [&](auto& x, int64_t left) {
      group.load(from_column(problem_.b, left), x);
      each_piece_of(x, solve_piece);
      group.store(from_column(problem_.x, left), x);
    };
    if constexpr (N) {
      auto x = group.block(Size<N>(), Size<1>());
      if (problem_.k == 1) return make(x, 0);
    }
    in_chunks(group, make);
  }

  // Calls visit(block, first column). No chunk crosses from one group of columns into the next.
  template <class Group, class Visit>
  TUNER_LANES void in_chunks(Group& group, Visit visit) const {
    const int64_t width = problem_.x.width;
    auto x = group.block(Size<N>(problem_.n), Size<0>(tuner::lesser(width, +kChunk)));
    TUNER_KEEP_LOOP
    for (int64_t left = 0, within = 0; left < problem_.k; left += x.columns) {
      x.columns = tuner::lesser(width - within, +kChunk);
      visit(x, left);
      within = within + x.columns == width ? 0 : within + x.columns;
    }
  }

  template <class Element>
  TUNER_LANES static tuner::Matrices<Element> from_column(const tuner::Columns<Element>& all, int64_t left) {
    return {{left ? all.column(0, left) : all.data, all.row_stride, all.column_stride}, all.batch_stride};
  }

  Problem<Scalar> problem_;
};

}  // namespace lu::on_lanes
