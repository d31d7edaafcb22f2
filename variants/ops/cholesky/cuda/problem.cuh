// What every kernel is told: the matrices in global memory.
#pragma once
#include "tuner/cuda/floats.cuh"
#include "tuner/cuda/launch.cuh"

namespace cholesky {

namespace cuda = tuner::cuda;
using cuda::Floats;
using tuner::ceil_div;
using tuner::lesser;

constexpr int kWarp = 32;
constexpr uint32_t kAllLanes = ~0u;

// A matrix's leading columns are subtracted from A product by product, on the fp32 cores. In a nearly singular
// matrix they cancel most of A, and a sum from zero would go on rounding at A's size. Later products are summed
// from zero, a square or a chunk at a time, because in other matrices the element stays large and they are small.
constexpr int kLeading = kWarp;

// Through a shuffle, so that the compiler knows that a branch on it keeps the warp whole. Nor
// does it then work out addresses ahead of every loop, and hold them in registers.
__device__ __forceinline__ int warp_index() { return __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0); }

// A batch of matrices with any strides and any alignment.
struct View {
  float* data;
  int64_t matrix_stride, row_stride, column_stride;

  __host__ __device__ float& operator()(int i, int j) const { return data[i * row_stride + j * column_stride]; }

  __host__ __device__ View matrix(int64_t index) const {
    return {data + index * matrix_stride, 0, row_stride, column_stride};
  }

  // The part below and to the right of (k, k).
  __host__ __device__ View from(int k) const {
    return {data + k * (row_stride + column_stride), matrix_stride, row_stride, column_stride};
  }

  // Whether four elements along a row, from a multiple of four, are one Floats<4>.
  __device__ bool has_row_quads() const {
    return column_stride == 1 && row_stride % 4 == 0 && reinterpret_cast<uintptr_t>(data) % 16 == 0;
  }
};

// The views start at the diagonal element of column `done`.
struct Problem {
  View input, factor;
  int32_t* info;
  int batch;
  int size;  // rows from here on
  int done;  // columns before these

  // The limit on n lies beyond the memory of any GPU, and keeps every count of tiles inside 32 bits.
  static bool fits(const int64_t* dims, int64_t largest = 1 << 20) {
    return dims[0] >= 1 && dims[0] <= cuda::kMostBlocks && dims[1] >= 1 && dims[1] <= largest;
  }

  static Problem of(const tuner::Call& call) {
    const int64_t n = call.dims[1];
    return {{static_cast<float*>(call.buffers[0]), call.strides[0], call.strides[1], call.strides[2]},
            {static_cast<float*>(call.buffers[1]), n * n, 1, n},
            static_cast<int32_t*>(call.buffers[2]),
            static_cast<int>(call.dims[0]),
            static_cast<int>(n),
            0};
  }

  __host__ __device__ Problem from(int k) const { return {input.from(k), factor.from(k), info, batch, size - k, done + k}; }

  // By one thread, for each diagonal tile in turn. `failed` counts from 1 at column `first`, or is 0.
  // A failed pivot turns the rest of its matrix into NaN, but changes no loop, wait or launch.
  __device__ void report(int64_t matrix, int first, int failed) const {
    if (done + first == 0 || (failed && info[matrix] == 0)) info[matrix] = failed ? done + first + failed : 0;
  }
};

// Of the lower triangle, numbered row by row.
constexpr int triangle(int rows) { return rows * (rows + 1) >> 1; }

struct Place {
  int row, column;
};

// The float estimate is off by one at most.
__device__ __forceinline__ Place place_in_triangle(int index) {
  const float square = 2.0f * index + 0.25f;
  int row = static_cast<int>(square * cuda::estimate_rsqrt(square) - 0.5f);
  if (triangle(row) > index) --row;
  if (triangle(row + 1) <= index) ++row;
  return {row, index - triangle(row)};
}

}  // namespace cholesky
