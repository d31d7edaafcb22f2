// `blocked`: one matrix at a time. It factors with getrf.hpp, and solves with the triangular solves' code.
#pragma once
#include <algorithm>

#include "getrf.hpp"
#include "systems.hpp"
#include "triangular/cpu/packed.hpp"
#include "triangular/cpu/streaming.hpp"
#include "tuner/cpu/ragged.h"

namespace lu {

// `Solver` says how right-hand sides are solved, if there are any.
enum class Solver { none, streaming, in_place, packed };

// A panel is as wide as so many Tiles.
template <class Scalar, Op op, int Lanes, int Vectors, int Tiles, Solver solver = Solver::none>
class Blocked : public tuner::CpuFamily {
  static constexpr int kRows = lesser(8, (simd::kRegisters - 1) / Vectors - 1), kWidth = Tiles * Vectors * Lanes;
  using Factors = Getrf<Scalar, Lanes, Vectors, kRows, kWidth>;
  using Passes = triangular::Trsm<Systems<Scalar>, Lanes, Vectors, kRows, solver == Solver::packed, tuner::kNoPrefetch>;
  using Turns = triangular::Streaming<Systems<Scalar>, Lanes, 1, tuner::kNoPrefetch>;
  static constexpr bool kSolvesPanels = solver == Solver::in_place || solver == Solver::packed;
  static constexpr int64_t kLeastShared = 200;         // n: below it, a second thread would mostly wait for pivots
  static constexpr int64_t kMostPrefetched = 1 << 18;  // bytes of a matrix

 public:
  static bool supports(const int64_t* dims) {
    return dims[0] >= 1 && dims[1] >= 1 && dims[1] < Leaf<Scalar, Lanes>::kMostRows &&
           (op != Op::solve || dims[2] >= 1);
  }

  static int64_t workspace(const int64_t* dims, int threads) { return job(dims).workspace(threads); }

  static int run(const tuner::Call& call) {
    const Problem<Scalar> all(op, call);
    if (all.factors) tuner::ask_for_huge_pages(all.factors, all.batch * all.n * all.n * sizeof(Scalar));
    tuner::ask_for_huge_pages(all.x.data, all.batch * all.n * all.k * sizeof(Scalar));
    job(call.dims).run(call, [&](tuner::Team& team) {
      team.each_problem([&](int64_t matrix) { compute(all, matrix, team); });
    });
    return tuner::kOk;
  }

 private:
  // A matrix's memory holds what getrf needs, and then what a solve does: L and U, the passes, and the order of rows.
  static int64_t pitch(int64_t n) { return round_up(n, 16) | 16; }  // a round stride would use few cache sets
  static int64_t factors_bytes(int64_t n) { return n * pitch(n) * sizeof(Scalar); }
  static int64_t passes_bytes(int64_t n) { return kSolvesPanels ? Passes::bytes(n) : 0; }

  static tuner::Job job(const int64_t* dims) {
    const int64_t n = dims[1], k = op == Op::lu_factor ? 0 : op == Op::inv ? n : dims[2];
    const int64_t of_solve = k ? factors_bytes(n) + passes_bytes(n) + n * sizeof(int32_t) : 0;
    const int64_t own_bytes = std::max(Factors::own_bytes(n), kSolvesPanels ? Passes::own_bytes(n) : 0);
    // A pivot takes as long as some 4,000 flops of a product.
    const double flops = dims[0] * (2.0 * n * n * (n / 3.0 + k) + 4000 * n);
    tuner::Job job{dims[0], flops, own_bytes, Factors::bytes(n) + of_solve};
    job.pieces = std::max(n >= kLeastShared ? ceil_div(n, kWidth) : 1, ceil_div(k, Passes::kWidth));
    job.may_use_stack = true;
    return job;
  }

  // Aims at the next matrix, and at this one's largest output. Larger ones would only push the copy out of the cache.
  static auto sweep_for(const Problem<Scalar>& all, int64_t matrix) {
    const int64_t n = all.n, size = n * n * sizeof(Scalar), bytes = size <= kMostPrefetched ? size : 0;
    typename Factors::Sweep sweep;
    sweep.aim(0, all.a[lesser(matrix + 1, all.batch - 1)].data, bytes, Factors::steps(n));
    const Scalar* const output = op == Op::inv ? all.x.data : all.factors;
    sweep.aim(1, output ? output + matrix * n * n : all.a[matrix].data, output ? bytes : 0, Factors::steps(n));
    return sweep;
  }

  static void compute(const Problem<Scalar>& all, int64_t matrix, tuner::Team& team) {
    const int64_t n = all.n, stride = all.factors ? n : pitch(n);
    char* const memory = team.problem_memory() + Factors::bytes(n);
    const Factors factors(all.a[matrix], n, team.problem_memory(), team, sweep_for(all, matrix));
    team.each_piece(1, [&](int64_t) { summarise(all, matrix, factors); });
    if (op == Op::lu_factor && !all.factors) return;
    Scalar* const written = all.factors ? all.factors + matrix * n * n : reinterpret_cast<Scalar*>(memory);
    factors.write(written, stride, team);
    if constexpr (op != Op::lu_factor) {
      Systems<Scalar> one(all);
      one.a.first = {written, 1, stride}, one.a.stride = 0, one.pivots = {factors.pivots, 0, 1};
      solve(one, matrix, memory + factors_bytes(n), team);
    }
  }

  static void solve(const Systems<Scalar>& one, int64_t matrix, char* memory, tuner::Team& team) {
    if constexpr (solver == Solver::streaming) {
      Scalar* const copy = reinterpret_cast<Scalar*>(team.own_memory());  // a leaf's memory holds a column
      team.each_piece(one.k, [&](int64_t j) { Turns::take_turn(one, matrix * one.k + j, copy, 0); });
    } else if constexpr (op == Op::solve) {
      Passes passes(one, matrix, memory, team);
      team.each_piece(passes.panels, [&](int64_t piece) { passes.solve(piece); });
    } else {
      invert(one, matrix, memory, team);
    }
  }

  // The swaps only reorder the columns of the identity. Taken in their own order, those start with more and more zeros.
  static void invert(const Systems<Scalar>& one, int64_t matrix, char* memory, tuner::Team& team) {
    const int64_t n = one.n;
    int32_t* const order = reinterpret_cast<int32_t*>(memory + passes_bytes(n));
    team.each_piece(1, [&](int64_t) {
      for (int32_t i = 0; i < n; ++i) order[i] = i;
      one.swaps_before(matrix, [=](int64_t i, int64_t j) { std::swap(order[i], order[j]); });
    });
    Passes passes(one, matrix, memory, team);
    Scalar* const inverse = one.x.column(matrix, 0);
    team.each_piece(passes.panels, [&](int64_t piece) {
      const int64_t left = piece * Passes::kWidth, columns = lesser(Passes::kWidth, n - left);
      memset(passes.panel.data, 0, Passes::Panel::bytes(n));
      for (int64_t c = 0; c < columns; ++c) passes.panel.row(left + c)[c] = 1;
      passes.substitute(columns, left);
      passes.panel.drain(columns, [&](int64_t c) { return inverse + order[left + c] * n; }, 1, 0, n);
    });
  }

  // Writes the outputs that are not matrices.
  static void summarise(const Problem<Scalar>& all, int64_t matrix, const Factors& factors) {
    const int64_t n = all.n;
    const bool is_sure = factors.is_sure();
    int32_t first_zero = 0;
    for (int64_t i = n; !is_sure && i > 0; --i)
      if (factors.diagonal(i - 1) == 0) first_zero = i;
    all.info[matrix] = all.info_of(first_zero, is_sure, false);
    if (all.pivots) memcpy(all.pivots + matrix * n, factors.pivots, n * sizeof(int32_t));
    if (op != Op::lu_factor || !(all.det || all.sign)) return;

    // A logarithm is slow, so it is taken only when the product would leave the range.
    double product = 1, logarithm = 0;
    bool is_negative = false;
    for (int64_t i = 0; i < n; ++i) {
      const double pivot = factors.diagonal(i), longer = product * fabs(pivot);
      is_negative ^= (pivot < 0) != (factors.pivots[i] != i + 1);
      if (all.det || isnormal(longer)) product = longer;
      else logarithm += log(product), product = fabs(pivot);
    }
    const double sign = first_zero ? 0 : is_negative ? -1 : 1;
    if (all.det) all.det[matrix] = first_zero ? 0 : sign * product;
    else all.sign[matrix] = sign, all.log_det[matrix] = logarithm + log(product);
  }
};

}  // namespace lu
