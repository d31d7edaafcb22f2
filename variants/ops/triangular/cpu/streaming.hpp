// `streaming`: for one right-hand side, or a few, which are solved one by one at the pace of memory.
#pragma once
#include "trsv.hpp"
#include "tuner/cpu/threads.h"

namespace triangular {

// A *turn* solves Together right-hand sides, which belong to one system or to neighbouring ones.
template <class Systems, int Lanes, int Together, int Prefetch>
class Streaming : public tuner::CpuFamily {
  using Scalar = typename Systems::Scalar;

 public:
  static bool supports(const int64_t* dims) { return dims[0] >= 1 && dims[1] >= 1 && dims[2] >= 1; }

  static int64_t workspace(const int64_t* dims, int threads) { return job(dims).workspace(threads); }

  static int run(const tuner::Call& call) {
    const Systems all(call);
    const int64_t matrix_bytes = all.a.stride * sizeof(Scalar);
    const int64_t ahead = all.batch > 1 && matrix_bytes > 0
                              ? (tuner::ceil_div(Together, all.k) + kLeastAhead / matrix_bytes) * matrix_bytes
                              : 0;
    job(call.dims).run(call, [&](tuner::Team& team) {
      Scalar* const copies = reinterpret_cast<Scalar*>(team.own_memory());
      team.each_problem([&](int64_t turn) { take_turn(all, turn, copies, ahead); });
    });
    redo_where_an_inverse_overflowed(all);
    return tuner::kOk;
  }

  // Only a solution that is not contiguous needs the `copies`.
  static void take_turn(const Systems& all, int64_t turn, Scalar* copies, int64_t ahead) {
    const int64_t n = all.n, k = all.k, step = all.x.row_stride, first = turn * Together;
    Sides<Scalar, Together> sides;
    sides.count = tuner::lesser(Together, all.batch * k - first);
    int64_t systems[Together];
    Scalar* outputs[Together];
    const auto swap_in = [](Scalar* x) { return [x](int64_t i, int64_t j) { std::swap(x[i], x[j]); }; };
    for (int64_t s = 0, system = k == 1 ? first : first / k, j = first - system * k; s < sides.count; ++s) {
      systems[s] = system, outputs[s] = all.x.column(system, j);
      sides.a[s] = all.a[system].data, sides.x[s] = step == 1 ? outputs[s] : copies + s * n;
      copy(sides.x[s], 1, all.b.column(system, j), all.b.row_stride, n);
      all.swaps_before(system, swap_in(sides.x[s]));
      if (++j == k) j = 0, ++system;
    }
    for (int s = sides.count; s < Together; ++s) sides.a[s] = sides.a[s - 1], sides.x[s] = sides.x[s - 1];
    for (int number = 0; number < Systems::kPasses; ++number)
      trsv<Lanes, Prefetch>(sides, all.pass(systems[0], number), n, ahead);
    for (int s = 0; s < sides.count; ++s) {
      all.swaps_after(systems[s], swap_in(sides.x[s]));
      if (step != 1) copy(outputs[s], step, sides.x[s], 1, n);
    }
  }

 private:
  static constexpr int64_t kLeastAhead = 1 << 11;  // bytes: prefetches go whole matrices ahead, and at least so far

  // Memory sets the pace, so a flop counts for as much as sixteen of a product's.
  static tuner::Job job(const int64_t* dims) {
    const int64_t n = dims[1], turns = tuner::ceil_div(dims[0] * dims[2], Together);
    tuner::Job job{turns, 16.0 * turns * Together * n * (n + 32), int64_t(Together * n * sizeof(Scalar))};
    job.may_use_stack = true;
    return job;
  }

  static void copy(Scalar* to, int64_t to_stride, const Scalar* from, int64_t from_stride, int64_t n) {
    if (to_stride == 1 && from_stride == 1 && n >= Lanes) {
      for (int64_t i = 0; i < n - Lanes; i += Lanes) simd::store(simd::afresh(to + i), simd::load<Lanes>(from + i));
      simd::store(to + n - Lanes, simd::load<Lanes>(from + n - Lanes));
    } else {
      for (int64_t i = 0; i < n; ++i) to[i * to_stride] = from[i * from_stride];
    }
  }
};

}  // namespace triangular
