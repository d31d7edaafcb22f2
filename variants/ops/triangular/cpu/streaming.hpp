// `streaming`: trsv, for one right-hand side, or a few. It reads the triangle once, where it lies and in address order,
// Lanes lines at a time. The lanes run along those lines.
#pragma once
#include "by_division.hpp"
#include "tuner/cpu/simd.h"
#include "tuner/cpu/threads.h"
#include "tuner/matrices.h"

namespace triangular {

namespace simd = tuner::simd;

// One right-hand side, which is contiguous and is solved in place, and its matrix.
template <class Scalar>
struct Side {
  tuner::Matrix<const Scalar> a;
  Scalar* x;
  int64_t ahead;  // each load from the triangle prefetches what lies so many bytes further on, unless that is 0
};

// Rows are counted in the order of solving, which for Upper is from the bottom. They are cut into blocks of Lanes, of
// which the first may be short.
template <class Scalar, int Lanes, bool Upper, int Prefetch>
class Substitution {
  using Vector = simd::Vector<Lanes, Scalar>;

 public:
  // A block is one chain of dependent steps. The sides take turns block by block, so that the CPU overlaps their
  // chains.
  TUNER_WHOLE static void solve(const Side<Scalar>* sides, int count, int64_t n, bool is_unit) {
    if constexpr (Lanes > simd::kNarrowest<Scalar>)
      if (n < Lanes) return Substitution<Scalar, Lanes / 2, Upper, Prefetch>::solve(sides, count, n, is_unit);
    const int64_t row_stride = sides->a.row_stride, column_stride = sides->a.column_stride;
    if (n < Lanes || (row_stride != 1 && column_stride != 1)) {
      for (int s = 0; s < count; ++s) solve_by_division(sides[s].a, n, Upper, is_unit, sides[s].x, 1);
      return;
    }
    for (int64_t row = 0, rows = first_block(n); row < n; row += rows, rows = Lanes)
      for (const Side<Scalar>* side = sides; side < sides + count; ++side) {
        const Substitution own{side->a.data, row_stride == 1 ? column_stride : row_stride, n, is_unit, side->x,
                               side->ahead};
        row_stride == 1 ? own.by_columns(row, rows) : own.by_rows(row, rows);
      }
  }

  const Scalar* const data;
  const int64_t stride, n;
  const bool is_unit;
  Scalar* const x;
  const int64_t ahead;

 private:
  // Where the vector that starts at a row begins in memory, and the lane that holds its row number t.
  int64_t place(int64_t row) const { return Upper ? n - Lanes - row : row; }
  static constexpr int lane_of(int t) { return Upper ? Lanes - 1 - t : t; }
  static auto among_first(int64_t count) {
    return Upper ? ~simd::is_before<Lanes, Scalar>(Lanes - count) : simd::is_before<Lanes, Scalar>(count);
  }
  static int64_t first_block(int64_t n) { return (n - 1) % Lanes + 1; }

  // Calls visit(t, lane, vector) with one vector of each of the block's first `count` lines, `offset` along them.
  // It walks one pointer, because the compiler would keep an address for each line, and on the stack.
  template <class Visit>
  void each_line(int64_t at, int64_t offset, int64_t count, Visit visit) const {
    const Scalar* from = data + (at + lane_of(0)) * stride + offset;
    TUNER_UNROLL
    for (int t = 0; t < Lanes; ++t) {
      if (t == count) break;
      if (t > 0) from = simd::afresh(Upper ? from - stride : from + stride);
      if (Prefetch && ahead) tuner::prefetch<Prefetch>(reinterpret_cast<uintptr_t>(from) + ahead);
      visit(t, lane_of(t), simd::load<Lanes>(from));
    }
  }

  // Solves a block, and subtracts it from all that lies below it.
  TUNER_WHOLE void by_columns(int64_t row, int64_t count) const {
    const int64_t at = place(row);
    Vector square[Lanes];
    each_line(at, at, Lanes, [&](int, int c, Vector column) { square[c] = column; });
    solve_square(square, at, count, simd::load<Lanes>(x + at));
    for (int64_t below = row + count; below < n; below += Lanes) {
      Vector sums[2] = {};
      each_line(at, place(below), count,
                [&, solved = simd::afresh(x + at)](int t, int c, Vector column) { sums[t % 2] += column * solved[c]; });
      simd::store(x + place(below), simd::load<Lanes>(x + place(below)) - (sums[0] + sums[1]));
    }
  }

  // Subtracts the products of a block's rows with all that is solved, and then solves it.
  TUNER_WHOLE void by_rows(int64_t row, int64_t count) const {
    const int64_t at = place(row), short_block = first_block(n);
    Vector rest = simd::load<Lanes>(x + at), square[Lanes];
    if (row > 0) {
      Vector sums[Lanes], known = simd::load<Lanes>(x + place(0));
      each_line(at, place(0), Lanes,
                [&](int, int r, Vector line) { sums[r] = among_first(short_block) ? line * known : 0; });
      for (int64_t column = short_block; column < row; column += Lanes) {
        known = simd::load<Lanes>(x + place(column));
        each_line(at, place(column), Lanes, [&](int, int r, Vector line) { sums[r] += line * known; });
      }
      transpose(square, reinterpret_cast<const Scalar*>(sums), Lanes);
      TUNER_UNROLL
      for (int half = Lanes / 2; half > 0; half /= 2) {
        TUNER_UNROLL
        for (int c = 0; c < half; ++c) square[c] += square[c + half];
      }
      rest -= square[0];
    }
    each_line(at, at, ahead ? Lanes : 0, [](int, int, Vector) {});  // only to prefetch
    transpose(square, simd::afresh(data + at * stride + at), stride);
    solve_square(square, at, count, rest);
  }

  static void transpose(Vector (&to)[Lanes], const Scalar* from, int64_t stride) {
    if constexpr (Lanes < 4) {
      for (int c = 0; c < Lanes; ++c) to[c] = Vector{from[c], from[stride + c]};
    } else {
      TUNER_UNROLL
      for (int c = 0; c < Lanes; c += 4)
        simd::load_transposed<Lanes>(reinterpret_cast<Vector(&)[4]>(to[c]),
                                     [&](int r) { return from + r * stride + c; });
    }
  }

  // Solves the first `count` rows of a square on the diagonal, given by its columns. Its other triangle may hold NaN.
  void solve_square(const Vector (&square)[Lanes], int64_t at, int64_t count, Vector rest) const {
    Vector inverses = Vector{} + 1;
    if (!is_unit) {
      TUNER_UNROLL
      for (int c = 0; c < Lanes; ++c) inverses = simd::lane_numbers<Lanes, Scalar>() == c ? square[c] : inverses;
      inverses = 1 / inverses;
    }
    const Vector given = rest;
    TUNER_UNROLL
    for (int t = 0; t < Lanes - 1; ++t)
      rest = among_first(t + 1) ? rest : rest - square[lane_of(t)] * simd::broadcast(rest * inverses, lane_of(t));
    simd::store(x + at, among_first(count) ? rest * inverses : given);
  }
};

// With Twice, it solves with the triangle and then with its transpose. It solves Together right-hand sides at a time,
// which belong to one system or to neighbouring ones.
template <class Scalar, bool Twice, int Lanes, int Together, int Prefetch>
struct Streaming : tuner::CpuFamily {
  static bool supports(const int64_t* dims) { return dims[0] >= 1 && dims[1] >= 1 && dims[2] >= 1; }

  static int64_t workspace(const int64_t* dims, int threads) { return job(dims).workspace(threads); }

  static int run(const tuner::Call& call) {
    const tuner::Solve<Scalar> solve(call);
    const int64_t n = solve.n, k = solve.k, matrix_bytes = solve.a.stride * sizeof(Scalar);
    const int64_t ahead =
        Prefetch && matrix_bytes > 0 && solve.batch > 1 ? (Together + kLeastAhead / matrix_bytes) * matrix_bytes : 0;
    const auto take_turn = [&](int64_t turn, Scalar* copies) {
      const int count = tuner::lesser(Together, solve.batch * k - turn * Together);
      Side<Scalar> sides[Together];
      Scalar* outputs[Together];
      for (int64_t s = 0, system = turn * Together / k, j = turn * Together % k; s < count; ++s) {
        outputs[s] = solve.x.column(system, j);
        sides[s] = {solve.a[system], solve.x.row_stride == 1 ? outputs[s] : copies + s * n, j ? 0 : ahead};
        copy(sides[s].x, 1, solve.b.column(system, j), solve.b.row_stride, n);
        if (++j == k) j = 0, ++system;
      }
      (solve.upper ? Backward::solve : Forward::solve)(sides, count, n, solve.unitriangular);
      if (Twice) {
        for (int s = 0; s < count; ++s) sides[s] = {sides[s].a.transposed(), sides[s].x, 0};
        Backward::solve(sides, count, n, false);
      }
      for (int s = 0; s < count && solve.x.row_stride != 1; ++s) copy(outputs[s], solve.x.row_stride, sides[s].x, 1, n);
    };
    job(call.dims).run(call, [&](tuner::Team& team) {
      team.each_problem([&](int64_t turn) { take_turn(turn, reinterpret_cast<Scalar*>(team.own_memory())); });
    });
    if (!Twice) redo_where_an_inverse_overflowed(solve);
    return tuner::kOk;
  }

 private:
  using Forward = Substitution<Scalar, Lanes, false, Prefetch>;
  using Backward = Substitution<Scalar, Lanes, true, Prefetch>;
  static constexpr int64_t kLeastAhead =
      1 << 13;  // bytes: prefetches go a whole number of matrices ahead, and this far at least

  // Memory sets the pace, so a flop counts for as much as sixteen of a product's.
  static tuner::Job job(const int64_t* dims) {
    const int64_t n = dims[1], turns = tuner::ceil_div(dims[0] * dims[2], Together);
    return {turns, 16.0 * turns * Together * n * (n + 32), int64_t(Together * n * sizeof(Scalar))};
  }

  static void copy(Scalar* to, int64_t to_stride, const Scalar* from, int64_t from_stride, int64_t n) {
    if (to_stride == 1 && from_stride == 1) return void(memcpy(to, from, n * sizeof(Scalar)));
    for (int64_t i = 0; i < n; ++i) to[i * to_stride] = from[i * from_stride];
  }
};

}  // namespace triangular
