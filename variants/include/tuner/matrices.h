// Views of the matrices that a call holds. Every member is constexpr, so that a CUDA kernel can use it too.
#pragma once
#include "tuner/abi.h"

namespace tuner {

// One matrix. Its strides are in elements, and may be zero or negative.
template <class Scalar>
struct Matrix {
  Scalar* data;
  int64_t row_stride, column_stride;

  constexpr Scalar* at(int64_t i, int64_t j) const { return data + i * row_stride + j * column_stride; }
  constexpr Matrix from(int64_t i, int64_t j) const { return {at(i, j), row_stride, column_stride}; }
  constexpr Matrix transposed() const { return {data, column_stride, row_stride}; }
  // An n × n matrix with its rows and columns in the opposite order, which makes an upper triangle a lower one.
  constexpr Matrix reversed(int64_t n) const { return {at(n - 1, n - 1), -row_stride, -column_stride}; }
};

// A batch of them. `strides` are the batch's, the rows' and the columns'.
template <class Scalar>
struct Matrices {
  constexpr Matrices(void* buffer, const int64_t* strides)
      : first{static_cast<Scalar*>(buffer), strides[1], strides[2]}, stride(strides[0]) {}
  constexpr Matrices(Matrix<Scalar> first, int64_t stride) : first(first), stride(stride) {}

  constexpr Matrix<Scalar> operator[](int64_t matrix) const {
    return {first.data + matrix * stride, first.row_stride, first.column_stride};
  }

  Matrix<Scalar> first;
  int64_t stride;
};

// The k columns of each system of a batch, in groups of `width`. There are several groups where one matrix was
// broadcast over several matrices of right-hand sides. `strides` are the batch's, the groups', the rows' and the
// columns'.
template <class Scalar>
struct Columns {
  constexpr Columns(void* buffer, const int64_t* strides, int64_t width)
      : data(static_cast<Scalar*>(buffer)),
        batch_stride(strides[0]),
        group_stride(strides[1]),
        row_stride(strides[2]),
        column_stride(strides[3]),
        width(width) {}

  // The first element of column j.
  constexpr Scalar* column(int64_t matrix, int64_t j) const {
    return data + matrix * batch_stride +
           (j < width ? j * column_stride : j / width * group_stride + j % width * column_stride);
  }

  Scalar* data;
  int64_t batch_stride, group_stride, row_stride, column_stride, width;
};

// The arguments of `solve_triangular`, A·X = B, and of `cholesky_solve`, A·Aᵀ·X = B. In the second, no flag is set.
template <class Scalar>
struct Solve {
  constexpr explicit Solve(const Call& call)
      : batch(call.dims[0]),
        n(call.dims[1]),
        k(call.dims[2]),
        a(call.buffers[0], call.strides),
        b(call.buffers[1], call.strides + 3, call.strides[11]),
        x(call.buffers[2], call.strides + 7, call.strides[11]),
        upper(call.strides[12]),
        unitriangular(call.strides[13]) {}

  int64_t batch, n, k;
  Matrices<const Scalar> a;
  Columns<const Scalar> b;
  Columns<Scalar> x;  // dense, with a stride of 1 along either its rows or its columns
  bool upper, unitriangular;
};

}  // namespace tuner
