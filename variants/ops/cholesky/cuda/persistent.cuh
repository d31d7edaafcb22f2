// `persistent`: right-looking in one cooperative launch, with a barrier of the whole grid after each phase.
#pragma once
#include "right_looking.cuh"

namespace cholesky {

template <class Step>
struct Phases {
  Step step;
  uint32_t* arrivals;  // at all grid barriers so far
};

template <class Step, class Update, int Blocks>
__global__ void __launch_bounds__(Update::kThreads, Blocks) persistent_kernel(const Phases<Step> phases) {
  // Each piece of work ends in a barrier of the block, so thread 0 releases what the whole block wrote.
  const auto grid_barrier = [&](int done, int phase) {
    if (threadIdx.x == 0) {
      cuda::release_increment(phases.arrivals);
      cuda::acquire_above(phases.arrivals, (done / Step::kWidth * 2 + phase) * gridDim.x - 1);
    }
    __syncthreads();  // passes on what thread 0 has acquired
  };
  Update update;
  update.open();
#pragma unroll 1
  for (int done = 0;; done += Step::kWidth) {
    const Step step = phases.step.from(done);
#pragma unroll 1
    for (unsigned piece = blockIdx.x; piece < step.panel_pieces(); piece += gridDim.x)
      step.panel(piece), __syncthreads();
    if (step.is_last()) break;
    grid_barrier(done, 1);  // the panel is solved
#pragma unroll 1
    for (unsigned piece = blockIdx.x; piece < step.update_pieces(); piece += gridDim.x)
      step.trailing(piece, update), __syncthreads();
    grid_barrier(done, 2);  // the rest is updated
  }
  update.close();
}

template <int Width, int Rank, int Blocks, class Update>
struct Persistent : cuda::Family {
  using Step = RightLooking<Width, Rank, Update>;
  static constexpr int kCounterBytes = 128;

  static bool supports(const int64_t* dims) { return Step::supports(dims); }
  static int64_t workspace(const int64_t* dims, int) { return kCounterBytes + dims[0] * Step::matrix_bytes(dims[1]); }

  static int run(const tuner::Call& call) {
    const Step step = Step::of(call, static_cast<char*>(call.workspace) + kCounterBytes);
    cuda::Launcher launcher(persistent_kernel<Step, Update, Blocks>, Update::kThreads, sizeof(typename Update::Shared),
                            call.stream);
    launcher.clear(call.workspace, kCounterBytes);
    launcher.cooperate();
    return launcher(lesser(launcher.capacity(Blocks), step.update_pieces()),
                    {step, static_cast<uint32_t*>(call.workspace)});
  }
};

}  // namespace cholesky
