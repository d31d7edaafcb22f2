// The gemm microkernel, which multiplies matrices in every CPU kernel, and the trsm microkernel that follows it.
//
// Both work on a *microtile* of vectors in registers. The operands' element type says what a vector's lanes are:
//
//   scalars   adjacent columns of one matrix. A's elements are broadcast, and B's column stride must be 1.
//   vectors   one element of as many matrices, as lanes.h lays them out.
//
// Everything is inlined, so strides that are constants cost nothing, and registers that the caller never reads are
// never computed. That makes gemm a syrk for a caller that reads one triangle.
#pragma once
#include "tuner/cpu/memory.h"
#include "tuner/cpu/simd.h"
#include "tuner/matrices.h"

namespace tuner {

enum class Sign { plus, minus };

struct Nothing {
  template <class Any>
  void operator()(Any) const {}
};

template <class Vector, int Rows, int Columns>
struct Microtile {
  Vector x[Rows][Columns] = {};

  // Calls visit(register, column) along row r.
  template <class Visit>
  TUNER_INLINE void for_each_in_row(int r, Visit visit) {
    TUNER_UNROLL
    for (int c = 0; c < Columns; ++c) visit(x[r][c], c);
  }

  // Calls visit(register, row, column).
  template <class Visit>
  TUNER_INLINE void for_each(Visit visit) {
    TUNER_UNROLL
    for (int r = 0; r < Rows; ++r)
      for_each_in_row(r, [&](Vector& value, int c) TUNER_INLINE_LAMBDA { visit(value, r, c); });
  }

  // Calls visit(register, its place in C) in the first `height` rows. C is laid out as B is.
  template <class C, class Visit>
  TUNER_INLINE void for_each_in(Matrix<C> c, Visit visit, int64_t height = Rows) {
    TUNER_UNROLL
    for (int r = 0; r < Rows; ++r, c.data += c.row_stride) {
      if (r >= height) break;
      c.data = simd::afresh(c.data);
      for_each_in_row(r, [&](Vector& value, int v) TUNER_INLINE_LAMBDA { visit(value, place(c, v)); });
    }
  }

  TUNER_INLINE Microtile<Vector, Columns, Rows> transposed() {
    Microtile<Vector, Columns, Rows> other;
    for_each([&](Vector& value, int r, int c) { other.x[c][r] = value; });
    return other;
  }

  // x ±= A · B, one product after another. A is height × depth, and further rows of the tile repeat its last.
  // It needs Columns + 1 registers beside the tile's. Before each product, the sweep takes a step, and `also` is called
  // with that column of A.
  template <Sign sign, int Unroll = 1, class A, class B, class Sweeping = Sweep<1, kNoPrefetch>, class Also = Nothing>
  TUNER_INLINE void gemm(Matrix<A> a, Matrix<B> b, int64_t depth, Sweeping&& sweep = {}, int64_t height = Rows,
                         Also also = {}) {
    static_assert(Unroll == 1 || Unroll == 2 || Unroll == 4, "the loop is unrolled 1, 2 or 4 times");
    int64_t offsets[Rows];
    TUNER_UNROLL
    for (int r = 0; r < Rows; ++r) offsets[r] = lesser(r, height - 1) * a.row_stride;
    auto own_sweep = sweep;  // a copy can stay in registers
    const auto rank_one_update = [&]() TUNER_INLINE_LAMBDA {
      own_sweep.step();
      also(a.data);
      Vector row[Columns];
      TUNER_UNROLL
      for (int c = 0; c < Columns; ++c) row[c] = simd::load_as<Vector>(place(b, c));
      TUNER_UNROLL
      for (int r = 0; r < Rows; ++r) {
        auto factor = a.data[offsets[r]];
        if constexpr (sizeof factor == sizeof(Vector)) simd::keep_in_register(factor);
        add_to_row<sign>(r, factor, row);
      }
      a.data += a.column_stride, b.data += b.row_stride;
    };
    if constexpr (Unroll > 1) asm("" : "+r"(depth));  // if g++ knows a long depth, it spills from the loop
    // g++ takes a template parameter in this pragma only from version 14.
    if constexpr (Unroll == 4) {
#pragma GCC unroll 4
      for (; depth > 0; --depth) rank_one_update();
    } else if constexpr (Unroll == 2) {
#pragma GCC unroll 2
      for (; depth > 0; --depth) rank_one_update();
    } else {
      for (; depth > 0; --depth) rank_one_update();
    }
    sweep = own_sweep;
  }

  // Forward substitution in the first `height` rows. Row r gets ± lower(r, k) · row k for each k < r, and finish(r)
  // must then turn it into the solution. The diagonal is thus the caller's, who may multiply by an inverse or take a
  // pivot.
  template <Sign sign, class A, class Finish>
  TUNER_INLINE void trsm(Matrix<A> lower, Finish finish, int64_t height = Rows) {
    TUNER_UNROLL
    for (int r = 0; r < Rows; ++r) {
      if (r >= height) break;
      const A* const factors = simd::afresh(lower.at(r, 0));
      TUNER_UNROLL
      for (int k = 0; k < r; ++k) add_to_row<sign>(r, factors[k * lower.column_stride], x[k]);
      finish(r);
    }
  }

 private:
  // Where vector number v of a matrix's first row begins.
  template <class Element>
  TUNER_INLINE static Element* place(Matrix<Element> matrix, int v) {
    return matrix.at(0, v * int(sizeof(Vector) / sizeof(Element)));
  }

  template <Sign sign, class Factor>
  TUNER_INLINE void add_to_row(int r, Factor factor, const Vector (&row)[Columns]) {
    TUNER_UNROLL
    for (int c = 0; c < Columns; ++c)
      x[r][c] = sign == Sign::plus ? x[r][c] + row[c] * factor : x[r][c] - row[c] * factor;
  }
};

}  // namespace tuner
