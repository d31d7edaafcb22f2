// What happens to a tile of sums before it leaves the registers: D = α·(earlier + sums) + β·C.
#pragma once
#include "operands.hpp"
#include "tuner/cpu/microkernel.h"

namespace matmul {

template <class Scalar>
struct Epilogue {
  Matrix<Scalar> d;
  Matrix<const Scalar> c = {};
  Scalar alpha = 1, beta = 0;
  Matrix<Scalar> earlier = {};  // the sums over earlier runs of k, if there were any

  static Epilogue of(const tuner::Product<Scalar>& product, int64_t matrix) {
    return {product.result(matrix), product.c[matrix], product.alpha, product.beta};
  }

  Epilogue from(int64_t i, int64_t j) const { return {d.from(i, j), c.from(i, j), alpha, beta}; }
  Epilogue transposed() const { return {d.transposed(), c.transposed(), alpha, beta}; }

  // For one of several runs of k. Each is summed from zero, which keeps a long sum accurate. They add up in `sums`.
  Epilogue for_run(bool is_first, bool is_last, Matrix<Scalar> sums) const {
    const Matrix<Scalar> before = {is_first ? nullptr : sums.data, sums.row_stride, sums.column_stride};
    if (is_last) return {d, c, alpha, beta, before};
    return {sums, {}, 1, 0, before};
  }

  // Finishes height × width sums that are in memory, at row i and column j. Any layout will do.
  __attribute__((noinline)) void finish_each(Matrix<const Scalar> sums, int64_t i, int64_t j, int64_t height,
                                             int64_t width) const {
    for (int64_t r = 0; r < height; ++r)
      for (int64_t e = 0; e < width; ++e) {
        const Scalar scaled = alpha * (earlier.data ? *sums.at(r, e) + *earlier.at(i + r, j + e) : *sums.at(r, e));
        *d.at(i + r, j + e) = beta == 0 ? scaled : scaled + beta * *c.at(i + r, j + e);
      }
  }

  // Finishes a tile whose last vector has at least one of the `width` columns.
  template <class Vector, int Rows, int Vectors>
  TUNER_INLINE void finish(tuner::Microtile<Vector, Rows, Vectors>& tile, int64_t i, int64_t j, int64_t height,
                           int64_t width) const {
    constexpr int kLanes = sizeof(Vector) / sizeof(Scalar);
    if (__builtin_expect(d.column_stride != 1 || (beta != 0 && c.column_stride != 1), false)) {
      Scalar sums[Rows][Vectors * kLanes];
      tile.for_each([&](Vector& x, int r, int v) TUNER_INLINE_LAMBDA { simd::store(sums[r] + v * kLanes, x); });
      return finish_each({sums[0], Vectors * kLanes, 1}, i, j, height, width);
    }
    const simd::FirstLanes<kLanes, Scalar> last(width - (Vectors - 1) * kLanes);
    if (earlier.data) add(tile, 1, earlier.at(i, j), earlier.row_stride, height, last);
    if (alpha != 1) tile.for_each([&](Vector& x, int, int) TUNER_INLINE_LAMBDA { x *= alpha; });
    if (beta != 0) add(tile, beta, c.at(i, j), c.row_stride, height, last);
    store(tile, d.at(i, j), d.row_stride, height, last);
  }

  template <class Vector, int Rows, int Vectors, int Lanes>
  TUNER_INLINE static void store(tuner::Microtile<Vector, Rows, Vectors>& tile, Scalar* to, int64_t stride,
                                 int64_t height, simd::FirstLanes<Lanes, Scalar> last) {
    TUNER_UNROLL
    for (int r = 0; r < Rows; ++r, to += stride) {
      if (r >= height) break;
      TUNER_UNROLL
      for (int v = 0; v < Vectors - 1; ++v) simd::store(to + v * Lanes, tile.x[r][v]);
      last.store(to + (Vectors - 1) * Lanes, tile.x[r][Vectors - 1]);
    }
  }

 private:
  template <class Vector, int Rows, int Vectors, int Lanes>
  TUNER_INLINE static void add(tuner::Microtile<Vector, Rows, Vectors>& tile, Scalar factor, const Scalar* from,
                               int64_t stride, int64_t height, simd::FirstLanes<Lanes, Scalar> last) {
    TUNER_UNROLL
    for (int r = 0; r < Rows; ++r) {
      TUNER_UNROLL
      for (int v = 0; v < Vectors - 1; ++v) tile.x[r][v] += factor * simd::load<Lanes>(from + v * Lanes);
      tile.x[r][Vectors - 1] += factor * last.load(from + (Vectors - 1) * Lanes);
      from = simd::afresh(r + 1 < height ? from + stride : from);
    }
  }
};

}  // namespace matmul
