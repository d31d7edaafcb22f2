// What the algorithms in this folder are written with, beside tuner/lanes/block.h. A *team* is the threads that work on
// one matrix. It is a single thread in the families `lanes` and `thread`, and part of a warp in ../cuda/warp.cuh.
// Every member runs the whole algorithm, and may read any block. Blocks are written only inside `share` and `once`.
#pragma once
#include "spectral/problem.h"

namespace spectral::small {

namespace lanes = tuner::lanes;
using lanes::Size;

template <class Any>
using RealOf = std::decay_t<decltype(std::declval<Any&>()(0, 0))>;

// Positions first ≤ i < last of an off-diagonal.
struct Span {
  int first, last;
};

// The cosine and sine that turn (f, g) into (r, 0).
template <class Real>
struct Rotation {
  TUNER_LANES void turn(Real& x, Real& y) const {
    const Real first = lanes::in_register(x), second = lanes::in_register(y);
    x = c * first + s * second;
    y = c * second - s * first;
  }

  Real c, s, r;
};

struct Alone {
  static constexpr int64_t room(int64_t rows, int64_t columns) { return lanes::room(rows, columns); }
  static constexpr int kNoted = 0;  // columns that a Basis takes from the group

  // Between them, the members call visit(i) for first ≤ i < last ≤ size.
  template <class Count, class Visit>
  TUNER_LANES static void share(Count size, int first, int last, Visit visit) {
    size.each(first, last, visit);
  }

  // One member calls visit().
  template <class Visit>
  TUNER_LANES static void once(Visit visit) {
    visit();
  }

  // The same, and all get its result.
  template <class Visit>
  TUNER_LANES static Span agree(Visit visit) {
    return visit();
  }

  // Whether it holds for this team, or for any other that keeps in step with it.
  TUNER_LANES static bool any_team(bool holds) { return holds; }

  // Combines the members' values.
  template <class Real, class Combine>
  TUNER_LANES static Real reduce(Real value, Combine) {
    return value;
  }

  // Takes rotations to the columns j and j + 1 of a block. One member calls `turn`, and all call the other two.
  template <class Any>
  class Basis {
    using Turn = Rotation<RealOf<Any>>;

   public:
    template <class Group>
    TUNER_LANES Basis(Group&, Any& vectors, bool is_wanted) : vectors_(vectors), is_wanted_(is_wanted) {}

    // On a block in memory, each rotation is held until the next has begun, and then fills the wait for its root.
    TUNER_LANES void turn(int j, const Turn& by) {
      if (!is_wanted_) return;
      if constexpr (Any::kIsFixed) return apply(j, by);
      finish();
      held_ = by, held_column_ = j;
    }

    TUNER_LANES void end_sweep(Span) {}

    TUNER_LANES void finish() {
      if constexpr (!Any::kIsFixed)
        if (held_column_ >= 0) apply(held_column_, held_);
    }

   private:
    TUNER_LANES void apply(int j, const Turn& by) {
      vectors_.rows.each([&](int i) { by.turn(vectors_(i, j), vectors_(i, j + 1)); });
    }

    Any& vectors_;
    const bool is_wanted_;
    Turn held_{};
    int held_column_ = -1;
  };
};

template <class Any>
struct Transposed {
  TUNER_LANES explicit Transposed(Any& block) : block(block), rows(block.columns), columns(block.rows) {}
  TUNER_LANES RealOf<Any>& operator()(int i, int j) const { return block(j, i); }

  Any& block;
  const decltype(Any::columns) rows;
  const decltype(Any::rows) columns;
};

// A view of a block's first rows and columns. Fixed blocks are square, and are only ever wanted whole.
template <class Any>
TUNER_LANES std::conditional_t<Any::kIsFixed, Any&, Any> corner(Any& block, int rows, int columns) {
  if constexpr (Any::kIsFixed) {
    return block;
  } else {
    return {rows, columns, block.at, block.pitch};
  }
}

// Calls visit(i, j) for each element.
template <class Team, class Any, class Visit>
TUNER_LANES void share_elements(const Any& block, Visit visit) {
  Team::share(block.columns, 0, block.columns, [&](int j) { block.rows.each([&](int i) { visit(i, j); }); });
}

// The batch of matrices that are laid out like `first`, and `stride` elements apart.
template <class Scalar>
TUNER_LANES Matrices<Scalar> batch_like(Matrix<Scalar> first, int64_t stride) {
  const int64_t strides[] = {stride, first.row_stride, first.column_stride};
  return {const_cast<std::remove_const_t<Scalar>*>(first.data), strides};
}

// Whether the algorithms take m × n matrices. Size N is fixed and square, or 0.
template <int N>
bool admits(int64_t m, int64_t n) {
  // Larger matrices leave the cache or shared memory, and their rotations add up too much rounding.
  constexpr int kShorter = 64, kLonger = 256;
  return Size<N>::admits(m) && Size<N>::admits(n) && tuner::lesser(m, n) <= kShorter && m <= kLonger && n <= kLonger;
}

}  // namespace spectral::small
