// One matrix of `interleaved` that has too few others to fill the lanes with. Here they run down its columns.
//
// Each element sees the operations that it would see in a group, in the same order. So a result does not depend
// on the batch.
#pragma once
#include <math.h>
#include <string.h>

#include "rounding.hpp"

namespace cholesky {

template <class Scalar, int Lanes, int Columns>
class Lone {
  using Vector = simd::Vector<Lanes, Scalar>;
  static constexpr int kVectors = 4, kRows = kVectors * Lanes;  // a sum for each cycle of a multiply-add's latency

 public:
  static int64_t bytes(int64_t n) { return round_up((n + 1) * pitch_of(n) * sizeof(Scalar), 64); }

  // The working copy is column-major, and the rows' squares follow it. What lies above its diagonal or past row n is
  // scratch.
  TUNER_WHOLE static void potrf(const Batch<Scalar>& batch, int64_t matrix, void* memory) {
    const int64_t n = batch.n, pitch = pitch_of(n);
    const Input<Scalar> a = batch.input(matrix);
    Scalar* const copy = static_cast<Scalar*>(memset(memory, 0, bytes(n)));
    Scalar* const squares = copy + n * pitch;
    for (int64_t i = 0; i < n; ++i)
      for (int64_t j = 0; j <= i; ++j) copy[j * pitch + i] = *a.at(i, j);
    int32_t failed = 0;
    for (int64_t j = 0; j < n; ++j) {
      Scalar* const column = copy + j * pitch;
      const int64_t top = j / Lanes * Lanes;
      const int64_t left = j < n % Columns ? j : j - (j - n % Columns) % Columns;  // of a group's register tile
      for (int64_t i = top; i < n; i += kRows) reduce(column + i, copy + i, copy + j, left, j, pitch);
      const Scalar pivot = larger_pivot(column[j], *a.at(j, j), squares[j]);
      if (!(pivot > 0) && !failed) failed = j + 1;
      const Scalar root = simd::root(pivot), inverse = 1 / root;
      for (int64_t i = top; i < n; i += Lanes) {
        const Vector solved = simd::load<Lanes>(column + i) * inverse;
        simd::store(column + i, solved);
        simd::store(squares + i, simd::load<Lanes>(squares + i) + solved * solved);
      }
      Scalar* const to = batch.factor(matrix) + j * n;
      memset(to, 0, j * sizeof(Scalar));
      to[j] = root;
      memcpy(to + j + 1, column + j + 1, (n - j - 1) * sizeof(Scalar));
    }
    batch.info(matrix) = failed;
  }

 private:
  // A tile may start at the last vector. An odd number of vectors spreads a row over the cache's sets.
  static int64_t pitch_of(int64_t n) { return ((ceil_div(n, Lanes) + kVectors - 1) | 1) * Lanes; }

  // Subtracts the products of the columns before `left` in runs, and from there to j one by one.
  TUNER_INLINE static void reduce(Scalar* tile, const Scalar* own, const Scalar* pivot, int64_t left, int64_t j,
                                  int64_t pitch) {
    Microtile<Vector, 1, kVectors> registers;
    const auto each = [&](auto visit)
                          TUNER_INLINE_LAMBDA { registers.for_each_in(tuner::Matrix<Scalar>{tile, 0, 1}, visit); };
    const auto subtract = [&](int64_t k, int64_t end) TUNER_INLINE_LAMBDA {
      registers.template gemm<Sign::minus, 2>(Input<Scalar>{pivot + k * pitch, 1, pitch},
                                              Input<Scalar>{own + k * pitch, pitch, 1}, end - k);
    };
    subtract_in_runs<Vector>(0, left, each, subtract);
    subtract(left, j);
    each([](Vector& value, Scalar* stored) { simd::store(stored, value); });
  }
};

}  // namespace cholesky
