// Matrices in global memory, and the numbering of a lower triangle.
#pragma once
#include "tuner/cuda/instructions.cuh"

namespace tuner::cuda {

// A batch of matrices with any strides and any alignment.
template <class T>
struct View {
  T* data;
  int64_t matrix_stride, row_stride, column_stride;

  __host__ __device__ T& operator()(int i, int j) const { return data[i * row_stride + j * column_stride]; }

  __host__ __device__ View matrix(int64_t index) const {
    return {data + index * matrix_stride, 0, row_stride, column_stride};
  }

  // The part below and to the right of (k, k).
  __host__ __device__ View from(int k) const {
    return {data + k * (row_stride + column_stride), matrix_stride, row_stride, column_stride};
  }

  // Whether four elements along a row, from a multiple of four, can be loaded as one Scalars<T, 4>.
  __device__ bool has_row_quads() const {
    constexpr int kIn16Bytes = 16 / sizeof(T);
    return column_stride == 1 && row_stride % kIn16Bytes == 0 && reinterpret_cast<uintptr_t>(data) % 16 == 0;
  }
};

// The number of elements in a lower triangle. They are numbered row by row.
constexpr int triangle(int rows) { return rows * (rows + 1) >> 1; }

struct Place {
  int row, column;
};

// The float estimate is off by one at most.
__device__ __forceinline__ Place place_in_triangle(int index) {
  const float square = 2.0f * index + 0.25f;
  int row = static_cast<int>(square * estimate_rsqrt(square) - 0.5f);
  if (triangle(row) > index) --row;
  if (triangle(row + 1) <= index) ++row;
  return {row, index - triangle(row)};
}

}  // namespace tuner::cuda
