// `fma`: outer products by fused multiply-add, in either precision. A warp has half the rows of 32 columns.
#pragma once
#include "tuner/cuda/gemm/engines/engine.cuh"

namespace tuner::cuda::gemm::engine {

template <class T, int Count>
__device__ __forceinline__ void add_dot(T& sum, const Scalars<T, Count>& a, const Scalars<T, Count>& b) {
#pragma unroll
  for (int k = 0; k < Count; ++k) sum = multiply_add(a.at[k], b.at[k], sum);
}

template <class T, int Span, bool Split>
struct fma : Engine {
  static_assert(!Split, "split_tf32 belongs to the TF32 engines");
  using Scalar = T;
  using Format = PlainNumbers<T>;
  static constexpr int kRows = Span / 16;  // of each lane

  struct Sums {
    T at[kRows][8] = {};
  };

  __device__ __forceinline__ void multiply(Sums& sums, const Chunk<Span>& rows, const Chunk<Span>& columns) {
    Sums chunk;  // summed apart, so that a long sum rounds once for each chunk
    const OuterLane lane;
    const int warp = threadIdx.x / kWarp, row = warp % 2 * Span / 2 + lane.g, column = warp / 2 * kWarp + lane.t;
#pragma unroll 1
    for (int p = 0; p < 8; ++p) {
      Scalars<T, kInPiece<T>> b[8];
#pragma unroll
      for (int j = 0; j < 8; ++j)
        b[j] = numbers_in<T>((&columns(column + j % 2 * 4, p))[j / 2 * 64]);  // the swizzle repeats
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const auto a = numbers_in<T>((&rows(row, p))[i * 64]);
#pragma unroll
        for (int j = 0; j < 8; ++j) add_dot(chunk.at[i][j], a, b[j]);
      }
    }
#pragma unroll
    for (int e = 0; e < 8 * kRows; ++e) sums.at[e / 8][e % 8] += chunk.at[e / 8][e % 8];
  }

  template <class Visit>
  __device__ __forceinline__ void each(Sums& sums, Visit visit) {
    const OuterLane lane;
    const int warp = warp_index() & 7;
#pragma unroll
    for (int e = 0; e < 8 * kRows; ++e)
      visit(warp % 2 * kRows / 4 + e / 32, warp / 2, lane.g + e / 8 % 4 * 8, lane.t + e % 8 * 4,
            &sums.at[e / 8][e % 8]);
  }
};

}  // namespace tuner::cuda::gemm::engine
