// `mma`: TF32 on mma.sync, as one product or, split, as three.
#pragma once
#include "tuner/cuda/gemm/engines/warp_product.cuh"

namespace tuner::cuda::gemm::engine {

template <class T, int Span, bool Split>
struct mma : WarpProduct<Span, Split, cuda::mma_tf32> {
  using Format = Tf32<Split>;
};

}  // namespace tuner::cuda::gemm::engine
