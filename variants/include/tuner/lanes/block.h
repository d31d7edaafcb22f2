// What an algorithm on lanes is written with. It is written once, for a type `Real` that holds one number of each
// matrix of a *group*: a SIMD vector under cpu.h, and a scalar under cuda.cuh, where a group is a warp. One of those
// two headers comes first, and brings the batch loop, the group and the functions of Reals.
//
// An algorithm is a type with these members:
//
//   using Scalar = …;
//   static bool supports(const int64_t* dims);     dims[0] is the batch
//   static int64_t elements(const int64_t* dims);  the `room` of each block with a run-time size, and beyond those
//                                                  that it has by then, that of each fixed block that it moves
//   static double flops(const int64_t* dims);      of one problem, roughly
//   explicit Algorithm(const Call&);               runs on the host, and the result is copied to the GPU
//   template <class Group> TUNER_LANES void operator()(Group& group) const;
//
// A group has these members. All its lanes must call them together, so no call may depend on the data.
//
//   Group::Real
//   block(rows, columns)      a Block that is not initialised, and lasts as long as this copy of the group
//   load(matrices, block)     from matrices of Scalar or int32_t with any strides
//   store(matrices, block)    to such matrices with a row or column stride of 1, or to a column-major batch's address
//   each_matrix(mask, visit)  calls visit(number in the batch) where the mask is set, and it may change what is stored
//
// Pivots and other small integers are Reals too. Lanes past the end of the batch repeat its last matrix.
#pragma once
#include <type_traits>

#include "tuner/matrices.h"

namespace tuner::lanes {

// A size that is Fixed at compile time, or, if that is 0, known at run time.
template <int Fixed>
struct Size {
  static constexpr int kFixed = Fixed;

  constexpr Size(int64_t = Fixed) {}
  constexpr operator int() const { return Fixed; }
  static constexpr bool admits(int64_t size) { return size == Fixed; }

  // Calls visit(i) for first ≤ i < last ≤ the size. It is unrolled whole, so that blocks stay in registers.
  template <class Visit>
  TUNER_LANES void each(int first, int last, Visit visit) const {
    TUNER_UNROLL_WHOLE
    for (int i = 0; i < Fixed; ++i)
      if (i >= first && i < last) visit(i);
  }

  template <class Visit>
  TUNER_LANES void each(Visit visit) const {
    each(0, Fixed, visit);
  }
};

template <>
struct Size<0> {
  static constexpr int kFixed = 0;

  constexpr Size(int64_t size) : size(size) {}
  constexpr operator int() const { return size; }
  static constexpr bool admits(int64_t size) { return size >= 1; }

  template <class Visit>
  TUNER_LANES void each(int first, int last, Visit visit) const {
    TUNER_KEEP_LOOP
    for (int i = first; i < last; ++i) visit(i);
  }

  template <class Visit>
  TUNER_LANES void each(Visit visit) const {
    each(0, size, visit);
  }

  int size;
};

constexpr int64_t room(int64_t rows, int64_t columns) { return pitch_for(rows) * columns; }

// A column-major matrix of Reals. With two fixed sizes it is a value, which stays in registers if every index comes
// from `each`. Otherwise it is a view of the group's memory, whose run-time sizes may be lowered.
template <class Real, int Rows, int Columns, bool IsFixed = Rows && Columns>
struct Block {
  static constexpr bool kIsFixed = true;

  TUNER_LANES Real& operator()(int i, int j = 0) { return at[j * Rows + i]; }
  TUNER_LANES const Real& operator()(int i, int j = 0) const { return at[j * Rows + i]; }

  Size<Rows> rows;
  Size<Columns> columns;
  Real at[Rows * Columns];
};

template <class Real, int Rows, int Columns>
struct Block<Real, Rows, Columns, false> {
  static constexpr bool kIsFixed = false;

  TUNER_LANES Real& operator()(int i, int j = 0) const { return at[(Offset{j} * pitch + i) * kSpacing]; }

  Size<Rows> rows;
  Size<Columns> columns;
  Real* at;
  Offset pitch;
};

// Calls visit(i, j) for each element.
template <class Any, class Visit>
TUNER_LANES void each_element(const Any& block, Visit visit) {
  block.columns.each([&](int j) { block.rows.each([&](int i) { visit(i, j); }); });
}

// The members of a group that do not depend on the platform. Mover is the group itself, which has `read` and `write`
// for blocks in memory. A fixed block passes through the memory that is still free.
template <class Mover, class Lane>
class GroupBase {
 public:
  using Real = Lane;

  TUNER_LANES explicit GroupBase(Real* memory) : free_(memory) {}

  template <int Rows, int Columns>
  TUNER_LANES Block<Real, Rows, Columns> block(Size<Rows> rows, Size<Columns> columns) {
    if constexpr (Rows && Columns) {
      Block<Real, Rows, Columns> uninitialised;
      return uninitialised;
    } else {
      Real* const own = free_;
      free_ += room(rows, columns) * kSpacing;
      return {rows, columns, own, Offset(pitch_for(rows))};
    }
  }

  template <class Element, class Any>
  TUNER_LANES void load(const Matrices<const Element>& from, Any& to) {
    if constexpr (Any::kIsFixed)
      if (mover().read_directly(from, to)) return;
    const InMemory copy = in_memory(to);
    mover().read(from, copy);
    if constexpr (Any::kIsFixed) each_element(to, [&](int i, int j) { to(i, j) = copy(i, j); });
  }

  template <class Element, class Any>
  TUNER_LANES void store(const Matrices<Element>& to, const Any& from) {
    const InMemory copy = in_memory(from);
    if constexpr (Any::kIsFixed) {
      if (mover().write_directly(to, from)) return;
      each_element(from, [&](int i, int j) { copy(i, j) = from(i, j); });
    }
    mover().write(to, copy);
  }

  template <class Element, class Any>
  TUNER_LANES void store(Element* to, const Any& from) {
    const int64_t strides[] = {int64_t{from.rows} * from.columns, 1, from.rows};
    store(Matrices<Element>(to, strides), from);
  }

  // One number for each matrix, such as its `info`.
  template <class Element>
  TUNER_LANES void store_number(Element* to, Real number) {
    store(to, Block<Real, 1, 1>{{}, {}, {number}});
  }

 protected:
  using InMemory = Block<Real, 0, 0>;

 private:
  TUNER_LANES Mover& mover() { return static_cast<Mover&>(*this); }

  template <class Any>
  TUNER_LANES InMemory in_memory(const Any& block) const {
    if constexpr (Any::kIsFixed) return {int{block.rows}, int{block.columns}, free_, block.rows};
    else return {int{block.rows}, int{block.columns}, block.at, block.pitch};
  }

  Real* free_;
};

}  // namespace tuner::lanes
