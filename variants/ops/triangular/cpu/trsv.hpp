// Substitution for single right-hand sides. It reads a triangle once, where it lies and in address order, Lanes lines
// at a time. The lanes run along those lines.
#pragma once
#include "systems.hpp"
#include "tuner/cpu/across.h"
#include "tuner/cpu/memory.h"

namespace triangular {

namespace simd = tuner::simd;

// Some right-hand sides, which are contiguous and are solved in place, and the first element of each one's matrix.
// Places past `count` repeat the last side.
template <class Scalar, int Together>
struct Sides {
  const Scalar* a[Together];
  Scalar* x[Together];
  int count;
};

// Rows are counted in the order of solving, which for Upper is from the bottom. They are cut into blocks of Lanes, of
// which the first may be short. A *line* is a row if the matrices are stored ByRows, and otherwise a column.
template <class Scalar, int Lanes, int Together, int Prefetch, bool Upper, bool ByRows>
struct Substitution {
  using Vector = simd::Vector<Lanes, Scalar>;

  TUNER_WHOLE void solve() const {
    const Substitution own = *this;
    for (int64_t row = 0, rows = first_block(); row < own.n; row += rows, rows = Lanes) {
      Vector squares[ByRows ? Together : 1][Lanes];
      for (int s = 0; ByRows && s < sides.count; ++s) own.gather_block(sides.a[s], sides.x[s], row, squares[s]);
      own.solve_squares(place(row), rows, squares);
      for (int s = 0; !ByRows && s < sides.count; ++s)
        rows == Lanes ? own.spread_block(sides.a[s], sides.x[s], row, Lanes)
                      : own.spread_block(sides.a[s], sides.x[s], row, rows);
    }
  }

  const Sides<Scalar, Together>& sides;
  const int64_t n, stride;  // from one line to the next
  const bool is_unit;
  const int64_t ahead;  // each load from a triangle prefetches what lies so many bytes further on

 private:
  // Where the vector that starts at a row begins in memory, and the lane that holds its row number t.
  int64_t place(int64_t row) const { return Upper ? n - Lanes - row : row; }
  static constexpr int lane_of(int t) { return Upper ? Lanes - 1 - t : t; }
  static auto among_first(int64_t count) {
    return Upper ? ~simd::is_before<Lanes, Scalar>(Lanes - count) : simd::is_before<Lanes, Scalar>(count);
  }
  int64_t first_block() const { return (n - 1) % Lanes + 1; }

  void look_ahead(const Scalar* from) const {
    if (Prefetch) tuner::prefetch<Prefetch>(reinterpret_cast<uintptr_t>(from) + ahead);
  }

  // Calls visit(t, offset) for the first `count` lines of the block at `at`, with the offset of their element `along`.
  // It walks one number, because the compiler would keep an address for each line, and on the stack.
  template <class Start, class Visit>
  void each_line(Start start, int64_t at, int64_t along, int64_t count, Visit visit) const {
    Start from = start + (at + lane_of(0)) * stride + along;
    TUNER_UNROLL
    for (int t = 0; t < Lanes; ++t) {
      if (t == count) break;
      if (t > 0) from = Upper ? from - stride : from + stride;
      asm volatile("" : "+r"(from));
      visit(t, from);
    }
  }

  // By columns: subtracts a solved block's products from all that lies below it.
  void spread_block(const Scalar* a, Scalar* x, int64_t row, int64_t count) const {
    const int64_t at = place(row);
    if (row + count == n) return;
    Vector solved[Lanes];
    TUNER_UNROLL
    for (int t = 0; t < Lanes; ++t) solved[t] = x[at + lane_of(t)] - Vector{};
    for (int64_t below = row + count; below < n; below += Lanes) {
      Vector sums[2] = {};
      each_line(a, at, place(below), count, [&](int t, const Scalar* from) {
        look_ahead(from);
        sums[t % 2] += simd::load<Lanes>(from) * solved[t];
      });
      simd::store(x + place(below), simd::load<Lanes>(x + place(below)) - (sums[0] + sums[1]));
    }
  }

  // By rows: subtracts a block's products with all that is solved, and transposes its square.
  void gather_block(const Scalar* a, Scalar* x, int64_t row, Vector (&square)[Lanes]) const {
    const int64_t at = place(row), short_block = first_block();
    if (row > 0) {
      Vector sums[Lanes], known = simd::load<Lanes>(x + place(0));
      each_line(a, at, place(0), Lanes, [&](int t, const Scalar* from) {
        look_ahead(from);
        const Vector products = simd::load<Lanes>(from) * known;
        sums[lane_of(t)] = among_first(short_block) ? products : 0;
      });
      for (int64_t column = short_block; column < row; column += Lanes) {
        known = simd::load<Lanes>(x + place(column));
        each_line(a, at, place(column), Lanes, [&](int t, const Scalar* from) {
          look_ahead(from);
          sums[lane_of(t)] += simd::load<Lanes>(from) * known;
        });
      }
      simd::store(x + at, simd::load<Lanes>(x + at) - simd::sums_across(sums));
    }
    int64_t step = stride;
    asm volatile("" : "+r"(step));  // or its multiples would be kept on the stack
    simd::each_column<Lanes>(a + at * step + at, step, [&](int c, Vector column) { square[c] = column; });
  }

  // Solves the first `count` rows of each side's square on the diagonal, whose other triangle may hold NaN. Each side
  // is one chain of dependent steps, so they take turns step by step.
  void solve_squares(int64_t at, int64_t count, const Vector (*squares)[Lanes]) const {
    Vector rest[Together], inverses[Together];
    const Vector* transposed[Together];
    const Scalar* a[Together];
    const auto each_side = [](auto visit) {
      TUNER_UNROLL
      for (int s = 0; s < Together; ++s) visit(s);
    };
    const auto column = [&](int s, int t, int64_t offset) {
      return ByRows ? transposed[s][lane_of(t)] : simd::load<Lanes>(a[s] + offset);
    };
    each_side([&](int s) {
      rest[s] = simd::load<Lanes>(sides.x[s] + at), inverses[s] = Vector{} + 1, a[s] = sides.a[s];
      if (ByRows) transposed[s] = squares[tuner::lesser(s, sides.count - 1)];
    });
    if (!is_unit) {
      each_line(int64_t(), at, at, count, [&](int t, int64_t offset) {
        const auto is_diagonal = simd::lane_numbers<Lanes, Scalar>() == lane_of(t);
        each_side([&](int s) {
          const Vector line = column(s, t, offset);
          inverses[s] = is_diagonal ? line : inverses[s];
        });
      });
      each_side([&](int s) { inverses[s] = 1 / inverses[s]; });
    }
    each_line(int64_t(), at, at, count, [&](int t, int64_t offset) {
      each_side([&](int s) {
        look_ahead(a[s] + offset);
        const Vector less = rest[s] - column(s, t, offset) * simd::broadcast(rest[s] * inverses[s], lane_of(t));
        rest[s] = among_first(t + 1) ? rest[s] : less;
      });
    });
    // Rows past a short block keep their values, because their products come with the next block's.
    each_side(
        [&](int s) { rest[s] = among_first(count) ? rest[s] * inverses[s] : simd::load<Lanes>(sides.x[s] + at); });
    each_side([&](int s) { simd::store(sides.x[s] + at, rest[s]); });
  }
};

// `pass` is that of the first side. The others differ from it only in where their matrices lie.
template <int Lanes, int Prefetch, class Scalar, int Together>
void trsv(const Sides<Scalar, Together>& sides, Pass<Scalar> pass, int64_t n, int64_t ahead) {
  const bool by_rows = pass.a.row_stride != 1;
  if (n < Lanes || (by_rows && pass.a.column_stride != 1)) {
    for (int s = 0; s < sides.count; ++s) {
      pass.a.data = sides.a[s];
      if constexpr (Lanes > simd::kNarrowest<Scalar>)
        trsv<Lanes / 2, tuner::kNoPrefetch>(Sides<Scalar, 1>{{sides.a[s]}, {sides.x[s]}, 1}, pass, n, 0);
      else solve_by_division(pass, n, sides.x[s], 1);
    }
    return;
  }
  const int64_t stride = by_rows ? pass.a.row_stride : pass.a.column_stride;
  const auto solve = [&](auto upper, auto rows) {
    Substitution<Scalar, Lanes, Together, Prefetch, upper, rows>{sides, n, stride, pass.is_unit, ahead}.solve();
  };
  const std::true_type yes;
  const std::false_type no;
  if (pass.upper) by_rows ? solve(yes, yes) : solve(yes, no);
  else by_rows ? solve(no, yes) : solve(no, no);
}

}  // namespace triangular
