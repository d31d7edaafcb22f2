// `bulk`: one thread hands each chunk to the copy engine with cp.async.bulk. Each slot has an mbarrier.
#pragma once
#include "tuner/cuda/gemm/access/access.cuh"

namespace tuner::cuda::gemm::access {

template <int Span>
struct bulk : Access {
  static constexpr bool kWritesAsync = true;

  __device__ __forceinline__ void open(cuda::Arrival (&arrivals)[kMostStages]) {
    arrivals_ = arrivals;
    if (threadIdx.x < kMostStages) arrivals[threadIdx.x].init();
  }

  // Ordinary stores wrote the chunks, and whatever else the kernel keeps in the stages' memory.
  __device__ __forceinline__ void seek(const Chunk<Span>* rows, const Chunk<Span>* columns) {
    rows_ = rows, columns_ = columns;
    if (threadIdx.x == 0) cuda::fence_global_for_async(), cuda::fence_shared_for_async();
  }

  __device__ __forceinline__ void start(Stage<Span>& stage, int slot, int chunk) {
    if (threadIdx.x != 0) return;
    arrivals_[slot].arrive_expecting(sizeof stage);
    cuda::copy_bulk(&stage.rows, rows_ + chunk, sizeof stage.rows, arrivals_[slot]);
    cuda::copy_bulk(&stage.columns, columns_ + chunk, sizeof stage.columns, arrivals_[slot]);
  }

  template <int Pending>
  __device__ __forceinline__ void wait(int slot) {
    arrivals_[slot].wait(parities_ >> slot & 1);
    parities_ ^= 1 << slot;
  }

 private:
  const Chunk<Span>*rows_, *columns_;
  cuda::Arrival* arrivals_;
  uint32_t parities_ = 0;  // a bit for each slot
};

}  // namespace tuner::cuda::gemm::access
