// The calls of `eigh`, `svd` and `qr`, as every family on both devices reads them. Every member is constexpr, so that a
// CUDA kernel can use it too. Inputs have any strides. An output that a call does not want has no memory.
//
// A kernel of `eigh` or `svd` that stores vectors signs them by `sign_of`, and then calls `settle` for each matrix
// whose values `need_settling`. It calls `give_up` for a matrix that is not finite or does not converge.
#pragma once
#include "conventions.h"
#include "tuner/matrices.h"

namespace spectral {

using tuner::Matrices;
using tuner::Matrix;

constexpr int kLargest = 128;  // of the shorter side of a matrix

template <class Scalar>
constexpr Matrix<Scalar> by_columns(Scalar* batch, int64_t matrix, int64_t rows, int64_t columns) {
  return {batch + matrix * rows * columns, 1, rows};
}

// Whether a matrix's first row starts with so many zeros.
template <class Scalar>
constexpr bool is_zero(Matrix<const Scalar> row, int64_t count) {
  for (int64_t j = 0; j < count; ++j)
    if (*row.at(0, j) != 0) return false;
  return true;
}

// A = V · diag(values) · Vᵀ, with ascending values. Only the lower triangle of A may be used.
template <class Scalar>
struct Eigh {
  constexpr explicit Eigh(const tuner::Call& call)
      : batch(call.dims[0]),
        n(call.dims[1]),
        a(call.buffers[0], call.strides),
        all_values(static_cast<Scalar*>(call.buffers[1])),
        all_vectors(static_cast<Scalar*>(call.buffers[2])),
        has_vectors(call.strides[3] == 0) {}

  constexpr Scalar* values(int64_t matrix) const { return all_values + matrix * n; }
  constexpr Matrix<Scalar> vectors(int64_t matrix) const { return by_columns(all_vectors, matrix, n, n); }
  // torch then redoes this matrix. Any first value that is not finite says the same.
  constexpr void give_up(int64_t matrix) const { *values(matrix) = kNan<Scalar>; }

  // value(i) is a scalar, or a vector with a matrix in each lane. So is the result.
  template <class Count, class Value>
  static constexpr auto need_settling(Count n, Value value) {
    auto found = value(n - 1) < value(0);
    for (int i = 1; i < n; ++i) found = found | (value(i) - value(i - 1) <= kLeastDivisor<Scalar>);
    return found;
  }

  // One thread calls this, once the matrix's values are stored. It is harmless where it is not needed.
  constexpr void settle(int64_t matrix) const {
    if (!has_exact_tie(a[matrix])) part_ties(values(matrix), 1, n, [](Scalar low, Scalar high) { return high - low; });
  }

  // LAPACK does not round the last rows if they are zero beside the diagonal, as in a padded or a diagonal matrix.
  // A tie among them is one that a program may count on, and torch's gradient is not finite either.
  constexpr bool has_exact_tie(Matrix<const Scalar> lower) const {
    for (int64_t i = n - 1; i >= 0; --i) {
      if (!is_zero(lower.from(i, 0), i)) return false;
      for (int64_t later = i + 1; later < n; ++later)
        if (*lower.at(i, i) == *lower.at(later, later)) return true;
    }
    return true;
  }

  int64_t batch, n;
  Matrices<const Scalar> a;
  Scalar *all_values, *all_vectors;
  bool has_vectors;
};

// A = U · diag(values) · Vᵀ, with k = min(m, n) descending values. U is m × u_columns, and V is n × v_columns.
// Each column of V has its own `sign_of`, and the first k of U change sign with them. U's others have their own.
template <class Scalar>
struct Svd {
  constexpr explicit Svd(const tuner::Call& call)
      : batch(call.dims[0]),
        m(call.dims[1]),
        n(call.dims[2]),
        k(tuner::lesser(m, n)),
        u_columns(call.strides[3] == 1 ? m : k),
        v_columns(call.strides[3] == 1 ? n : k),
        a(call.buffers[0], call.strides),
        all_u(static_cast<Scalar*>(call.buffers[1])),
        all_values(static_cast<Scalar*>(call.buffers[2])),
        all_v(static_cast<Scalar*>(call.buffers[3])),
        has_vectors(call.strides[3] != 2),
        v_is_by_columns(call.strides[4]) {}

  constexpr Scalar* values(int64_t matrix) const { return all_values + matrix * k; }
  constexpr Matrix<Scalar> u(int64_t matrix) const { return by_columns(all_u, matrix, m, u_columns); }
  // V itself, whose transpose the program gets.
  constexpr Matrix<Scalar> v(int64_t matrix) const {
    return v_is_by_columns ? by_columns(all_v, matrix, n, v_columns)
                           : by_columns(all_v, matrix, v_columns, n).transposed();
  }
  constexpr void give_up(int64_t matrix) const { *values(matrix) = kNan<Scalar>; }

  template <class Count, class Value>
  static constexpr auto need_settling(Count k, Value value) {
    auto found = value(k - 1) <= value(0) * kNoise<Scalar>;
    for (int i = 1; i < k; ++i) found = found | (value(i - 1) <= value(i));
    return found;
  }

  // One thread calls this, once the matrix's values and vectors are stored. It is harmless where it is not needed.
  constexpr void settle(int64_t matrix) const {
    Scalar *const first = values(matrix), *const last = first + k - 1;
    if (*last <= *first * kNoise<Scalar>) sign_last_of_u(matrix);
    // LAPACK does not round a diagonal matrix, nor the zeros that pad one. So there torch's ties are exact too.
    const int64_t padding =
        greater(zero_rows_at_end(a[matrix], m, n) - (m - k), zero_rows_at_end(a[matrix].transposed(), n, m) - (n - k));
    if (padding > 1 || is_diagonal(a[matrix])) return;
    // Unless the matrix is square, gradients also divide by the values themselves.
    if (m != n && padding < 1 && *last <= kLeastDivisor<Scalar>) {
      const Scalar least = *first * kEpsilon<Scalar> / (2 * k);
      for (Scalar* at = last; at > first && *at < least; --at) *at = least;
    }
    part_ties(last, -1, k, [](Scalar low, Scalar high) { return (high - low) * (high + low); });
  }

  // If rounding alone has decided the sign of uᵀ·A·v, then v does not fix that of u, so u takes its own.
  constexpr void sign_last_of_u(int64_t matrix) const {
    const Matrix<Scalar> left = u(matrix).from(0, k - 1), right = v(matrix).from(0, k - 1);
    if (sign_of<Scalar>(m, [&](int i) { return *left.at(i, 0); }) > 0) return;
    const Scalar size = greater(*values(matrix), kLeastDivisor<Scalar>), scale = size > 1 ? Scalar(0x1p-20) : 1 / size;
    Scalar sum = 0, magnitudes = 0;
    for (int64_t i = 0; i < m; ++i) {
      Scalar row = 0, row_magnitudes = 0;
      for (int64_t j = 0; j < n; ++j) {
        const Scalar term = *a[matrix].at(i, j) * scale * *right.at(j, 0);
        row += term, row_magnitudes += magnitude(term);
      }
      sum += *left.at(i, 0) * row, magnitudes += magnitude(*left.at(i, 0)) * row_magnitudes;
    }
    if (sum > 16 * kEpsilon<Scalar> * magnitudes) return;
    for (int64_t i = 0; i < m; ++i) *left.at(i, 0) = -*left.at(i, 0);
  }

  static constexpr int64_t zero_rows_at_end(Matrix<const Scalar> x, int64_t rows, int64_t columns) {
    int64_t count = 0;
    while (count < rows && is_zero(x.from(rows - 1 - count, 0), columns)) ++count;
    return count;
  }

  constexpr bool is_diagonal(Matrix<const Scalar> x) const {
    for (int64_t i = 0; i < m; ++i)
      for (int64_t j = 0; j < n; ++j)
        if (i != j && *x.at(i, j) != 0) return false;
    return true;
  }

  int64_t batch, m, n, k, u_columns, v_columns;
  Matrices<const Scalar> a;
  Scalar *all_u, *all_values, *all_v;
  bool has_vectors, v_is_by_columns;  // torch stores V by rows on a CPU, and by columns on a GPU
};

// A = Q · R, with k = min(m, n). Q is m × inner, and R is inner × n, with zeros stored below its diagonal.
// The signs are LAPACK's: a diagonal element of R has the opposite sign to the element that it replaces, unless all
// below that one are zero, and then there is no reflection. No matrix goes to torch, so a kernel must itself be right
// at any scale. If A is not finite, R must not be.
template <class Scalar>
struct Qr {
  constexpr explicit Qr(const tuner::Call& call)
      : batch(call.dims[0]),
        m(call.dims[1]),
        n(call.dims[2]),
        k(tuner::lesser(m, n)),
        inner(call.strides[3] == 1 ? m : k),
        a(call.buffers[0], call.strides),
        all_q(static_cast<Scalar*>(call.buffers[1])),
        all_r(static_cast<Scalar*>(call.buffers[2])),
        has_q(call.strides[3] != 2) {}

  constexpr Matrix<Scalar> q(int64_t matrix) const { return by_columns(all_q, matrix, m, inner); }
  constexpr Matrix<Scalar> r(int64_t matrix) const { return by_columns(all_r, matrix, inner, n); }

  int64_t batch, m, n, k, inner;
  Matrices<const Scalar> a;
  Scalar *all_q, *all_r;
  bool has_q;
};

}  // namespace spectral
