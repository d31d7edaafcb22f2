// `wgmma`: TF32 on the warpgroup products of sm_90a. A warpgroup has 64 whole rows, and reads both operands
// from shared memory. While it folds a chunk in, the tensor cores serve another warpgroup or block.
#pragma once
#include "tuner/cuda/gemm/engines/engine.cuh"
#include "tuner/cuda/wgmma.cuh"

namespace tuner::cuda::gemm::engine {

template <class T, int Span, bool Split>
struct wgmma : Engine {
  using Format = Tf32<Split>;
  static constexpr bool kReadsAsync = true;

  struct Sums {
    float at[Span / 2] = {};
    float chunk[Split ? Span / 2 : 1] = {};
  };

  __device__ __forceinline__ void multiply(Sums& sums, const Chunk<Span>& rows, const Chunk<Span>& columns) {
    if constexpr (Split) {
      products(sums.chunk, rows, columns);
#pragma unroll
      for (int e = 0; e < Span / 2; ++e) sums.at[e] += sums.chunk[e];
    } else {
      products(sums.at, rows, columns);  // the operands' rounding dwarfs the sum's
    }
  }

  template <class Visit>
  __device__ __forceinline__ void each(Sums& sums, Visit visit) {
    each_in_band(sums.at, 16 * (warp_index() & 7), 0, visit);
  }

 private:
  __device__ __forceinline__ static void products(float (&d)[Span / 2], const Chunk<Span>& rows,
                                                  const Chunk<Span>& columns) {
    const uint32_t a = cuda::shared_address(&rows) + threadIdx.x / 128 * sizeof(Chunk<64>);
    const uint32_t b = cuda::shared_address(&columns);
    cuda::wgmma_begin(d);
    each_product<Split>([&](int of_a, int of_b, bool add) {
      cuda::wgmma_tf32(d, cuda::wgmma_operand(a + 32 * of_a), cuda::wgmma_operand(b + 32 * of_b), add || !Split);
    });
    cuda::wgmma_end(d);
  }
};

}  // namespace tuner::cuda::gemm::engine
