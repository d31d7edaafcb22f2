// `packed`: the right-hand sides in panels. A panel is read, solved and written while it is in the cache, and all
// passes happen in between. Panels are independent, so threads can share one system.
#pragma once
#include "systems.hpp"
#include "tuner/cpu/panel.h"
#include "tuner/cpu/triangle.h"

namespace triangular {

// The passes of one system, for panels of its right-hand sides.
template <class Systems, int Lanes, int Vectors, int Rows, bool Packs, int Prefetch>
class Trsm {
  using Scalar = typename Systems::Scalar;
  using Triangle = tuner::Triangle<Scalar, Rows, Packs>;
  static constexpr int kPasses = Systems::kPasses;

 public:
  using Panel = tuner::Panel<Scalar, Lanes, Vectors, Rows>;
  static constexpr int kWidth = Panel::kWidth;

  static int64_t bytes(int64_t n) { return kPasses * Triangle::bytes(n); }
  static int64_t own_bytes(int64_t n) { return Panel::bytes(n + 1); }  // a drain that starts late reads on

  // Every thread of the team makes one. They share `memory`.
  Trsm(const Systems& all, int64_t system, char* memory, tuner::Team& team)
      : panels(tuner::ceil_div(all.k, kWidth)),
        panel{reinterpret_cast<Scalar*>(team.own_memory())},
        all_(all),
        system_(system),
        first_(triangle(0, memory, team)),
        second_(kPasses > 1 ? triangle(1, memory + Triangle::bytes(all.n), team) : first_) {}

  // Has the arithmetic prefetch so many elements.
  void prefetch(int stream, const Scalar* from, int64_t elements) {
    const int64_t n = all_.n, steps = kPasses * panels * (n * (n - Rows) / (2 * Rows) + n);
    sweep_.aim(stream, from, elements * sizeof(Scalar), steps > 0 ? steps : 0);
  }

  // Solves the first columns of `panel`, with no swaps. They start with so many `zeros`, in the first pass's order.
  void substitute(int64_t columns, int64_t zeros = 0) {
    Panel::with_vectors(columns, [&](auto count) {
      for (int number = 0; number < kPasses; ++number) {
        const int64_t since = number == 0 ? zeros / Rows * Rows : 0;
        (all_.pass(system_, number).upper ? panel.reversed(all_.n) : panel)
            .template trsm<count>(number == 0 ? first_ : second_, since, since, all_.n, 1, sweep_);
      }
    });
  }

  // From B to X, for one panel.
  void solve(int64_t piece) {
    // A ragged last panel starts early, so that its vectors are whole. It writes only its own columns.
    const int64_t own = tuner::lesser(kWidth, all_.k - piece * kWidth),
                  columns = tuner::lesser(tuner::round_up(own, Lanes), all_.k);
    const int64_t left = piece * kWidth + own - columns, early = columns - own;
    const auto swap = [&](int64_t i, int64_t j) { panel.swap_rows(i, j); };
    panel.fill(columns, [&](int64_t c) { return all_.b.column(system_, left + c); }, all_.b.row_stride, 0, all_.n);
    all_.swaps_before(system_, swap);
    substitute(columns);
    all_.swaps_after(system_, swap);
    Panel{panel.data + early}.drain(
        own, [&](int64_t c) { return all_.x.column(system_, left + early + c); }, all_.x.row_stride, 0, all_.n);
  }

  const int64_t panels;
  const Panel panel;

 private:
  Triangle triangle(int number, char* memory, tuner::Team& team) const {
    const Pass<Scalar> pass = all_.pass(system_, number);
    return Triangle(pass.as_lower(all_.n), all_.n, pass.is_unit, panels, memory, team);
  }

  const Systems& all_;
  const int64_t system_;
  const Triangle first_, second_;
  tuner::Sweep<3, Prefetch> sweep_;
};

template <class Systems, int Lanes, int Vectors, int Rows, bool Packs, int Prefetch>
class Packed : public tuner::CpuFamily {
  using Passes = Trsm<Systems, Lanes, Vectors, Rows, Packs, Prefetch>;

 public:
  static bool supports(const int64_t* dims) {
    return dims[0] >= 1 && dims[1] >= 1 && dims[2] >= 1 && dims[1] < 1 << 24;
  }

  static int64_t workspace(const int64_t* dims, int threads) { return job(dims).workspace(threads); }

  static int run(const tuner::Call& call) {
    const Systems all(call);
    tuner::ask_for_huge_pages(all.x.data, all.batch * all.n * all.k * sizeof *all.x.data);
    job(call.dims).run(call, [&](tuner::Team& team) {
      team.each_problem([&](int64_t system) {
        Passes passes(all, system, team.problem_memory(), team);
        const int64_t next = tuner::lesser(system + 1, all.batch - 1);
        passes.prefetch(0, all.a[next].data, all.n * all.n);
        passes.prefetch(1, all.b.column(next, 0), all.n * all.k);
        passes.prefetch(2, all.x.column(next, 0), all.n * all.k);
        team.each_piece(passes.panels, [&](int64_t piece) { passes.solve(piece); });
      });
    });
    redo_where_an_inverse_overflowed(all);
    return tuner::kOk;
  }

 private:
  static tuner::Job job(const int64_t* dims) {
    const int64_t n = dims[1], k = dims[2];
    const double flops = double(Systems::kPasses) * dims[0] * n * (n + 32) * (k + Lanes);
    return {dims[0], flops, Passes::own_bytes(n), Passes::bytes(n), tuner::ceil_div(k, Passes::kWidth)};
  }
};

}  // namespace triangular
