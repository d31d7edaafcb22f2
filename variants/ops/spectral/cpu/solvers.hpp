// The three ops for one matrix at a time. The families differ only in their `Factors`, which takes a matrix's QR:
//
//   factor(a, for_q, team)        leaves R in r()
//   store_q(q, columns, x, team)  stores so many columns of Q. Those of the reduced Q are multiplied by x, if given.
//
// All who share the matrix call these. It has pieces() for them to share, and each of them needs own_bytes().
#pragma once
#include "iteration.hpp"
#include "reduction.hpp"
#include "results.hpp"
#include "tuner/cpu/threads.h"

namespace spectral::cpu {

template <class Scalar>
void ask_for_huge_pages(const Eigh<Scalar>& all) {
  tuner::ask_for_huge_pages(all.all_vectors, all.has_vectors * all.batch * all.n * all.n * sizeof(Scalar));
}

template <class Scalar>
void ask_for_huge_pages(const Svd<Scalar>& all) {
  tuner::ask_for_huge_pages(all.all_u, all.has_vectors * all.batch * all.m * all.u_columns * sizeof(Scalar));
  tuner::ask_for_huge_pages(all.all_v, all.has_vectors * all.batch * all.n * all.v_columns * sizeof(Scalar));
}

template <class Scalar>
void ask_for_huge_pages(const Qr<Scalar>& all) {
  tuner::ask_for_huge_pages(all.all_q, all.has_q * all.batch * all.m * all.inner * sizeof(Scalar));
  tuner::ask_for_huge_pages(all.all_r, all.batch * all.inner * all.n * sizeof(Scalar));
}

// A solver's constructor lays out the memory of one matrix, and its `solve` is called by all who share that matrix.
template <class Solver>
struct OneAtATime : tuner::CpuFamily {
  static bool supports(const int64_t* dims) { return Solver::supports(dims); }
  static int64_t workspace(const int64_t* dims, int threads) { return job_for(dims).workspace(threads); }

  static int run(const tuner::Call& call) {
    const typename Solver::Problem problem(call);
    ask_for_huge_pages(problem);
    job_for(call.dims).run(call, [&](tuner::Team& team) {
      team.each_problem([&](int64_t matrix) {
        Arena arena{reinterpret_cast<uintptr_t>(team.problem_memory())};
        Solver(arena, call.dims).solve(problem, matrix, team);
      });
    });
    return tuner::kOk;
  }

 private:
  static tuner::Job job_for(const int64_t* dims) {
    Arena arena;
    tuner::Job job = Solver(arena, dims).job_of_one();
    job.problems = dims[0], job.flops *= dims[0], job.problem_bytes = arena.next;
    return job;
  }
};

// As flops, the time of the steps that wait for each other in a matrix of this order.
constexpr double waiting(int64_t n) { return 5000. * n; }

// Where the longer side is at least twice the shorter, QR is most of the work, and that gains at any size.
inline bool fits(int64_t m, int64_t n) { return lesser(m, n) <= (m >= 2 * n || n >= 2 * m ? 2 * kLargest : kLargest); }

// The columns of a complete Q that follow the first k are made in slabs of this width.
constexpr int kSlab = 48;
inline int64_t widest_slab(int64_t k) { return k > kSlab ? k : kSlab; }

// Calls visit(first column, width, x or nothing, whether Q is to multiply a triangle).
template <class Scalar, class Visit>
void in_slabs(int64_t k, int64_t columns, Matrix<Scalar> x, Visit visit) {
  for (int64_t first = 0, width = k; first < columns; first += width, width = lesser(kSlab, columns - first))
    visit(first, width, first ? Matrix<Scalar>{} : x, first == 0 && !x.data);
}

template <class Scalar, int Lanes>
class EighSolver {
 public:
  using Problem = Eigh<Scalar>;
  static bool supports(const int64_t* dims) { return dims[1] <= kLargest; }

  EighSolver(Arena& arena, const int64_t* dims)
      : n_(dims[1]),
        reduction_(arena, n_),
        basis_(arena, n_),
        iteration_(arena, n_),
        rotations_(arena, basis_.vectors),
        order_(arena, n_),
        signs_(arena, n_) {}

  tuner::Job job_of_one() const { return {1, 9. * n_ * n_ * n_ + 4 * waiting(n_), 0}; }

  void solve(const Problem& problem, int64_t matrix, tuner::Team&) {
    const Scalar scale = reduction_.tridiagonalise(problem.a[matrix], basis_, iteration_.d(), iteration_.e());
    if (problem.has_vectors) reduction_.accumulate(basis_);
    Scalar* const values = problem.values(matrix);
    if (!iteration_.diagonalise_symmetric(problem.has_vectors ? &rotations_ : nullptr)) return problem.give_up(matrix);
    order_.sort(iteration_.d(), [](double x, double y) { return x < y; });
    for (int i = 0; i < n_; ++i) values[i] = iteration_.d()[order_[i]] / scale;
    if (!__builtin_isfinite(values[n_ - 1])) return problem.give_up(matrix);
    if (!problem.has_vectors) return;
    rotations_.apply();
    order_.gather(basis_.vectors, problem.vectors(matrix));
    signs_.follow_rule(problem.vectors(matrix), n_, n_);
    if (problem.need_settling(n_, [&](int i) { return values[i]; })) problem.settle(matrix);
  }

 private:
  int n_;
  Reduction<Scalar, Lanes> reduction_;
  Basis<Scalar, Lanes> basis_;
  Iteration<Scalar, Lanes> iteration_;
  Rotations<Scalar, Lanes> rotations_;
  Order order_;
  Signs<Scalar, Lanes> signs_;
};

// It decomposes A or its transpose, whichever is tall. Unless that is square, QR makes it so first.
template <class Scalar, int Lanes, class Factors>
class SvdSolver {
 public:
  using Problem = Svd<Scalar>;
  static bool supports(const int64_t* dims) {
    return fits(dims[1], dims[2]) && Factors::supports(greater(dims[1], dims[2]), lesser(dims[1], dims[2]));
  }

  SvdSolver(Arena& arena, const int64_t* dims)
      : k_(lesser(dims[1], dims[2])),
        height_(dims[1] + dims[2] - k_),
        qr_(arena, height_, k_),
        reduction_(arena, k_),
        left_(arena, k_),
        right_(arena, k_),
        iteration_(arena, k_),
        left_rotations_(arena, left_.vectors),
        right_rotations_(arena, right_.vectors),
        order_(arena, k_),
        signs_(arena, height_),
        has_failed_(arena.take<bool>(1)) {}

  tuner::Job job_of_one() const {
    return {1, (6. * height_ + 15. * k_) * k_ * (k_ + Lanes) + 8 * waiting(k_), qr_.own_bytes(), 0, qr_.pieces()};
  }

  void solve(const Problem& problem, int64_t matrix, tuner::Team& team) {
    const bool is_wide = problem.m < problem.n, is_square = height_ == k_;
    Matrix<const Scalar> a = is_wide ? problem.a[matrix].transposed() : problem.a[matrix];
    if (!is_square) qr_.factor(a, problem.has_vectors, team), a = read_only(qr_.r());
    team.each_piece(1, [&](int64_t) { *has_failed_ = !decompose(a, problem.values(matrix), problem.has_vectors); });
    if (*has_failed_) return team.each_piece(1, [&](int64_t) { problem.give_up(matrix); });
    if (!problem.has_vectors) return;

    const Matrix<Scalar> u = problem.u(matrix), v = problem.v(matrix), sorted = reduction_.spare().from().transposed();
    team.each_piece(1, [&](int64_t) {
      order_.gather(right_.vectors, sorted);
      copy<Lanes>(sorted, is_wide ? u : v, k_, k_);
      order_.gather(left_.vectors, is_square ? u : sorted);
      if (!is_wide) signs_.follow_rule(v, k_, k_), signs_.repeat(is_square ? u : sorted, k_, k_);
    });
    if (!is_square) qr_.store_q(is_wide ? v : u, is_wide ? problem.v_columns : problem.u_columns, sorted, team);
    team.each_piece(1, [&](int64_t) {
      if (is_wide) signs_.follow_rule(v, height_, problem.v_columns), signs_.repeat(u, k_, k_);
      if (problem.u_columns > k_) signs_.follow_rule(u.from(0, k_), height_, height_ - k_);
      if (problem.need_settling(k_, [&](int i) { return problem.values(matrix)[i]; })) problem.settle(matrix);
    });
  }

 private:
  bool decompose(Matrix<const Scalar> square, Scalar* values, bool has_vectors) {
    double* const d = iteration_.d();
    const Scalar scale = reduction_.bidiagonalise(square, left_, right_, d, iteration_.e());
    if (has_vectors) reduction_.accumulate(left_), reduction_.accumulate(right_);
    if (!iteration_.diagonalise_bidiagonal(has_vectors ? &left_rotations_ : nullptr, &right_rotations_)) return false;
    order_.sort(d, [](double x, double y) { return __builtin_fabs(x) > __builtin_fabs(y); });
    for (int i = 0; i < k_; ++i) values[i] = __builtin_fabs(d[order_[i]]) / scale;
    if (!has_vectors) return true;
    left_rotations_.apply(), right_rotations_.apply();
    for (int i = 0; i < k_; ++i)
      if (d[i] < 0) multiply_by<Lanes>(Scalar(-1), left_.vectors[i], k_);
    return true;
  }

  int64_t k_, height_;
  Factors qr_;
  Reduction<Scalar, Lanes> reduction_;
  Basis<Scalar, Lanes> left_, right_;
  Iteration<Scalar, Lanes> iteration_;
  Rotations<Scalar, Lanes> left_rotations_, right_rotations_;
  Order order_;
  Signs<Scalar, Lanes> signs_;
  bool* has_failed_;  // in the memory that the team shares
};

template <class Scalar, int Lanes, class Factors>
class QrSolver {
 public:
  using Problem = Qr<Scalar>;
  static bool supports(const int64_t* dims) { return fits(dims[1], dims[2]) && Factors::supports(dims[1], dims[2]); }

  QrSolver(Arena& arena, const int64_t* dims) : m_(dims[1]), n_(dims[2]), k_(lesser(m_, n_)), qr_(arena, m_, n_) {}

  tuner::Job job_of_one() const {
    return {1, 4. * m_ * (n_ + Lanes) * k_ + waiting(k_), qr_.own_bytes(), 0, qr_.pieces()};
  }

  void solve(const Problem& problem, int64_t matrix, tuner::Team& team) const {
    qr_.factor(problem.a[matrix], problem.has_q, team);
    if (problem.has_q) qr_.store_q(problem.q(matrix), problem.inner, {}, team);
    team.each_piece(1, [&](int64_t) {
      if (problem.inner > k_) memset(problem.r(matrix).data, 0, problem.inner * n_ * sizeof(Scalar));
      copy<Lanes>(qr_.r(), problem.r(matrix), k_, n_);
    });
  }

 private:
  int64_t m_, n_, k_;
  Factors qr_;
};

}  // namespace spectral::cpu
