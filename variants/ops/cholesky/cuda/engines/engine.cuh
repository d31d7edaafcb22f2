// An engine multiplies chunks into a Span × Span square of sums, held in the registers of 2 · Span threads.
// It is a class template <class T, int Span, bool Split> with these, beside the defaults below:
//
//   kDepth                     columns in a chunk
//   piece(row, p, scale)       piece p of a chunk's row, from kDepth numbers
//   Sums                       zero when made
//   multiply(sums, stage)      the stage may be reused after the next barrier
//   each(sums, visit)          calls visit(square's row, square's column, row in it, column in it, sum); if kScaled, visit may change the sum
#pragma once
#include "operand.cuh"

namespace cholesky::engine {

struct Engine {
  using Scalar = float;                       // an engine that also serves other types T says so here
  static constexpr bool kScaled = false;      // whether `piece` uses its scale
  static constexpr bool kReadsAsync = false;  // whether ordinary stores to a stage need a proxy fence

  struct Shared {};

  // Every thread calls each of these once, first and last.
  template <class Any>
  __device__ __forceinline__ void open(Any&) {}
  __device__ __forceinline__ void close() {}
};

// Visits a warp's 16 rows from `row` on, held as one mma.m16n8 result after another from square `across`.
template <int Count, class Visit>
__device__ __forceinline__ void each_in_band(float (&sums)[Count], int row, int across, Visit visit) {
  const int g = threadIdx.x % kWarp / 4, t = threadIdx.x % 4;
#pragma unroll
  for (int e = 0; e < Count; ++e)
    visit(row / kWarp, across + e / 16, row % kWarp + g + e / 2 % 2 * 8, e / 4 % 4 * 8 + 2 * t + e % 2, sums[e]);
}

}  // namespace cholesky::engine
