// `simd`: the Thomas algorithm with an item to each lane. Rows are transposed in as the sweep needs them, so
// that the shuffles fill the wait for each division.
#pragma once
#include <omp.h>

#include "systems.h"
#include "tuner/cpu/memory.h"
#include "tuner/cpu/simd.h"

namespace tridiagonal {

namespace simd = tuner::simd;

template <int Lanes, int Fuse, bool Prefetch>
class Simd : public tuner::CpuFamily {
  using Vector = simd::Vector<Lanes>;
  using Problem = Systems<Fuse>;
  static constexpr int64_t kSmallestJob = 1 << 14;  // in rows: about what waking a thread costs

  // A row after elimination: x[i] + upper · x[i + 1] = rhs.
  struct Row {
    Vector upper, rhs[Fuse];
  };

 public:
  static bool supports(const int64_t* dims) { return Problem::fit(dims); }
  static int64_t workspace(const int64_t* dims, int threads) { return team(dims, threads) * bytes(dims[1]); }

  static int run(const tuner::Call& call) {
    const Problem systems(call);
    tuner::ask_for_huge_pages(systems.x, call.dims[0] * call.dims[1] * call.dims[2] * sizeof(float));
    const int64_t groups = ceil_div(int64_t{systems.items}, Lanes);
    const auto work = [&](int member, int members) {
      Simd own(systems, static_cast<char*>(call.workspace) + member * bytes(systems.n));
      for (int64_t group = groups * member / members; group < groups * (member + 1) / members; ++group) own.solve(group * Lanes);
    };
    if (team(call.dims, call.threads) == 1) return work(0, 1), tuner::kOk;
#pragma omp parallel num_threads(team(call.dims, call.threads))
    work(omp_get_thread_num(), omp_get_num_threads());
    return tuner::kOk;
  }

 private:
  static int64_t bytes(int64_t n) { return tuner::round_up(n * sizeof(Row), 64); }

  static int team(const int64_t* dims, int threads) {
    return Problem::count(dims) * dims[1] < kSmallestJob ? 1 : lesser(threads, ceil_div(Problem::count(dims), Lanes));
  }

  Simd(const Problem& systems, void* memory) : systems_(systems), n_(systems.n), rows_(static_cast<Row*>(memory)) {}

  TUNER_WHOLE void solve(uint32_t first) {
    // Lanes past the last item repeat it.
    Item item = systems_.item(first);
    for (int lane = 0; lane < Lanes; ++lane) {
      TUNER_UNROLL
      for (int k = 0; k < Problem::kInputs; ++k) inputs_[k][lane] = systems_.input(k).data + systems_.start(k, item);
      for (int f = 0; f < Fuse; ++f) outputs_[f][lane] = systems_.x + systems_.solution(f, item);
      if (first + lane + 1 < systems_.items) item = systems_.after(item);
    }
    if (systems_.only_divide()) return divide();
    bool along = n_ >= 4;
    for (int k = 0; k < Problem::kInputs; ++k) {
      along &= systems_.input(k).step == 1;
      adjacent_[k] = true;
      for (int lane = 1; lane < Lanes && adjacent_[k]; ++lane) adjacent_[k] = inputs_[k][lane] - inputs_[k][0] == lane;
    }
    eliminate(along);
    substitute();
    for (int f = 0; f < Fuse; ++f) write(f);
  }

  // Four rows at a time. The last four overlap those before them, unless there are fewer in all.
  TUNER_INLINE void eliminate(bool along) {
    const int64_t n = n_;
    Row* const rows = rows_;
    Row last = {};
    const auto four_rows = [&](int64_t at, int64_t from, int64_t until, auto get) {
      Vector given[Problem::kInputs][4];
      TUNER_UNROLL
      for (int k = 0; k < Problem::kInputs; ++k) get(given[k], k, at);
      if (at == 0) given[kLower][0] = Vector{};
      TUNER_UNROLL
      for (int e = 0; e < 4; ++e) {
        if (e < from || e >= until) continue;
        const Vector lower = given[kLower][e], pivot = given[kDiagonal][e] - lower * last.upper;
        rows[at + e].upper = last.upper = given[kUpper][e] / pivot;
        TUNER_UNROLL
        for (int f = 0; f < Fuse; ++f) rows[at + e].rhs[f] = last.rhs[f] = (given[kRhs + f][e] - lower * last.rhs[f]) / pivot;
      }
      if (Prefetch) look_ahead(at);
    };
    int64_t i = 0;
    for (; along && i + 4 <= n; i += 4) four_rows(i, 0, 4, [&](Vector(&to)[4], int k, int64_t at) { read_along(to, k, at); });
    for (; i < n; i += 4) {
      const int64_t at = n < 4 ? 0 : lesser(i, n - 4);
      four_rows(at, i - at, n - at, [&](Vector(&to)[4], int k, int64_t at) { read(to, k, at); });
    }
  }

  // Leaves x in the place of rhs.
  TUNER_INLINE void substitute() {
    Row next = rows_[n_ - 1];
    for (Row* row = rows_ + n_ - 1; row-- != rows_;) {
      TUNER_UNROLL
      for (int f = 0; f < Fuse; ++f) row->rhs[f] = next.rhs[f] = row->rhs[f] - row->upper * next.rhs[f];
    }
  }

  TUNER_INLINE void read_along(Vector (&to)[4], int k, int64_t at) const {
    simd::load_transposed<Lanes>(to, [&](int lane) { return inputs_[k][lane] + at; });
  }

  TUNER_INLINE void read(Vector (&to)[4], int k, int64_t at) const {
    const int64_t step = systems_.input(k).step;
    if (step == 1 && n_ >= 4) return read_along(to, k, at);
    TUNER_UNROLL
    for (int e = 0; e < 4; ++e) {
      const int64_t offset = lesser(at + e, n_ - 1) * step;
      to[e] = adjacent_[k] ? simd::load<Lanes>(inputs_[k][0] + offset) : e && !step ? to[0] : gathered(inputs_[k], offset);
    }
  }

  static __attribute__((noinline)) Vector gathered(const float* const* starts, int64_t offset) {
    Vector values = {};
    TUNER_UNROLL
    for (int lane = 0; lane < Lanes; ++lane) values[lane] = starts[lane][offset];
    return values;
  }

  // The sweep crosses Lanes rows of memory at once, which the hardware does not follow. So it fetches the next
  // group's inputs, as if they were dense, and its own part of x.
  TUNER_INLINE void look_ahead(int64_t i) const {
    const auto fetch = [&](const float* from, int64_t skipped, int arrays) {
      const uintptr_t first = reinterpret_cast<uintptr_t>(from) + sizeof(float) * (skipped + i * Lanes * arrays);
      TUNER_UNROLL
      for (int line = 0; line < arrays * Lanes / 4; ++line) __builtin_prefetch(reinterpret_cast<void*>(first + 64 * line), 0, 2);
    };
    for (int k = 0; k < kRhs; ++k) fetch(inputs_[k][Lanes - 1], n_, 1);
    fetch(inputs_[Problem::kInputs - 1][Lanes - 1], n_, Fuse);
    fetch(outputs_[0][0], 0, Fuse);
  }

  // Four lanes at a time, each in address order.
  TUNER_INLINE void write(int f) const {
    for (int lane = 0; lane < Lanes; lane += 4) {
      float* const* const to = outputs_[f] + lane;
      for (int64_t i = 0; i < n_ && n_ >= Lanes; i += Lanes) {
        const int64_t at = lesser(i, n_ - Lanes);
        Vector four[4];
        simd::load_transposed<Lanes>(four, [&](int e) { return reinterpret_cast<const float*>(rows_[at + e].rhs + f) + lane; });
        TUNER_UNROLL
        for (int each = 0; each < 4; ++each) simd::store(to[each] + at, four[each]);
      }
      for (int64_t i = 0; i < n_ && n_ < Lanes; ++i)
        for (int each = 0; each < 4; ++each) to[each][i] = rows_[i].rhs[f][lane + each];
    }
  }

  TUNER_INLINE void divide() const {
    const int64_t step = systems_.input(kRhs).step, diagonal_step = systems_.input(kDiagonal).step;
    for (int lane = 0; lane < Lanes; ++lane)
      for (int f = 0; f < Fuse; ++f) {
        const float *rhs = inputs_[kRhs + f][lane], *diagonal = inputs_[kDiagonal][lane];
        int64_t i = 0;
        for (; i + Lanes <= n_ && step == 1 && diagonal_step <= 1; i += Lanes) {
          const Vector by = diagonal_step ? simd::load<Lanes>(diagonal + i) : *diagonal - Vector{};
          simd::store(outputs_[f][lane] + i, simd::load<Lanes>(rhs + i) / by);
        }
        for (; i < n_; ++i) outputs_[f][lane][i] = rhs[i * step] / diagonal[i * diagonal_step];
      }
  }

  const Problem& systems_;
  const int64_t n_;
  Row* const rows_;
  const float* inputs_[Problem::kInputs][Lanes];
  float* outputs_[Fuse][Lanes];
  bool adjacent_[Problem::kInputs];  // whether the lanes' items lie side by side, as when n is the slow axis
};

}  // namespace tridiagonal
