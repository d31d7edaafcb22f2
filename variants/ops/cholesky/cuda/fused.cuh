// `fused`: a block to a matrix, left-looking, in one launch. No block waits for another, so with a large
// batch one block's pivots overlap its neighbours' products.
#pragma once
#include "left_looking.cuh"

namespace cholesky {

// One block does the tiles in order, so a barrier is all that it needs.
struct InTurn {
  __device__ __forceinline__ int finished(int, int j, int) const { return __syncthreads(), j; }
  __device__ __forceinline__ void finish(int) const {}
};

template <class Tiles, class Update>
__global__ void __launch_bounds__(Update::kThreads, Update::kMostBlocks) fused_kernel(const Tiles tiles) {
  Update update;
  update.open();
#pragma unroll 1
  for (int j = 0; j < tiles.layout.across; ++j) {
#pragma unroll 1
    for (int i = j; i < tiles.layout.down; ++i) tiles.run(update, InTurn{}, blockIdx.x, i, j);
  }
  update.close();
}

template <int Rank, class Update>
struct Fused : cuda::Family {
  using T = typename Update::Scalar;
  using Tiles = LeftLooking<Rank, Update>;
  using Layout = typename Tiles::Layout;

  static bool supports(const int64_t* dims) { return Problem<T>::fits(dims); }
  static int64_t workspace(const int64_t* dims, int) { return dims[0] * Layout::of(dims[1], dims[1]).bytes(); }

  static int run(const tuner::Call& call) {
    const Problem<T> problem = Problem<T>::of(call);
    cuda::Launcher launcher(fused_kernel<Tiles, Update>, Update::kThreads, sizeof(typename Update::Shared),
                            call.stream);
    return launcher(problem.batch,
                    {problem, Layout::of(problem.size, problem.size), static_cast<char*>(call.workspace)});
  }
};

}  // namespace cholesky
