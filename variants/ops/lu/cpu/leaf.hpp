// A *leaf* is one vector's worth of columns, from the diagonal down. This factors it, which is where pivots are chosen.
//
// The search and the scaling run down columns, so the leaf is first transposed, a square at a time. No row moves while
// it is factored: each has a *key* that says where the swaps so far would have put it.
#pragma once
#include <limits>

#include "tuner/cpu/across.h"
#include "tuner/cpu/memory.h"

namespace lu {

namespace simd = tuner::simd;

template <class Scalar, int Lanes>
class Leaf {
  using Vector = simd::Vector<Lanes, Scalar>;
  using Integers = simd::Integers<Lanes, Scalar>;
  using Integer = typename simd::Types<Lanes, Scalar>::Integer;

  struct Square {
    Vector columns[Lanes];
    Integers keys;
  };

  // A key has the row's place above the number that it came with, so the least key wins a tie, as LAPACK's first does.
  static constexpr int kPlaceShift = 15;
  static constexpr Integer kTaken = std::numeric_limits<Integer>::max();  // the key of a pivot's row, and of padding

 public:
  static constexpr int64_t kMostRows = 1 << kPlaceShift;

  static int64_t bytes(int64_t rows) { return tuner::ceil_div(rows, Lanes) * sizeof(Square); }

  // The rows start `step` apart, and are padded to whole squares. It leaves them unswapped. Step c would swap row c
  // with row places[c].
  TUNER_WHOLE static void factor(Scalar* data, int64_t step, int64_t rows, void* memory, int32_t (&places)[Lanes]) {
    Square *const first = static_cast<Square*>(memory), *const end = first + tuner::ceil_div(rows, Lanes);
    Integers numbers = simd::lane_numbers<Lanes, Scalar>(), largest = {};
    Scalar* stored = data;
    for (Square* square = first; square < end; ++square, stored += Lanes * step, numbers += Lanes) {
      simd::each_column<Lanes>(stored, step, [&](int c, Vector column) { square->columns[c] = column; });
      const Integers is_row = numbers < Integer(rows);
      square->keys = is_row ? numbers << kPlaceShift | numbers : kTaken;
      largest = greater(largest, is_row ? size_of(square->columns[0]) : 0);
    }
    Leaf{first, end, rows, places}.template eliminate<0>(choose(first, end, 0, largest));
    stored = data;
    for (Square* square = first; square < end; ++square)
      simd::each_column<Lanes>(reinterpret_cast<const Scalar*>(square), Lanes, [&](int, Vector row) {
        simd::store(stored, row);
        stored = simd::afresh(stored + step);
      });
  }

  Square *const first, *const end;
  const int64_t rows;
  int32_t* const places;

 private:
  struct Pivot {
    Integers key;
    Vector inverse;  // of its magnitude
  };

  // Magnitudes are compared as integers. NaN is then the largest, so some row is always chosen.
  static Integers size_of(Vector values) { return Integers(values) & kTaken; }
  static Integers greater(Integers a, Integers b) { return a > b ? a : b; }
  static Integers least(Integers a, Integers b) { return a < b ? a : b; }

  // `largest` has the greatest magnitude that each lane holds in the column, among the rows that are not taken.
  static Pivot choose(const Square* first, const Square* end, int c, Integers largest) {
    largest = simd::across(largest, [](Integers a, Integers b) { return greater(a, b); });
    Integers key = Integers{} + kTaken;
    const Square* square = first;
    do key = size_of(square->columns[c]) == largest ? least(key, square->keys) : key;
    while (++square < end);
    // A column of zeros must stay one.
    const Vector divisor = Vector(greater(largest, Integers(std::numeric_limits<Scalar>::min() - Vector{})));
    return {simd::across(key, [](Integers a, Integers b) { return least(a, b); }), 1 / divisor};
  }

  // The next column is updated first, so that the rest of the update hides the wait for its pivot.
  template <int C>
  TUNER_INLINE void eliminate(const Pivot pivot) const {
    const uint32_t key = pivot.key[0], row = key % kMostRows;
    const Scalar* const upper = reinterpret_cast<const Scalar*>(first + row / Lanes) + row % Lanes;
    places[C] = key >> kPlaceShift;
    // The row that has place C moves to the pivot's. Such a row always came from the first square.
    const Integers moved = (pivot.key & ~Integer(kMostRows - 1)) | simd::lane_numbers<Lanes, Scalar>();
    first->keys = first->keys >> kPlaceShift == C ? moved : first->keys;
    const Vector inverse = Vector(Integers(pivot.inverse) | (Integers(upper[C * Lanes] - Vector{}) & ~kTaken));
    constexpr int kNext = C + 1 < Lanes ? C + 1 : C;
    const Vector above_next = upper[kNext * Lanes] - Vector{};
    Integers largest = {};
    Square* square = first;
    do {
      const Integers keys = square->keys = square->keys == pivot.key ? kTaken : square->keys;
      const Vector column = square->columns[C], scaled = column * inverse;
      square->columns[C] = keys == kTaken ? column : scaled;
      if constexpr (kNext > C) {
        const Vector next = square->columns[kNext], less = next - scaled * above_next;
        square->columns[kNext] = keys == kTaken ? next : less;
        largest = keys == kTaken ? largest : greater(largest, size_of(less));
      }
    } while (++square < end);
    if constexpr (kNext > C) {
      if (kNext == rows) return;
      const Pivot following = choose(first, end, kNext, largest);
      if constexpr (kNext + 1 < Lanes) update<C>(upper);
      eliminate<kNext>(following);
    }
  }

  // Subtracts column C's multiples of the pivot's row from the columns after the next.
  template <int C>
  TUNER_INLINE void update(const Scalar* upper) const {
    Vector above[Lanes];
    TUNER_UNROLL
    for (int c = C + 2; c < Lanes; ++c) above[c] = upper[c * Lanes] - Vector{};
    Square* square = first;
    do {
      const Vector lower = square->keys == kTaken ? 0 : square->columns[C];
      TUNER_UNROLL
      for (int c = C + 2; c < Lanes; ++c) square->columns[c] -= lower * above[c];
    } while (++square < end);
  }
};

}  // namespace lu
