// An engine multiplies chunks into a Span × Span square of sums, held in the registers of 2 · Span threads.
// It is a class template <class T, int Span, bool Split> with these, beside the defaults below:
//
//   Format                           of its chunks: see formats.cuh
//   Sums                             zero when made
//   multiply(sums, rows, columns)    the chunks may be overwritten after the next barrier, unless kHoldsStage
//   each(sums, visit)                calls visit(square's row, square's column, row in it, column in it,
//                                    pointer to kAdjacent sums)
#pragma once
#include "tuner/cuda/gemm/formats.cuh"
#include "tuner/cuda/warps.cuh"

namespace tuner::cuda::gemm::engine {

struct Engine {
  using Scalar = float;                       // an engine that also serves other types T says so here
  static constexpr int kAdjacent = 1;         // how many sums of one row `each` visits at once
  static constexpr bool kReadsAsync = false;  // whether ordinary stores to a stage need a proxy fence
  static constexpr bool kHoldsStage = false;  // whether it reads a stage until the next `multiply` or `drain` returns

  struct Shared {};

  // Every thread calls each of these once, first and last.
  template <class Any>
  __device__ __forceinline__ void open(Any&) {}
  __device__ __forceinline__ void close() {}

  // After each run of chunks.
  template <class Any>
  __device__ __forceinline__ void drain(Any&) {}

  // Before `each`. Further runs may follow, and then another call.
  template <class Any>
  __device__ __forceinline__ void finish(Any&) {}
};

// The same engine, with its low halves lifted by kFullLift if it has any.
template <class Any>
struct Lifted : Any {};

// A row is four steps of 32 bytes. Split, the first two are the high parts and the others the low.
// Tensor cores truncate as they add, and that bias would grow along a sum. So a chunk's products start
// from zero, the small ones first, and are then folded in by a rounding fp32 addition.
template <bool Split, class Product>
__device__ __forceinline__ void each_product(Product product) {
  if constexpr (Split) {
    product(2, 0, false), product(3, 1, true), product(0, 2, true), product(1, 3, true);
    product(0, 0, true), product(1, 1, true);
  } else {
    product(0, 0, false), product(1, 1, true), product(2, 2, true), product(3, 3, true);
  }
}

// Visits a warp's 16 rows from `row` on, held as one mma.m16n8 result after another from square `across`.
// Rows and columns are in the order of ForTensorCores.
template <int Count, class Visit>
__device__ __forceinline__ void each_in_band(float (&sums)[Count], int row, int across, Visit visit) {
  const int g = ForTensorCores::tile_row(threadIdx.x % kWarp / 4), t = threadIdx.x % 4;
#pragma unroll
  for (int e = 0; e < Count; ++e)
    visit(row / kWarp, across + e / 16, row % kWarp + g + e / 2 % 2 * 8, e / 4 % 4 * 8 + t + e % 2 * 4, &sums[e]);
}

}  // namespace tuner::cuda::gemm::engine
