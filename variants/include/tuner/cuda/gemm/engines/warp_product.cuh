// What the engines on mma.sync share. A warp has half the rows of 32 columns.
//
// It loads a chunk's rows in an order of its own, so that a lane's two sums are adjacent in the tile, and each eight
// rows of a result are rows 0, 2, 4, 6, 1, 3, 5, 7. Half a warp then covers all banks with 8 bytes to a lane.
#pragma once
#include "tuner/cuda/gemm/engines/engine.cuh"

namespace tuner::cuda::gemm::engine {

using Instruction = void(float (&)[4], const uint32_t (&)[4], uint32_t, uint32_t);

template <int Span, bool Split, Instruction instruction, int Lift = 1>
struct WarpProduct : Engine {
  static constexpr int kBands = Span / 32;  // of 16 rows
  static constexpr int kAdjacent = 2;

  static constexpr int result_row(int r) { return ForTensorCores::chunk_row(r); }

  struct Sums {
    float at[kBands][16] = {};
  };

  __device__ __forceinline__ void multiply(Sums& sums, const Chunk<Span>& rows, const Chunk<Span>& columns) {
    const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    const int row = warp % 2 * Span / 2 + ForTensorCores::chunk_row(result_row(lane % 16));
    const int column = warp / 2 * kWarp + ForTensorCores::chunk_row(lane % 8);
    uint32_t b[4][2][4];  // for each 8 columns, two steps at a time
#pragma unroll
    for (int e = 0; e < 8; ++e)
      cuda::load_matrices(b[e / 2][e % 2], &columns(column, e % 2 * 4 + lane / 8) + e / 2 * 64);
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      uint32_t a[4][4];
#pragma unroll
      for (int step = 0; step < 4; ++step) cuda::load_matrices(a[step], &rows(row, 2 * step + lane / 16) + band * 128);
      float c[4][4] = {};
      each_product<Split>([&](int of_a, int of_b, bool) {
        if (Lift > 1 && of_a == 0 && of_b == 0) {  // the products with low halves are complete
#pragma unroll
          for (int e = 0; e < 16; ++e) c[e / 4][e % 4] *= 1.0f / Lift;
        }
#pragma unroll
        for (int n = 0; n < 4; ++n)
          instruction(c[n], a[of_a], b[n][of_b / 2][of_b % 2 * 2], b[n][of_b / 2][of_b % 2 * 2 + 1]);
      });
#pragma unroll
      for (int e = 0; e < 16; ++e) sums.at[band][e] += c[e / 4][e % 4];
    }
  }

  template <class Visit>
  __device__ __forceinline__ void each(Sums& sums, Visit visit) {
    const int warp = warp_index() & 7, g = result_row(threadIdx.x % kWarp / 4), t = threadIdx.x % 4;
#pragma unroll
    for (int pair = 0; pair < 8 * kBands; ++pair) {
      const int band = pair / 8, e = pair % 8 * 2;
      visit(warp % 2 * kBands / 2 + band / 2, warp / 2, band % 2 * 16 + g + e / 2 % 2 * 8, e / 4 * 8 + 2 * t,
            &sums.at[band][e]);
    }
  }
};

}  // namespace tuner::cuda::gemm::engine
