// `packed`: the right-hand sides in panels. A panel is read, solved and written while it is in the cache, and both of
// cholesky_solve's passes happen in between. Panels are independent, so threads can share one system.
#pragma once
#include "by_division.hpp"
#include "tuner/cpu/panel.h"
#include "tuner/cpu/triangle.h"

namespace triangular {

// With Twice, it solves with the triangle and then with its transpose.
template <class Scalar, bool Twice, int Lanes, int Vectors, int Rows, bool Packs, int Prefetch>
class Packed : public tuner::CpuFamily {
  using Panel = tuner::Panel<Scalar, Lanes, Vectors, Rows>;
  using Triangle = tuner::Triangle<Scalar, Rows, Packs>;
  using Sweep = tuner::Sweep<3, Prefetch>;
  static constexpr int kWidth = Panel::kWidth, kPasses = Twice ? 2 : 1;

 public:
  static bool supports(const int64_t* dims) {
    return dims[0] >= 1 && dims[1] >= 1 && dims[2] >= 1 && dims[1] < 1 << 24;
  }

  static int64_t workspace(const int64_t* dims, int threads) { return job(dims).workspace(threads); }

  static int run(const tuner::Call& call) {
    const tuner::Solve<Scalar> solve(call);
    tuner::ask_for_huge_pages(solve.x.data, solve.batch * solve.n * solve.k * sizeof(Scalar));
    job(call.dims).run(call, [&](tuner::Team& team) {
      team.each_problem([&](int64_t system) { solve_system(solve, system, team); });
    });
    if (!Twice) redo_where_an_inverse_overflowed(solve);
    return tuner::kOk;
  }

 private:
  static tuner::Job job(const int64_t* dims) {
    const int64_t n = dims[1], k = dims[2];
    const double flops = double(kPasses) * dims[0] * n * (n + 32) * (k + Lanes);
    return {dims[0], flops, Panel::bytes(n), kPasses * Triangle::bytes(n), tuner::ceil_div(k, kWidth)};
  }

  static void solve_system(const tuner::Solve<Scalar>& solve, int64_t system, tuner::Team& team) {
    const int64_t n = solve.n, k = solve.k, panels = tuner::ceil_div(k, kWidth);
    const tuner::Matrix<const Scalar> a = solve.a[system];
    char* const memory = team.problem_memory();
    const Triangle first(solve.upper ? a.reversed(n) : a, n, solve.unitriangular, panels, memory, team);
    const Triangle second =
        Twice ? Triangle(a.transposed().reversed(n), n, false, panels, memory + Triangle::bytes(n), team) : first;
    const Panel panel{reinterpret_cast<Scalar*>(team.own_memory())};

    Sweep sweep;
    const int64_t next = tuner::lesser(system + 1, solve.batch - 1),
                  steps = kPasses * panels * (n * (n - Rows) / (2 * Rows) + n);
    sweep.aim(0, solve.a[next].data, n * n * sizeof(Scalar), steps > 0 ? steps : 0);
    sweep.aim(1, solve.b.column(next, 0), n * k * sizeof(Scalar), steps > 0 ? steps : 0);
    sweep.aim(2, solve.x.column(next, 0), n * k * sizeof(Scalar), steps > 0 ? steps : 0);

    team.each_piece(panels, [&](int64_t piece) {
      // A ragged last panel starts early, so that its vectors are whole. It writes only its own columns.
      const int64_t own = tuner::lesser(kWidth, k - piece * kWidth),
                    columns = tuner::lesser(tuner::round_up(own, Lanes), k);
      const int64_t left = piece * kWidth + own - columns, early = columns - own;
      panel.fill(columns, [&](int64_t c) { return solve.b.column(system, left + c); }, solve.b.row_stride, 0, n);
      Panel::with_vectors(columns, [&](auto count) {
        (solve.upper ? panel.reversed(n) : panel).template trsm<count>(first, 0, 0, n, 1, sweep);
        if (Twice) panel.reversed(n).template trsm<count>(second, 0, 0, n, 1, sweep);
      });
      Panel{panel.data + early}.drain(
          own, [&](int64_t c) { return solve.x.column(system, left + early + c); }, solve.x.row_stride, 0, n);
    });
  }
};

}  // namespace triangular
