// The shared-memory pipeline that feeds an engine, written once for every access policy.
#pragma once
#include "tuner/cuda/gemm/access/access.cuh"

namespace tuner::cuda::gemm {

// Calls consume(stage) on `count` chunks of the two runs in turn. The caller's barrier has freed the stages, and they
// are free again after its next one. With Fenced, the consumer reads through the asynchronous proxy. With Held, it goes
// on reading a stage until its next call returns, so one stage fewer is loaded ahead.
template <bool Fenced, bool Held, int Span, class Slot, int Stages, class Access, class Consume>
__device__ __forceinline__ void stream(Access& access, Slot (&stages)[Stages], const Chunk<Span>* rows,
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

// An access policy whose stages hold Count chunks each, so that a barrier serves a step that is so many times as deep.
// It cuts a run into Count equal parts, each with a policy of its own, and a stage has one chunk from each part.
template <class Access, int Count>
class Deepened {
 public:
  static_assert(Count == 1 || Access::kDeepest > 2, "registers hold only one chunk in flight");
  static constexpr int kDeepest = Access::kDeepest;
  static constexpr bool kWritesAsync = Access::kWritesAsync;

  // A run has `steps` · Count chunks.
  __device__ __forceinline__ Deepened(cuda::Arrival (&arrivals)[Count][access::kMostStages], int steps)
      : steps_(steps) {
    each([&](int part) { parts_[part].open(arrivals[part]); });
  }

  template <int Span>
  __device__ __forceinline__ void seek(const Chunk<Span>* rows, const Chunk<Span>* columns) {
    each([&](int part) { parts_[part].seek(rows + part * steps_, columns + part * steps_); });
  }

  template <int Span>
  __device__ __forceinline__ void start(Stage<Span> (&stage)[Count], int slot, int step) {
    each([&](int part) { parts_[part].start(stage[part], slot, step); });
  }

  template <int Span>
  __device__ __forceinline__ void land(Stage<Span> (&stage)[Count]) {
    each([&](int part) { parts_[part].land(stage[part]); });
  }

  __device__ __forceinline__ void skip() {
    each([&](int part) { parts_[part].skip(); });
  }

  // A thread's groups of copies are counted together, whichever part they belong to.
  template <int Pending>
  __device__ __forceinline__ void wait(int slot) {
    each([&](int part) { parts_[part].template wait<Pending * Count>(slot); });
  }

 private:
  template <class Visit>
  __device__ __forceinline__ static void each(Visit visit) {
#pragma unroll
    for (int part = 0; part < Count; ++part) visit(part);
  }

  Access parts_[Count];
  int steps_;
};

}  // namespace tuner::cuda::gemm
