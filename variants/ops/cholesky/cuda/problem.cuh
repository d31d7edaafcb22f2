// What every kernel is told: the matrices in global memory.
#pragma once
#include "tuner/cuda/launch.cuh"
#include "tuner/cuda/square.cuh"

namespace cholesky {

namespace cuda = tuner::cuda;
using cuda::Floats, cuda::Scalars, cuda::Square, cuda::View, cuda::multiply_add;
using cuda::Place, cuda::place_in_triangle, cuda::triangle;
using cuda::kAllLanes, cuda::kWarp, cuda::OuterLane, cuda::warp_index;
using tuner::ceil_div, tuner::lesser;

// A matrix's leading columns are subtracted from A product by product, without tensor cores. In a nearly singular
// matrix they cancel most of A, and a sum from zero would go on rounding at A's size. Later products are summed
// from zero, a square or a chunk at a time, because in other matrices the element stays large and they are small.
constexpr int kLeading = kWarp;

// The views start at the diagonal element of column `done`.
template <class T>
struct Problem {
  View<T> input, factor;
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
    return {{static_cast<T*>(call.buffers[0]), call.strides[0], call.strides[1], call.strides[2]},
            {static_cast<T*>(call.buffers[1]), n * n, 1, n},
            static_cast<int32_t*>(call.buffers[2]),
            static_cast<int>(call.dims[0]),
            static_cast<int>(n),
            0};
  }

  __host__ __device__ Problem from(int k) const {
    return {input.from(k), factor.from(k), info, batch, size - k, done + k};
  }

  // By one thread, for each diagonal tile in turn. `failed` counts from 1 at column `first`, or is 0.
  // A failed pivot turns the rest of its matrix into NaN, but changes no loop, wait or launch.
  __device__ void report(int64_t matrix, int first, int failed) const {
    if (done + first == 0 || (failed && info[matrix] == 0)) info[matrix] = failed ? done + first + failed : 0;
  }
};

// Zeroes the mirror image of the square at (i, j), which lies below the diagonal.
template <class T>
__device__ __forceinline__ void clear_mirror(const View<T>& factor, int i, int j, int size, int lane) {
  constexpr int kWide = 16 / sizeof(T), kLanes = kWarp / kWide;  // so many lanes take a column, 16 bytes each
  T* to = factor.data + i * factor.column_stride + j;
  if (size - i >= kWarp && factor.column_stride % kWide == 0 && reinterpret_cast<uintptr_t>(to) % 16 == 0) {
    to += lane / kLanes * factor.column_stride + lane % kLanes * kWide;
#pragma unroll 8
    for (int c = 0; c < kWarp; c += kWide, to += kWide * factor.column_stride) cuda::store(to, Scalars<T, kWide>{});
    return;
  }
  to += lane;
#pragma unroll 2
  for (int c = 0; c < lesser(kWarp, size - i); ++c, to += factor.column_stride) *to = 0;
}

}  // namespace cholesky
