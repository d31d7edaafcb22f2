// `streaming`: for one right-hand side, or a few. It reads the triangle once for each, where it lies and in address
// order, Lanes lines at a time. The lanes run along those lines.
#pragma once
#include "tuner/cpu/simd.h"
#include "tuner/cpu/team.h"
#include "tuner/matrices.h"

namespace triangular {

namespace simd = tuner::simd;

// Solves for one contiguous vector in place. Rows are counted in the order of solving, which for Upper is from the
// bottom. They are cut into blocks of Lanes, of which the first may be short.
template <class Scalar, int Lanes, bool Upper>
class Substitution {
  using Vector = simd::Vector<Lanes, Scalar>;

 public:
  // Each load from the triangle prefetches what lies `ahead` bytes further on, unless that is 0.
  TUNER_WHOLE static void solve(tuner::Matrix<const Scalar> a, int64_t n, bool is_unit, Scalar* x, int64_t ahead) {
    if (n >= Lanes && a.row_stride == 1) return Substitution{a.data, a.column_stride, n, is_unit, x, ahead}.by_columns();
    if (n >= Lanes && a.column_stride == 1) return Substitution{a.data, a.row_stride, n, is_unit, x, ahead}.by_rows();
    if constexpr (Lanes > simd::kNarrowest<Scalar>)
      if (n < Lanes) return Substitution<Scalar, Lanes / 2, Upper>::solve(a, n, is_unit, x, ahead);
    if (Upper) a = a.reversed(n), x += n - 1;
    for (int64_t i = 0, step = Upper ? -1 : 1; i < n; ++i) {
      Scalar sum = 0;
      for (int64_t j = 0; j < i; ++j) sum += *a.at(i, j) * x[j * step];
      x[i * step] = (x[i * step] - sum) / (is_unit ? 1 : *a.at(i, i));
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
  static auto among_first(int64_t count) { return Upper ? ~simd::is_before<Lanes, Scalar>(Lanes - count) : simd::is_before<Lanes, Scalar>(count); }
  int64_t first_block() const { return (n - 1) % Lanes + 1; }

  Vector fetch(const Scalar* from) const {
    if (ahead) tuner::prefetch(reinterpret_cast<uintptr_t>(from) + ahead);
    return simd::load<Lanes>(from);
  }

  // Each solved block is subtracted from all that lies below it.
  void by_columns() const {
    for (int64_t row = 0, count = first_block(); row < n; row += count, count = Lanes) {
      const int64_t at = place(row);
      const Scalar* const lines = data + at * stride;
      Vector square[Lanes];
      TUNER_UNROLL
      for (int c = 0; c < Lanes; ++c) square[c] = fetch(lines + c * stride + at);
      solve_square(square, at, count, simd::load<Lanes>(x + at));
      for (int64_t below = row + count; below < n; below += Lanes) {
        Vector sums[2] = {};
        TUNER_UNROLL
        for (int t = 0; t < Lanes; ++t) {
          if (t == count) break;
          sums[t % 2] += fetch(lines + lane_of(t) * stride + place(below)) * x[at + lane_of(t)];
        }
        simd::store(x + place(below), simd::load<Lanes>(x + place(below)) - (sums[0] + sums[1]));
      }
    }
  }

  // Each block first takes the products of its rows with all that is solved.
  void by_rows() const {
    const int64_t short_block = first_block();
    for (int64_t row = 0, count = short_block; row < n; row += count, count = Lanes) {
      const int64_t at = place(row);
      const Scalar* const lines = data + at * stride;
      Vector rest = simd::load<Lanes>(x + at), square[Lanes];
      if (row > 0) {
        Vector sums[Lanes], known = simd::load<Lanes>(x + place(0));
        TUNER_UNROLL
        for (int r = 0; r < Lanes; ++r) sums[r] = among_first(short_block) ? fetch(lines + r * stride + place(0)) * known : 0;
        for (int64_t column = short_block; column < row; column += Lanes) {
          known = simd::load<Lanes>(x + place(column));
          TUNER_UNROLL
          for (int r = 0; r < Lanes; ++r) sums[r] += fetch(lines + r * stride + place(column)) * known;
        }
        transpose(square, reinterpret_cast<const Scalar*>(sums), Lanes);
        TUNER_UNROLL
        for (int half = Lanes / 2; half > 0; half /= 2) {
          TUNER_UNROLL
          for (int c = 0; c < half; ++c) square[c] += square[c + half];
        }
        rest -= square[0];
      }
      for (int r = 0; r < Lanes; ++r) fetch(lines + r * stride + at);
      transpose(square, lines + at, stride);
      solve_square(square, at, count, rest);
    }
  }

  static void transpose(Vector (&to)[Lanes], const Scalar* from, int64_t stride) {
    if constexpr (Lanes < 4) {
      for (int c = 0; c < Lanes; ++c) to[c] = Vector{from[c], from[stride + c]};
    } else {
      TUNER_UNROLL
      for (int c = 0; c < Lanes; c += 4)
        simd::load_transposed<Lanes>(reinterpret_cast<Vector(&)[4]>(to[c]), [&](int r) { return from + r * stride + c; });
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
    for (int t = 0; t < Lanes - 1; ++t) rest = among_first(t + 1) ? rest : rest - square[lane_of(t)] * simd::broadcast(rest * inverses, lane_of(t));
    simd::store(x + at, among_first(count) ? rest * inverses : given);
  }
};

// With Twice, it solves with the triangle and then with its transpose.
template <class Scalar, bool Twice, int Lanes, bool Prefetch>
struct Streaming : tuner::CpuFamily {
  static bool supports(const int64_t* dims) { return dims[0] >= 1 && dims[1] >= 1 && dims[2] >= 1; }

  static int64_t workspace(const int64_t* dims, int threads) { return teams(dims, threads).workspace(); }

  static int run(const tuner::Call& call) {
    const tuner::Solve<Scalar> solve(call);
    const int64_t n = solve.n, matrix_bytes = solve.a.stride * sizeof(Scalar);
    const int64_t ahead = Prefetch && matrix_bytes > 0 && solve.batch > 1 ? ((kLeastAhead - 1) / matrix_bytes + 1) * matrix_bytes : 0;
    teams(call.dims, call.threads).run(call.workspace, [&](int64_t system, const tuner::Team& team) {
      const tuner::Matrix<const Scalar> a = solve.a[system];
      team.each(solve.k, [&](int64_t j) {
        const Scalar* const b = solve.b.column(system, j);
        Scalar *const out = solve.x.column(system, j), *const x = solve.x.row_stride == 1 ? out : static_cast<Scalar*>(team.own_memory);
        copy(x, 1, b, solve.b.row_stride, n);
        (solve.upper ? Substitution<Scalar, Lanes, true>::solve : Substitution<Scalar, Lanes, false>::solve)(a, n, solve.unitriangular, x, j ? 0 : ahead);
        if (Twice) Substitution<Scalar, Lanes, true>::solve(a.transposed(), n, false, x, 0);
        if (x != out) copy(out, solve.x.row_stride, x, 1, n);
      });
    });
    return tuner::kOk;
  }

 private:
  static constexpr int64_t kLeastAhead = 1 << 13;  // bytes: prefetches go a whole number of matrices ahead, and this far at least

  // Memory sets the pace, so a flop counts for as much as sixteen of a product's.
  static tuner::Teams teams(const int64_t* dims, int threads) {
    return {dims[0], 16.0 * dims[1] * (dims[1] + 32) * dims[2], dims[2], threads, 0, int64_t(dims[1] * sizeof(Scalar))};
  }

  static void copy(Scalar* to, int64_t to_stride, const Scalar* from, int64_t from_stride, int64_t n) {
    if (to_stride == 1 && from_stride == 1) return void(memcpy(to, from, n * sizeof(Scalar)));
    for (int64_t i = 0; i < n; ++i) to[i * to_stride] = from[i * from_stride];
  }
};

}  // namespace triangular
