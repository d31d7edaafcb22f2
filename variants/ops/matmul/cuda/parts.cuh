// How a product is cut into parts, one for each block: tiles of D, and slices of k. With several slices, each has a
// matrix of its own in the workspace, and a second kernel adds those in an order that depends on the shape alone.
#pragma once
#include "tuner/cuda/floats.cuh"
#include "tuner/cuda/launch.cuh"
#include "tuner/product.h"

namespace matmul {

namespace cuda = tuner::cuda;
using cuda::Scalars;
using tuner::ceil_div, tuner::lesser, tuner::Matrix, tuner::Product, tuner::round_up;

constexpr int kThreads = 256;          // of every block but an engine's
constexpr int64_t kLargest = 1 << 30;  // of each size, so that an int can count a little past it

inline bool has_int_sizes(const int64_t* dims) {
  for (int axis = 0; axis < 4; ++axis)
    if (dims[axis] < 1 || dims[axis] > kLargest) return false;
  return true;
}

// The element of C, or 0 if β is 0.
template <class T>
__device__ __forceinline__ T addend(const Product<T>& product, int64_t matrix, int i, int j) {
  return product.beta != 0 ? *product.c[matrix].at(i, j) : T{0};
}

template <class T>
__device__ __forceinline__ T combined(const Product<T>& product, T sum, T addend) {
  return cuda::multiply_add(product.beta, addend, product.alpha * sum);
}

// The elements of D from (i, j) on, summed over `depth` columns of A from `first` on.
struct Part {
  int matrix, slice, i, j, first, depth;
};

// spaces.py works out the same slices.
struct Cut {
  static constexpr int kShortestSliced = 512;  // a shorter k does not pay for a second launch

  // It slices k as often as keeps the grid within `split_to` blocks, and leaves each slice about two steps or more.
  Cut(const int64_t* dims, int rows, int columns, int step, int split_to)
      : k(dims[3]), down(ceil_div(dims[1], rows)), across(ceil_div(dims[2], columns)) {
    const int wanted = k < kShortestSliced ? 1 : lesser(split_to / dims[0] / down / across, k / (2 * step));
    length = round_up(wanted > 1 ? ceil_div(k, wanted) : k, step);
    slices = ceil_div(k, length);
  }

  bool fits_grid(int64_t batch) const { return batch <= cuda::kMostBlocks / down / across / slices; }
  int64_t blocks(int64_t batch) const { return batch * down * across * slices; }

  // Blocks go down bands of eight rows of tiles, so that those which run together share operands in the L2 cache.
  template <int Rows, int Columns>
  __device__ __forceinline__ Part part(unsigned block) const {
    const unsigned tiles = down * across, tile = block % tiles, layer = block / tiles, band = 8u * across;
    const unsigned top = tile / band * 8, height = lesser(down - top, 8u), place = tile % band;
    const int slice = layer % slices, i = (top + place % height) * Rows, j = place / height * Columns;
    return {int(layer / slices), slice, i, j, slice * length, depth(slice)};
  }

  __device__ __forceinline__ int depth(int slice) const { return lesser(length, k - slice * length); }

  int k, down, across, length, slices;
};

// Writes a block's part of D from sum(row, column), with the lanes along the rows. Addends are loaded several at a
// time, because the compiler cannot move a load above a store.
template <int Rows, int Columns, int Threads, class T, class Sum>
__device__ __forceinline__ void write_part(const Product<T>& product, const Part& part, Sum sum) {
  constexpr int kApart = Threads / Columns, kTogether = lesser(ceil_div(Rows, kApart), 8);
  const int column = threadIdx.x % Columns, j = part.j + column, rows = lesser(int(product.m) - part.i, Rows);
  if (j >= product.n) return;
  const int first = threadIdx.x / Columns;
  const T* c = product.c[part.matrix].at(part.i + first, j);
  T* d = product.result(part.slice * product.batch + part.matrix).at(part.i + first, j);
#pragma unroll 1
  for (int top = first; top < rows; top += kTogether * kApart) {
    T addends[kTogether] = {};
    if (product.beta != 0) {
#pragma unroll
      for (int e = 0; e < kTogether; ++e, c += kApart * product.c.first.row_stride)
        if (top + e * kApart < rows) addends[e] = *c;
    }
#pragma unroll
    for (int e = 0, row = top; e < kTogether; ++e, row += kApart, d += kApart * product.n)
      if (row < rows) *d = combined(product, sum(row, column), addends[e]);
  }
}

template <class T>
struct Slices {
  Product<T> product;
  const T* sums;
  int count, ways;  // an element's slices are dealt to `ways` threads
};

template <class T>
__global__ void __launch_bounds__(kThreads) add_slices(Slices<T> slices) {
  auto& shares = cuda::shared_memory<T[kThreads]>();
  const Product<T>& product = slices.product;
  const int m = product.m, n = product.n, elements = product.batch * m * n;  // few, or k would not have been sliced
  const int width = kThreads / slices.ways, way = threadIdx.x / width, own = blockIdx.x * width + threadIdx.x % width;
  T sum = 0;
  if (own < elements) {
#pragma unroll 8
    for (int slice = way; slice < slices.count; slice += slices.ways) sum += slices.sums[slice * elements + own];
  }
  shares[threadIdx.x] = sum;
  __syncthreads();  // every share is there
  if (way > 0 || own >= elements) return;
  for (int other = width; other < kThreads; other += width) sum += shares[threadIdx.x + other];
  product.d[own] = combined(product, sum, addend(product, own / n / m, own / n % m, own % n));
}

template <class T>
int64_t slices_bytes(const int64_t* dims, const Cut& cut) {
  return cut.slices > 1 ? cut.slices * dims[0] * dims[1] * dims[2] * sizeof(T) : 0;
}

// Calls launch(product) to multiply the parts, and then adds the slices if there are several. `room` has slices_bytes.
template <class T, class Launch>
cudaError_t multiply_in_slices(const tuner::Call& call, const Cut& cut, void* room, Launch launch) {
  const Product<T> product(call);
  if (cut.slices == 1) return launch(product);
  Product<T> sliced = product;
  sliced.d = static_cast<T*>(room), sliced.alpha = 1, sliced.beta = 0;
  if (const cudaError_t status = launch(sliced)) return status;
  int ways = 1;
  while (ways < kThreads / 8 && ways * 8 < cut.slices) ways *= 2;  // eight adjacent threads still cover a sector
  cuda::Launcher launcher(add_slices<T>, kThreads, kThreads * sizeof(T), call.stream);
  return launcher(ceil_div(product.batch * product.m * product.n, kThreads / ways),
                  {product, sliced.d, cut.slices, ways});
}

}  // namespace matmul
