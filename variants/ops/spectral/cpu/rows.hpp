// The working copies of matrices, whose rows are whole vectors, and the ways into and out of them.
#pragma once
#include "spectral/problem.h"
#include "tuner/cpu/simd.h"

namespace spectral::cpu {

namespace simd = tuner::simd;
using tuner::ceil_div;
using tuner::lesser;
using tuner::round_up;

// Hands out pieces of scratch memory. One that starts at 0 measures how much its takers need.
struct Arena {
  template <class Element>
  Element* take(int64_t count) {
    const uintptr_t piece = next;
    next += round_up(count * sizeof(Element), 64);
    return reinterpret_cast<Element*>(piece);
  }

  uintptr_t next = 0;
};

// The powers of two that bring magnitudes to about 2⁴⁰. Sums of their squares cannot overflow, and only elements that
// are far too small to matter underflow when they are squared.
template <int Lanes, class Scalar>
TUNER_INLINE simd::Vector<Lanes, Scalar> scales_for(simd::Vector<Lanes, Scalar> largest) {
  constexpr int kShift = sizeof(Scalar) == 4 ? 23 : 52, kBias = sizeof(Scalar) == 4 ? 127 : 1023;
  using Integers = simd::Integers<Lanes, Scalar>;
  const Integers wanted = 2 * kBias + 40 - (simd::load_as<Integers>(&largest) >> kShift);
  const Integers most = Integers{} + (2 * kBias - 1), bits = (wanted < most ? wanted : most) << kShift;
  return simd::load<Lanes>(reinterpret_cast<const Scalar*>(&bits));
}

template <int Lanes, class Scalar>
void multiply_by(Scalar factor, Scalar* x, int64_t count) {
#pragma omp simd simdlen(Lanes)
  for (int64_t i = 0; i < count; ++i) x[i] *= factor;
}

// A row-major matrix. Its rows are padded with zeros to whole vectors, and their number to a multiple of kPadded.
template <class Scalar, int Lanes>
struct Rows {
  using Vector = simd::Vector<Lanes, Scalar>;
  static constexpr int kPadded = 8;

  // An odd number of vectors, so that a column spreads over all the sets of a cache.
  static int64_t stride_for(int64_t columns) {
    const int64_t vectors = ceil_div(columns, Lanes);
    return (vectors > 2 ? vectors | 1 : vectors) * Lanes;
  }
  static int64_t elements(int64_t rows, int64_t columns) { return round_up(rows, kPadded) * stride_for(columns); }

  Rows(Scalar* data, int64_t rows, int64_t columns)
      : data(data), rows(rows), columns(columns), stride(stride_for(columns)) {}
  Rows(Arena& arena, int64_t rows, int64_t columns)
      : Rows(arena.take<Scalar>(elements(rows, columns)), rows, columns) {}

  Scalar* operator[](int64_t row) const { return data + row * stride; }
  Vector load(int64_t row, int64_t column) const { return simd::load<Lanes>((*this)[row] + column); }
  Matrix<Scalar> from(int64_t row = 0, int64_t column = 0) const { return {(*this)[row] + column, stride, 1}; }
  void clear() const { memset(data, 0, elements(rows, columns) * sizeof(Scalar)); }

  // The largest magnitude in each of the columns of one vector. It ignores NaN.
  Vector largest_from(int64_t column) const {
    const auto larger = [](Vector x, Vector most) { return x > most ? x : most; };
    Vector most[4] = {};
    for (int64_t row = 0; row < rows; row += 4) {
      TUNER_UNROLL
      for (int r = 0; r < 4; ++r) {
        const Vector x = load(lesser(row + r, rows - 1), column);
        most[r] = larger(larger(x, -x), most[r]);
      }
    }
    return larger(larger(most[0], most[1]), larger(most[2], most[3]));
  }

  // Multiplies the matrix by the power of two that `scales_for` has for its largest element, and returns that.
  __attribute__((noinline)) Scalar normalise() const {
    Vector scales = scales_for<Lanes, Scalar>(Vector{});
    for (int64_t j = 0; j < columns; j += Lanes) {
      const Vector here = scales_for<Lanes, Scalar>(largest_from(j));
      scales = here < scales ? here : scales;
    }
    Scalar scale = scales[0];
    for (int lane = 1; lane < Lanes; ++lane) scale = lesser(scale, scales[lane]);
    multiply_by<Lanes>(scale, data, rows * stride);
    return scale;
  }

  void scale_from(int64_t column, Vector factors) const {
    for (int64_t row = 0; row < rows; ++row) simd::store((*this)[row] + column, load(row, column) * factors);
  }

  Scalar* data;
  int64_t rows, columns, stride;
};

// Calls visit(vectors, first column) for strips that cover the columns. `vectors` is a constant, of at most Widest.
template <int Lanes, int Widest, class Visit>
TUNER_INLINE void in_strips(int64_t first, int64_t end, Visit visit) {
  for (; end - first > (Widest - 1) * Lanes; first += Widest * Lanes)
    visit(std::integral_constant<int, Widest>(), first);
  if constexpr (Widest > 1) in_strips<Lanes, Widest - 1>(first, end, visit);
}

template <int Lanes, class Scalar>
TUNER_INLINE Scalar sum_of(simd::Vector<Lanes, Scalar> x) {
  if constexpr (Lanes == 2) {
    return x[0] + x[1];
  } else {
    simd::Vector<Lanes / 2, Scalar> halves[2];
    memcpy(halves, &x, sizeof x);
    return sum_of<Lanes / 2, Scalar>(halves[0] + halves[1]);
  }
}

template <int Lanes, class Scalar>
TUNER_INLINE Scalar dot(const Scalar* x, const Scalar* y, int64_t count) {
  simd::Vector<Lanes, Scalar> sums = {};
  int64_t i = 0;
  for (; i + Lanes <= count; i += Lanes) sums += simd::load<Lanes>(x + i) * simd::load<Lanes>(y + i);
  Scalar sum = sum_of<Lanes, Scalar>(sums);
  for (; i < count; ++i) sum += x[i] * y[i];
  return sum;
}

// `to` has a stride of 1 along its rows or its columns, and `from` has any strides.
template <int Lanes, class Scalar>
__attribute__((noinline)) void copy(Matrix<const Scalar> from, Matrix<Scalar> to, int64_t rows, int64_t columns) {
  if (to.column_stride != 1) from = from.transposed(), to = to.transposed(), std::swap(rows, columns);
  // In both quick ways, the last piece overlaps the one before it.
  if (columns >= Lanes && from.column_stride == 1) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t next = 0; next < columns; next += Lanes) {
        const int64_t j = lesser(next, columns - Lanes);
        simd::store(to.at(i, 0) + j, simd::load<Lanes>(from.at(i, 0) + j));
      }
    }
  } else if (columns >= Lanes && rows >= 4 && from.row_stride == 1) {
    // The outer loop is along the longer side, so that each line of either matrix is used up while it is in the cache.
    for (int64_t band = 0, width = rows < columns ? Lanes : columns; band < columns; band += width) {
      for (int64_t next_row = 0; next_row < rows; next_row += 4) {
        for (int64_t next = band; next < band + width; next += Lanes) {
          const int64_t i = lesser(next_row, rows - 4), j = lesser(next, columns - Lanes);
          simd::Vector<Lanes, Scalar> four[4];
          simd::load_transposed<Lanes>(four, [&](int lane) { return from.data + i + (j + lane) * from.column_stride; });
          TUNER_UNROLL
          for (int r = 0; r < 4; ++r) simd::store(to.at(i + r, 0) + j, four[r]);
        }
      }
    }
  } else if (columns < Lanes && Lanes > simd::kNarrowest<Scalar> && columns >= simd::kNarrowest<Scalar>) {
    copy<simd::kNarrowest<Scalar>>(from, to, rows, columns);
  } else {
    if (rows > columns) from = from.transposed(), to = to.transposed(), std::swap(rows, columns);
    for (int64_t i = 0; i < rows; ++i)
      for (int64_t j = 0; j < columns; ++j) *to.at(i, j) = *from.at(i, j);
  }
}

template <class Scalar>
Matrix<const Scalar> read_only(Matrix<Scalar> x) {
  return {x.data, x.row_stride, x.column_stride};
}

template <int Lanes, class Scalar>
void copy(Matrix<Scalar> from, Matrix<Scalar> to, int64_t rows, int64_t columns) {
  copy<Lanes, Scalar>(read_only(from), to, rows, columns);
}

}  // namespace spectral::cpu
