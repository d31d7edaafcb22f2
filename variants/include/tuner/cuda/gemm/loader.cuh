// The shared-memory pipeline that feeds an engine, written once for every access policy.
#pragma once
#include "tuner/cuda/gemm/access/access.cuh"

namespace tuner::cuda::gemm {

// Calls consume(stage) on `count` chunks of the two runs in turn. The caller's barrier has freed the stages, and they
// are free again after its next one. With Fenced, the consumer reads through the asynchronous proxy. With Held, it goes
// on reading a stage until its next call returns, so one stage fewer is loaded ahead.
template <bool Fenced, bool Held, int Span, int Stages, class Access, class Consume>
__device__ __forceinline__ void stream(Access& access, Stage<Span> (&stages)[Stages], const Chunk<Span>* rows,
                                       const Chunk<Span>* columns, int count, Consume consume) {
  static_assert(Stages <= Access::kDeepest, "this access policy cannot keep so many chunks in flight");
  static_assert(Stages > Held, "this engine needs a second stage");
  constexpr int kAhead = Stages - 1 - Held;
  const auto start = [&](int slot, int chunk) {
    chunk < count ? access.start(stages[slot], slot, chunk) : access.skip();
  };
  const auto land = [&](int slot, int chunk) {
    if (chunk < count) access.land(stages[slot]);
  };
  const auto after = [](int slot) { return slot == Stages - 1 ? 0 : slot + 1; };
  access.seek(rows, columns);
#pragma unroll
  for (int chunk = 0; chunk < kAhead; ++chunk) start(chunk, chunk), land(chunk, chunk);
#pragma unroll 1
  for (int chunk = 0, slot = 0, spare = kAhead; chunk < count; ++chunk, slot = after(slot), spare = after(spare)) {
    if constexpr (kAhead == 0) start(slot, chunk), land(slot, chunk);
    access.template wait<(kAhead ? kAhead - 1 : 0)>(slot);
    if constexpr (Fenced && !Access::kWritesAsync) cuda::fence_shared_for_async();
    __syncthreads();  // this chunk has landed for every thread, and the spare stage is used up
    if constexpr (kAhead > 0) start(spare, chunk + kAhead);
    consume(stages[slot]);
    if constexpr (kAhead > 0) land(spare, chunk + kAhead);
    if constexpr (kAhead == 0) __syncthreads();  // the next stage is used up
  }
}

}  // namespace tuner::cuda::gemm
