// Puts values and vectors in order, and gives the vectors their signs.
#pragma once
#include "rows.hpp"

namespace spectral::cpu {

class Order {
 public:
  Order(Arena& arena, int n) : n_(n), places_(arena.take<int>(n)) {}

  int operator[](int i) const { return places_[i]; }

  // Equal values keep their order, so the vectors of an identity are an identity.
  template <class Precedes>
  void sort(const double* values, Precedes precedes) const {
    for (int i = 0; i < n_; ++i) {
      int at = i;
      for (; at > 0 && precedes(values[i], values[places_[at - 1]]); --at) places_[at] = places_[at - 1];
      places_[at] = i;
    }
  }

  // Makes the rows of one matrix the columns of a column-major one.
  template <class Scalar, int Lanes>
  void gather(Rows<Scalar, Lanes> from, Matrix<Scalar> to) const {
    for (int i = 0; i < n_; ++i) memcpy(to.at(0, i), from[places_[i]], n_ * sizeof(Scalar));
  }

 private:
  int n_;
  int* places_;
};

// It takes matrices with a stride of 1 along their rows or their columns, and at most `size` of either.
template <class Scalar, int Lanes>
class Signs {
 public:
  Signs(Arena& arena, int64_t size) : weights_(arena.take<Scalar>(size)), signs_(arena.take<Scalar>(size)) {}

  // Gives each column its `sign_of`.
  __attribute__((noinline)) void follow_rule(Matrix<Scalar> x, int64_t rows, int64_t columns) const {
    Scalar *const weights = weights_, *const sums = signs_;
#pragma omp simd
    for (int64_t i = 0; i < rows; ++i) weights[i] = weight<Scalar>(i);
    for (int64_t j = 0; j < columns; ++j) sums[j] = x.row_stride == 1 ? dot<Lanes>(x.at(0, j), weights, rows) : 0;
    for (int64_t i = 0; i < rows && x.row_stride != 1; ++i) {
      const Scalar *const row = x.at(i, 0), factor = weights[i];
#pragma omp simd
      for (int64_t j = 0; j < columns; ++j) sums[j] += factor * row[j];
    }
    for (int64_t j = 0; j < columns; ++j) signs_[j] = sums[j] < 0 ? -1 : 1;
    repeat(x, rows, columns);
  }

  // Changes the signs of the same columns in another matrix.
  __attribute__((noinline)) void repeat(Matrix<Scalar> x, int64_t rows, int64_t columns) const {
    const Scalar* const signs = signs_;
    for (int64_t j = 0; j < columns && x.row_stride == 1; ++j) multiply_by<Lanes>(signs[j], x.at(0, j), rows);
    for (int64_t i = 0; i < rows && x.row_stride != 1; ++i) {
      Scalar* const row = x.at(i, 0);
#pragma omp simd
      for (int64_t j = 0; j < columns; ++j) row[j] *= signs[j];
    }
  }

 private:
  Scalar *weights_, *signs_;
};

}  // namespace spectral::cpu
