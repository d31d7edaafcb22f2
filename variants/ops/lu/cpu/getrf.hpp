// Blocked LU of one matrix, left-looking, on a copy that is cut into panels of Width columns.
//
// A panel takes the swaps and products of each panel to its left in turn, and is then factored leaf by leaf. Threads
// take panels in order, and each waits only for the one that it needs next. So they look ahead as far as there are
// threads, and the order of the arithmetic never changes.
#pragma once
#include <math.h>

#include "leaf.hpp"
#include "lu/problem.h"
#include "tuner/cpu/panel.h"
#include "tuner/cpu/threads.h"

namespace lu {

using tuner::ceil_div, tuner::lesser, tuner::round_up;

template <class Scalar, int Lanes, int Vectors, int Rows, int Width>
class Getrf {
  static_assert(Width % Lanes == 0, "a panel is a whole number of leaves");
  using Panel = tuner::Panel<Scalar, Lanes, Width / Lanes, Rows>;
  using Vector = typename Panel::Vector;

 public:
  using Sweep = tuner::Sweep<2, tuner::kIntoL1>;

  // About how many steps a sweep takes during one factorisation.
  static int64_t steps(int64_t n) { return n * n / (3 * Rows); }

  // The panels, and then the pivots, a doubt for each panel, and the count of finished panels.
  static int64_t bytes(int64_t n) {
    return panels_bytes(n) + round_up((n + ceil_div(n, Width)) * sizeof(int32_t) + tuner::Progress::bytes(1), 64);
  }
  static int64_t panels_bytes(int64_t n) { return round_up(ceil_div(n, Width) * Panel::bytes(padded(n)), 64); }
  static int64_t own_bytes(int64_t n) { return Leaf<Scalar, Lanes>::bytes(n); }

  // Every thread of the team makes one, which factors the matrix. They share `memory`.
  Getrf(tuner::Matrix<const Scalar> a, int64_t n, char* memory, tuner::Team& team, Sweep sweep)
      : pivots(reinterpret_cast<int32_t*>(memory + panels_bytes(n))),
        n_(n),
        panels_(ceil_div(n, Width)),
        copy_(reinterpret_cast<Scalar*>(memory)),
        doubts_(pivots + n) {
    const tuner::Progress finished(doubts_ + panels_, 1, team);
    team.each_piece(panels_, [&](int64_t number) {
      const Panel own = panel(number);
      const int64_t left = number * Width, columns = lesser(Width, n - left);
      own.fill(columns, [&](int64_t c) { return a.at(0, left + c); }, a.row_stride, 0, n);
      memset(own.row(n), 0, Panel::bytes(padded(n) - n));
      for (int64_t earlier = 0; earlier < number; ++earlier) {
        finished.wait(0, earlier + 1);
        swap_rows(own, earlier * Width, earlier * Width + Width);
        apply<Width>(panel(earlier).data, earlier * Width, own.data, columns, sweep);
      }
      factor(number, team.own_memory(), sweep);
      finished.set(0, number + 1);
    });
  }

  // Gives each panel the swaps of those after it, and writes L and U in column-major order.
  void write(Scalar* to, int64_t stride, tuner::Team& team) const {
    team.each_piece(panels_, [&](int64_t number) {
      const int64_t left = number * Width, columns = lesser(Width, n_ - left);
      swap_rows(panel(number), left + columns, n_);
      panel(number).drain(columns, [&](int64_t c) { return to + (left + c) * stride; }, 1, 0, n_);
    });
  }

  Scalar diagonal(uint64_t i) const { return panel(i / Width).row(i)[i % Width]; }

  bool is_sure() const {
    for (int64_t number = 0; number < panels_; ++number)
      if (doubts_[number]) return false;
    return true;
  }

  int32_t* const pivots;  // counted from 1

 private:
  // A unit lower triangle, as Panel::trsm reads it.
  struct UnitLower {
    static constexpr bool kIsLarge = false;
    const Scalar* data;
    tuner::Matrix<const Scalar> strip(int64_t i) const { return {data + i * Width, Width, 1}; }
    Scalar inverse(int64_t) const { return 1; }
  };

  // Rows of zeros make every tile and every square of a leaf whole.
  static int64_t padded(int64_t n) { return n + (Rows > Lanes ? Rows : Lanes) - 1; }

  Panel panel(int64_t number) const { return {copy_ + number * padded(n_) * Width}; }

  TUNER_WHOLE void swap_rows(Panel own, int64_t first, int64_t last) const {
    const int32_t* const others = pivots;
    for (int64_t i = first; i < last; ++i) Panel{own.data}.swap_rows(i, others[i] - 1);
  }

  void factor(int64_t number, void* scratch, Sweep& sweep) const {
    const Panel own = panel(number);
    const int64_t left = number * Width, columns = lesser(Width, n_ - left);
    doubts_[number] = false;
    for (int64_t c = 0, j = left; c < columns; c += Lanes, j += Lanes) {
      const int64_t count = lesser(Lanes, columns - c);
      int32_t places[Lanes];
      Leaf<Scalar, Lanes>::factor(own.row(j) + c, Width, n_ - j, scratch, places);
      for (int t = 0; t < count; ++t) pivots[j + t] = j + places[t] + 1;
      swap_rows(own, j, j + count);
      doubts_[number] |= has_doubt(own.data + c, j, count);
      if (c + Lanes < columns) apply<Lanes>(own.data + c, j, own.data + c + Lanes, columns - c - Lanes, sweep);
    }
  }

  // Whether a pivot of the leaf at row j is not sure. `upper` is the first row of its columns.
  static bool has_doubt(const Scalar* upper, int64_t j, int count) {
    using Integers = simd::Integers<Lanes, Scalar>;
    const auto size_in = [&](int64_t i) {
      return Integers(simd::load<Lanes>(upper + i * Width)) & ~Integers(-Vector{});
    };
    const auto greater = [](Integers a, Integers b) { return a > b ? a : b; };
    Integers largest = {}, pivots = {};
    for (int64_t i = 0; i < j; i += 2) largest = greater(largest, greater(size_in(i), size_in(i + 1)));
    for (int t = 0; t < count; ++t) {
      const auto is_upper = ~simd::is_before<Lanes, Scalar>(t);
      pivots = is_upper ? size_in(j + t) : pivots, largest = greater(largest, pivots);
    }
    const Integers doubts =
        ~lu::is_sure<Scalar>(Vector(pivots), Vector(largest)) & simd::is_before<Lanes, Scalar>(count);
    return simd::across(doubts, [](Integers a, Integers b) { return a | b; })[0];
  }

  // Applies Depth finished columns, whose diagonal starts in row `top`, to so many others that have had their swaps.
  // Both pointers are to row 0.
  template <int Depth>
  void apply(const Scalar* finished, int64_t top, Scalar* others, int64_t columns, Sweep& sweep) const {
    const Scalar* const lower = finished + top * Width;
    for (int64_t c = 0; c < columns; c += Vectors * Lanes)
      Panel::template with_vectors<Vectors>(columns - c, [&](auto count) {
        update<count, Depth>(lower, others + top * Width + c, n_ - top, sweep);
      });
  }

  // The same from the diagonal down, for Count vectors.
  template <int Count, int Depth>
  TUNER_WHOLE static void update(const Scalar* lower, Scalar* others, int64_t rows, Sweep& sweep) {
    const Panel own{others};
    tuner::Sweep<1, tuner::kNoPrefetch> idle;
    own.template trsm<Count>(UnitLower{lower}, 0, 0, Depth, 1, idle);
    Sweep ahead = sweep;
    for (int64_t i = Depth; i < rows; i += Rows) {
      // Whole panels may come from far away, so they prefetch their own next tiles.
      if (Depth == Width) {
        ahead.aim(0, lower + (i + 2 * Rows) * Width, Panel::bytes(Rows), Depth - 1);
        ahead.aim(1, own.row(i + Rows), Panel::bytes(Rows), Depth - 1);
      }
      own.template subtract<Count>(UnitLower{lower}.strip(i), i, Rows, 0, Depth, 1, ahead);
    }
    if (Depth < Width) sweep = ahead;
  }

  const int64_t n_, panels_;
  Scalar* const copy_;
  int32_t* const doubts_;
};

}  // namespace lu
