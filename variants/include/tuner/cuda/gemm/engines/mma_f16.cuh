// `mma_f16`: each number as two halves, and three products on mma.sync. That takes half the instructions of split TF32.
#pragma once
#include "tuner/cuda/gemm/engines/warp_product.cuh"

namespace tuner::cuda::gemm::engine {

template <class T, int Span, bool Split>
struct mma_f16 : WarpProduct<Span, true, cuda::mma_f16> {
  static_assert(!Split, "split_tf32 belongs to the TF32 engines");
  using Format = SplitHalves<1>;
};

template <class T, int Span>
struct Lifted<mma_f16<T, Span, false>> : WarpProduct<Span, true, cuda::mma_f16, kFullLift> {
  using Format = SplitHalves<kFullLift>;
};

}  // namespace tuner::cuda::gemm::engine
