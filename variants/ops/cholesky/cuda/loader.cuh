// The shared-memory pipeline that feeds the update, written once for every access policy.
#pragma once
#include "access/access.cuh"

namespace cholesky {

// Calls consume(stage) on `count` chunks of the two runs in turn. The caller's barrier has freed the
// stages, and they are free again on return. With Fenced, the consumer reads through the asynchronous proxy.
template <bool Fenced, int Span, int Stages, class Access, class Consume>
__device__ __forceinline__ void stream(Access& access, Stage<Span> (&stages)[Stages], const Chunk<Span>* rows,
                                       const Chunk<Span>* columns, int count, Consume consume) {
  static_assert(Stages <= Access::kDeepest, "this access policy cannot keep so many chunks in flight");
  constexpr int kAhead = Stages - 1;
  const auto start = [&](int slot, int chunk) { chunk < count ? access.start(stages[slot], slot, chunk) : access.skip(); };
  const auto land = [&](int slot, int chunk) {
    if (chunk < count) access.land(stages[slot]);
  };
  access.seek(rows, columns);
#pragma unroll
  for (int chunk = 0; chunk < kAhead; ++chunk) start(chunk, chunk), land(chunk, chunk);
#pragma unroll 1
  for (int chunk = 0, slot = 0, spare = kAhead; chunk < count; ++chunk, spare = slot, slot = slot == kAhead ? 0 : slot + 1) {
    if constexpr (kAhead == 0) start(0, chunk), land(0, chunk);
    access.template wait<(kAhead ? kAhead - 1 : 0)>(slot);
    if constexpr (Fenced && !Access::kWritesAsync) cuda::fence_shared_for_async();
    __syncthreads();  // this chunk has landed for every thread, and the one before is used up
    if constexpr (kAhead > 0) start(spare, chunk + kAhead);
    consume(stages[slot]);
    if constexpr (kAhead > 0) land(spare, chunk + kAhead);
    if (kAhead == 0 || chunk + 1 == count) __syncthreads();  // every warp has used the stage
  }
}

}  // namespace cholesky
