// `wgmma_f16`: each number as two halves, and three products on the warpgroup products of sm_90a, each as wide as the
// tile. A warpgroup has 64 whole rows.
//
// Tensor cores truncate as they add, so a chunk's product of high halves starts from zero and is folded in by a
// rounding addition. The products with low halves are 2¹¹ times smaller, and so is their truncation, so they have one
// long sum. They run while the warpgroup folds and starts the next chunk, and the tensor cores are never drained in
// between.
#pragma once
#include "tuner/cuda/gemm/engines/engine.cuh"
#include "tuner/cuda/wgmma.cuh"

namespace tuner::cuda::gemm::engine {

template <int Span, int Lift>
struct WarpgroupHalves : Engine {
  using Format = SplitHalves<Lift>;
  static constexpr bool kReadsAsync = true, kHoldsStage = true;

  struct Sums {
    float large[Span / 2] = {}, small[Span / 2] = {};
  };

  __device__ __forceinline__ void multiply(Sums& sums, const Chunk<Span>& rows, const Chunk<Span>& columns) {
    const uint32_t own_rows = cuda::shared_address(&rows) + threadIdx.x / 128 * sizeof(Chunk<64>);
    const auto product = [&](float (&d)[Span / 2], int of_a, int of_b, bool add) {
      cuda::wgmma_f16(d, cuda::wgmma_operand(own_rows + 32 * of_a),
                      cuda::wgmma_operand(cuda::shared_address(&columns) + 32 * of_b), add);
    };
    float chunk[Span / 2];
    cuda::wgmma_begin(chunk);
    product(chunk, 0, 0, false), product(chunk, 1, 1, true);
    cuda::wgmma_commit();
    product(sums.small, 2, 0, true), product(sums.small, 3, 1, true), product(sums.small, 0, 2, true),
        product(sums.small, 1, 3, true);
    cuda::wgmma_commit();
    cuda::wgmma_wait<1>(chunk);
#pragma unroll
    for (int e = 0; e < Span / 2; ++e) sums.large[e] += chunk[e];
  }

  __device__ __forceinline__ void drain(Sums& sums) { cuda::wgmma_wait<0>(sums.small); }

  __device__ __forceinline__ void finish(Sums& sums) {
#pragma unroll
    for (int e = 0; e < Span / 2; ++e) sums.large[e] += sums.small[e] * (1.0f / Lift), sums.small[e] = 0;
  }

  template <class Visit>
  __device__ __forceinline__ void each(Sums& sums, Visit visit) {
    each_in_band(sums.large, 16 * (warp_index() & 7), 0, visit);
  }
};

template <class T, int Span, bool Split>
struct wgmma_f16 : WarpgroupHalves<Span, 1> {
  static_assert(!Split, "split_tf32 belongs to the TF32 engines");
};

template <class T, int Span>
struct Lifted<wgmma_f16<T, Span, false>> : WarpgroupHalves<Span, kFullLift> {};

}  // namespace tuner::cuda::gemm::engine
