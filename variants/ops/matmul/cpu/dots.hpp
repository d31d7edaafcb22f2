// A product as dot products, for a B whose columns are contiguous and an A with few rows. A vector's lanes are
// adjacent values of k, so B is read once, in place.
#pragma once
#include "parts.hpp"

namespace matmul {

template <class Scalar>
class Dots {
  static constexpr int kLanes = simd::kWidest<Scalar>, kRows = simd::kRegisters / 8, kColumns = 4;
  static constexpr int kNarrowest = simd::kNarrowest<Scalar>;
  using Vector = simd::Vector<kLanes, Scalar>;
  using Narrow = simd::Vector<kNarrowest, Scalar>;

 public:
  static constexpr int kFew = 32;  // the most rows of A
  static constexpr int kDepth = 64 * kLanes;

  // Of the copy of A that is made if its rows are not contiguous.
  static int64_t row_size(int64_t k) { return round_up(lesser(k, kDepth), kLanes); }

  static void multiply(const Part<Scalar>& part, Scalar* scratch) {
    for (int64_t p = 0; p < part.k; p += kDepth) {
      const int64_t depth = lesser(kDepth, part.k - p);
      const Epilogue<Scalar> run = part.epilogue.for_run(p == 0, p + depth == part.k, part.epilogue.d);
      Matrix<const Scalar> a = part.a.from(0, p);
      if (a.column_stride != 1) {
        pack<kLanes>(a, part.m, depth, scratch, row_size(depth));
        a = {scratch, row_size(depth), 1};
      }
      int64_t j = 0;
      // One row leaves registers for more columns, and more of them at once come sooner from memory.
      for (; part.m == 1 && j + 2 * kColumns <= part.n; j += 2 * kColumns)
        tile<1, 2 * kColumns>(a.data, 0, part.b.at(p, j), part.b.column_stride, depth, run, 0, j, 1);
      for (; j + kColumns <= part.n; j += kColumns) columns<kColumns>(a, part.b.from(p, j), part.m, depth, run, j);
      for (; j < part.n; ++j) columns<1>(a, part.b.from(p, j), part.m, depth, run, j);
    }
  }

  // A range of a batch in which A is one row and B one column, both contiguous and no longer than kDepth.
  __attribute__((noinline)) static void of_vectors(const Operands<Scalar>& all, int64_t first, int64_t end) {
    const Epilogue<Scalar> epilogue = {{all.d, 1, 1}, {all.c.first.data, all.c.stride, 1}, all.alpha, all.beta};
    for (int64_t i = first; i < end; ++i) tile<1, 1>(all.a[i].data, 0, all.b[i].data, 0, all.k, epilogue, i, 0, 1);
  }

 private:
  template <int Columns>
  static void columns(Matrix<const Scalar> a, Matrix<const Scalar> b, int64_t m, int64_t depth,
                      const Epilogue<Scalar>& epilogue, int64_t j) {
    for (int64_t i = 0; i < m; i += kRows)
      with_halves<kRows>(m - i, [&](auto rows) {
        tile<rows, Columns>(a.at(i, 0), a.row_stride, b.data, b.column_stride, depth, epilogue, i, j,
                            lesser(rows(), m - i));
      });
  }

  // Rows beyond `height` repeat the last.
  template <int Rows, int Columns>
  TUNER_WHOLE static void tile(const Scalar* a, int64_t a_stride, const Scalar* b, int64_t b_stride, int64_t depth,
                               const Epilogue<Scalar>& epilogue, int64_t i, int64_t j, int64_t height) {
    const Scalar *rows[Rows], *columns[Columns];
    TUNER_UNROLL
    for (int r = 0; r < Rows; ++r) rows[r] = a + lesser(r, height - 1) * a_stride;
    TUNER_UNROLL
    for (int c = 0; c < Columns; ++c) columns[c] = b + c * b_stride;
    tuner::Microtile<Vector, Rows, Columns> sums;
    // To the microkernel, the lanes are as many products of depth 1.
    const auto step = [&](auto load) TUNER_INLINE_LAMBDA {
      Vector left[Rows], right[Columns];
      TUNER_UNROLL
      for (int r = 0; r < Rows; ++r) left[r] = load(rows[r]);
      TUNER_UNROLL
      for (int c = 0; c < Columns; ++c) right[c] = load(columns[c]), simd::keep_in_register(right[c]);
      sums.template gemm<tuner::Sign::plus>(Matrix<Vector>{left, 1, 0}, Matrix<Vector>{right, 0, 1}, 1);
    };
    int64_t p = 0;
    for (; p + kLanes <= depth; p += kLanes)
      step([&](const Scalar* from) TUNER_INLINE_LAMBDA { return simd::load<kLanes>(from + p); });
    if (p < depth) {
      const simd::FirstLanes<kLanes, Scalar> rest(depth - p);
      step([&](const Scalar* from) TUNER_INLINE_LAMBDA { return rest.load(from + p); });
    }
    tuner::Microtile<Narrow, Rows, ceil_div(Columns, kNarrowest)> totals;
    totals.for_each([&](Narrow& total, int r, int v) TUNER_INLINE_LAMBDA {
      const auto sum = [&](int c) TUNER_INLINE_LAMBDA { return sums.x[r][(v * kNarrowest + c) % Columns]; };
      if constexpr (kNarrowest == 2) total = folded<kLanes>(pair_sums(sum(0), sum(1)));
      else total = folded<kLanes>(pair_sums(pair_sums(sum(0), sum(1)), pair_sums(sum(2), sum(3))));
    });
    epilogue.finish(totals, i, j, height, Columns);
  }

  // In each 16 bytes, the sums of adjacent lanes of a, and then those of b.
  TUNER_INLINE static Vector pair_sums(Vector a, Vector b) {
    constexpr auto lanes = std::make_integer_sequence<int, kLanes>();
    if constexpr (kNarrowest == 2) return simd::picked<0, 2>(a, b, lanes) + simd::picked<1, 3>(a, b, lanes);
    else return simd::picked<0, 2, 4, 6>(a, b, lanes) + simd::picked<1, 3, 5, 7>(a, b, lanes);
  }

  // The sum of a vector's pieces of 16 bytes.
  template <int Lanes>
  TUNER_INLINE static Narrow folded(simd::Vector<Lanes, Scalar> x) {
    if constexpr (Lanes == kNarrowest) return x;
    else return folded<Lanes / 2>(sum_of_halves(x, std::make_integer_sequence<int, Lanes / 2>()));
  }

  template <class Any, int... Lane>
  TUNER_INLINE static auto sum_of_halves(Any x, std::integer_sequence<int, Lane...>) {
    using Half = simd::Vector<sizeof...(Lane), Scalar>;
    return Half{x[Lane]...} + Half{x[sizeof...(Lane) + Lane]...};
  }
};

}  // namespace matmul
