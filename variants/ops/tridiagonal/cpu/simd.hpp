// `simd`: the Thomas algorithm with one item in each SIMD lane. A group is the Lanes items that are solved together.
// Rows are transposed as the forward sweep needs them, so that the shuffles fill the wait for each division.
// The lanes whose systems turn out to need pivoting are then solved again, together.
#pragma once
#include "tridiagonal/pivoting.h"
#include "tuner/cpu/memory.h"
#include "tuner/cpu/simd.h"
#include "tuner/cpu/threads.h"

namespace tridiagonal {

namespace simd = tuner::simd;

template <int Lanes, int Fuse, bool Prefetch, class Scalar>
class Simd : public tuner::CpuFamily {
  using Vector = simd::Vector<Lanes, Scalar>;
  using Mask = simd::Integers<Lanes, Scalar>;
  using Problem = Systems<Fuse, Scalar>;

  // A row after elimination: x[i] + upper · x[i + 1] = rhs.
  struct Row {
    Vector upper, rhs[Fuse];
  };

 public:
  static bool supports(const int64_t* dims) { return Problem::fit(dims); }
  static int64_t workspace(const int64_t* dims, int threads) { return job(dims).workspace(threads); }

  static int run(const tuner::Call& call) {
    const Problem systems(call);
    tuner::ask_for_huge_pages(systems.x, call.dims[0] * call.dims[1] * call.dims[2] * sizeof(Scalar));
    job(call.dims).run(call, [&](tuner::Team& team) {
      Simd solver(systems, team.own_memory());
      team.each_problem([&](int64_t group) { solver.solve(group * Lanes); });
    });
    return tuner::kOk;
  }

 private:
  // Divisions set the pace, so a row counts for 32 flops. Each group prefetches the next, so a thread has one long run.
  static tuner::Job job(const int64_t* dims) {
    const int64_t items = Problem::count(dims), n = dims[1];
    tuner::Job job{ceil_div(items, Lanes), 32.0 * items * n, int64_t(n * sizeof(Row))};
    job.runs = 1;
    return job;
  }

  Simd(const Problem& systems, void* memory) : systems_(systems), n_(systems.n), rows_(static_cast<Row*>(memory)) {}

  // Solves the group whose first item is `first`.
  TUNER_WHOLE void solve(uint32_t first) {
    // Lanes past the last item repeat it.
    Item item = systems_.item(first);
    for (int lane = 0; lane < Lanes; ++lane) {
      TUNER_UNROLL
      for (int k = 0; k < Problem::kInputs; ++k) inputs_[k][lane] = systems_.input(k).data + systems_.start(k, item);
      for (int f = 0; f < Fuse; ++f) outputs_[f][lane] = systems_.x + systems_.solution(f, item);
      if (first + lane + 1 < systems_.items) item = systems_.after(item);
    }
    if (systems_.is_diagonal()) return divide();
    bool contiguous = n_ >= 4;  // whether every input can be read four rows at a time
    for (int k = 0; k < Problem::kInputs; ++k) {
      contiguous &= systems_.input(k).step == 1;
      adjacent_[k] = true;
      for (int lane = 1; lane < Lanes && adjacent_[k]; ++lane) adjacent_[k] = inputs_[k][lane] - inputs_[k][0] == lane;
    }
    // Prefetching pays only if another group follows, and if n is not the slow axis.
    prefetches_ = Prefetch && first + Lanes < systems_.items && systems_.input(kRhs).step <= 1;
    if (prefetches_) find_streams();
    Mask stable = eliminate(contiguous);
    substitute();
    for (int f = 0; f < Fuse; ++f) write(f);
    for (int f = 0; f < Fuse; ++f) stable &= is_finite<Scalar>(rows_[0].rhs[f]);  // any overflow reaches x[0]
    const Mask all = ~Mask{};
    if (memcmp(&stable, &all, sizeof all)) pivot(stable);
  }

  // Replaces the solutions of the lanes that are not stable. The others keep theirs, so no system depends on its
  // neighbours.
  TUNER_WHOLE void pivot(Mask stable) {
    const auto place = [&](int k, int64_t i) -> Vector& { return k ? rows_[i].rhs[k - 1] : rows_[i].upper; };
    solve_with_pivoting<Fuse>(
        n_, [&](int k, int64_t i) { return gathered(inputs_[k], i * systems_.input(k).step); },
        [&](int k, int64_t i, Vector value) { place(k, i) = value; }, place,
        [&](int f, int64_t i, Vector x) { rows_[i].rhs[f] = x; });
    for (int lane = 0; lane < Lanes; ++lane)
      for (int f = 0; f < Fuse && !stable[lane]; ++f)
        for (int64_t i = 0; i < n_; ++i) outputs_[f][lane][i] = rows_[i].rhs[f][lane];
  }

  // The forward sweep, four rows at a time. The last four overlap those before them, unless there are fewer in all.
  // It returns the lanes in which every step was stable.
  TUNER_INLINE Mask eliminate(bool contiguous) {
    const int64_t n = n_;
    Row* const rows = rows_;
    Row last = {};
    Mask stable = ~Mask{};
    const auto four_rows = [&](int64_t at, int64_t from, int64_t until, auto get) {
      Vector given[Problem::kInputs][4];
      TUNER_UNROLL
      for (int k = 0; k < Problem::kInputs; ++k) {
        get(given[k], k, at);
        prefetch(input_streams_[k], at * Lanes);
      }
      if (at == 0) given[kLower][0] = Vector{};
      TUNER_UNROLL
      for (int e = 0; e < 4; ++e) {
        if (e < from || e >= until) continue;
        const Vector lower = given[kLower][e], pivot = given[kDiagonal][e] - lower * last.upper;
        stable &= is_stable_step<Scalar>(lower, given[kDiagonal][e], last.upper);
        rows[at + e].upper = last.upper = given[kUpper][e] / pivot;
        TUNER_UNROLL
        for (int f = 0; f < Fuse; ++f)
          rows[at + e].rhs[f] = last.rhs[f] = (given[kRhs + f][e] - lower * last.rhs[f]) / pivot;
      }
    };
    int64_t i = 0;
    for (; contiguous && i + 4 <= n; i += 4)
      four_rows(i, 0, 4, [&](Vector(&to)[4], int k, int64_t at) { read_contiguous(to, k, at); });
    for (; i < n; i += 4) {
      const int64_t at = n < 4 ? 0 : lesser(i, n - 4);
      four_rows(at, i - at, n - at, [&](Vector(&to)[4], int k, int64_t at) { read(to, k, at); });
    }
    return stable;
  }

  // The back substitution, which leaves x in the place of rhs.
  TUNER_INLINE void substitute() {
    Row next = rows_[n_ - 1];
    for (Row* row = rows_ + n_ - 1; row-- != rows_;) {
      TUNER_UNROLL
      for (int f = 0; f < Fuse; ++f) row->rhs[f] = next.rhs[f] = row->rhs[f] - row->upper * next.rhs[f];
    }
  }

  TUNER_INLINE void read_contiguous(Vector (&to)[4], int k, int64_t at) const {
    simd::load_transposed<Lanes>(to, [&](int lane) { return inputs_[k][lane] + at; });
  }

  TUNER_INLINE void read(Vector (&to)[4], int k, int64_t at) const {
    const int64_t step = systems_.input(k).step;
    if (step == 1 && n_ >= 4) return read_contiguous(to, k, at);
    TUNER_UNROLL
    for (int e = 0; e < 4; ++e) {
      const int64_t offset = lesser(at + e, n_ - 1) * step;
      to[e] = adjacent_[k] ? simd::load<Lanes>(inputs_[k][0] + offset)
              : e && !step ? to[0]
                           : gathered(inputs_[k], offset);
    }
  }

  static __attribute__((noinline)) Vector gathered(const Scalar* const* starts, int64_t offset) {
    Vector values = {};
    TUNER_UNROLL
    for (int lane = 0; lane < Lanes; ++lane) values[lane] = starts[lane][offset];
    return values;
  }

  // A group touches a little of many cache lines in turn, a pattern that the hardware's prefetcher does not follow.
  // So it prefetches the next group's memory in address order: the inputs during the forward sweep, and the solutions
  // while it writes its own. That keeps memory busy throughout, where a burst of prefetches would stall the core.
  //
  // A stream is the Lanes × n numbers that a group has of one input or solution. The addresses are those of dense
  // tensors, so in other layouts some prefetches are wasted.
  TUNER_INLINE void find_streams() {
    const uintptr_t system_bytes = n_ * sizeof(Scalar), stream_bytes = Lanes * system_bytes;
    const auto after = [&](const Scalar* system) { return reinterpret_cast<uintptr_t>(system) + system_bytes; };
    // Where a system's right-hand sides are adjacent in memory, their streams are successive parts of one range.
    const bool one_input_range = systems_.input(kRhs).rhs == n_, one_output_range = systems_.inner == 1;
    for (int k = 0; k < kRhs; ++k) input_streams_[k] = after(inputs_[k][Lanes - 1]);
    for (int f = 0; f < Fuse; ++f) {
      input_streams_[kRhs + f] = one_input_range ? after(inputs_[kRhs + Fuse - 1][Lanes - 1]) + f * stream_bytes
                                                 : after(inputs_[kRhs + f][Lanes - 1]);
      output_streams_[f] =
          one_output_range ? after(outputs_[Fuse - 1][Lanes - 1]) + f * stream_bytes : after(outputs_[f][Lanes - 1]);
    }
  }

  // Prefetches 4 × Lanes numbers of a stream, from the number `first` on.
  TUNER_INLINE void prefetch(uintptr_t stream, int64_t first) const {
    if (!Prefetch || !prefetches_) return;
    TUNER_UNROLL
    for (size_t byte = 0; byte < 4 * sizeof(Vector); byte += tuner::kLineBytes)
      tuner::prefetch(stream + first * sizeof(Scalar) + byte);
  }

  // Writes solution f, four lanes at a time and each in address order.
  TUNER_INLINE void write(int f) const {
    if (Lanes < 4 || n_ < Lanes) {
      for (int64_t i = 0; i < n_; ++i)
        for (int lane = 0; lane < Lanes; ++lane) outputs_[f][lane][i] = rows_[i].rhs[f][lane];
      return;
    }
    for (int lane = 0; lane + 4 <= Lanes; lane += 4) {
      Scalar* const* const to = outputs_[f] + lane;
      for (int64_t i = 0; i < n_; i += Lanes) {
        const int64_t at = lesser(i, n_ - Lanes);
        prefetch(output_streams_[f], lane * n_ + 4 * i);
        Vector four[4];
        simd::load_transposed<Lanes>(four, [&](int e) {
          return reinterpret_cast<const Scalar*>(rows_[at + e].rhs + f) + lane;
        });
        TUNER_UNROLL
        for (int each = 0; each < 4; ++each) simd::store(to[each] + at, four[each]);
      }
    }
  }

  TUNER_INLINE void divide() const {
    const int64_t step = systems_.input(kRhs).step, diagonal_step = systems_.input(kDiagonal).step;
    for (int lane = 0; lane < Lanes; ++lane)
      for (int f = 0; f < Fuse; ++f) {
        const Scalar *rhs = inputs_[kRhs + f][lane], *diagonal = inputs_[kDiagonal][lane];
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
  const Scalar* inputs_[Problem::kInputs][Lanes];
  Scalar* outputs_[Fuse][Lanes];
  bool prefetches_ = false;
  uintptr_t input_streams_[Problem::kInputs] = {}, output_streams_[Fuse] = {};
  bool adjacent_[Problem::kInputs];  // whether the lanes' items lie side by side, as when n is the slow axis
};

}  // namespace tridiagonal
