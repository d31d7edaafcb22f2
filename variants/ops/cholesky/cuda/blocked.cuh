// `blocked`: right-looking, two launches to a block column.
#pragma once
#include "right_looking.cuh"

namespace cholesky {

template <class Step, class Update>
__global__ void __launch_bounds__(Update::kThreads, Update::kMostBlocks) panel_kernel(const Step step) {
  step.panel(blockIdx.x);
}

template <class Step, class Update>
__global__ void __launch_bounds__(Update::kThreads, Update::kMostBlocks) update_kernel(const Step step) {
  Update update;
  update.open();
  __syncthreads();  // it is open
  step.trailing(blockIdx.x, update);
  update.close();
}

template <int Width, int Rank, class Update>
struct Blocked : cuda::Family {
  using Step = RightLooking<Width, Rank, Update>;

  static bool supports(const int64_t* dims) { return Step::supports(dims); }
  static int64_t workspace(const int64_t* dims, int) { return dims[0] * Step::matrix_bytes(dims[1]); }

  static int run(const tuner::Call& call) {
    constexpr size_t kShared = sizeof(typename Update::Shared);
    cuda::Launcher panel(panel_kernel<Step, Update>, Update::kThreads, kShared, call.stream);
    cuda::Launcher update(update_kernel<Step, Update>, Update::kThreads, kShared, call.stream);
    for (Step step = Step::of(call, call.workspace);; step = step.from(Width)) {
      if (const cudaError_t status = panel(step.panel_pieces(), step); status || step.is_last()) return status;
      if (const cudaError_t status = update(step.update_pieces(), step)) return status;
    }
  }
};

}  // namespace cholesky
