// What keeps a CPU kernel from waiting for memory.
#pragma once
#include <sys/mman.h>

#include "tuner/abi.h"

namespace tuner {

// A large output is often new memory, where a fault for every 4 KiB can take a quarter of a call.
inline void ask_for_huge_pages(void* memory, int64_t bytes) {
  constexpr int kHuge = 2 << 20;
  if (bytes < 2 * kHuge) return;
  const uintptr_t start = reinterpret_cast<uintptr_t>(memory), first = round_up(start, kHuge);
  madvise(reinterpret_cast<void*>(first), (start + bytes - first) / kHuge * kHuge, MADV_HUGEPAGE);  // it is only advice
}

constexpr int kLineBytes = 64;  // of a cache line

// The values of a family's `prefetch` parameter. Which cache is better depends on the CPU and on the matrices' size.
constexpr int kNoPrefetch = 0, kIntoL2 = 1, kIntoL1 = 2;

// Starts to bring a line into a cache. Any address is safe. GCC deletes calls to a function or lambda that does nothing
// but
// __builtin_prefetch, because it has no effect on the result, so the empty statement gives this one an effect.
template <int Prefetch = kIntoL2>
inline __attribute__((always_inline)) void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<void*>(address), 0, Prefetch == kIntoL1 ? 3 : 2);
  asm volatile("");
}

// Brings memory into L2 a few lines at a time, between pieces of arithmetic that hide the wait.
class Ahead {
 public:
  Ahead() = default;

  // `runs` runs of `length` elements, `stride` elements apart, spread over so many calls of step().
  template <class Scalar>
  Ahead(const Scalar* from, int64_t length, int64_t runs, int64_t stride, int64_t steps)
      : run_(reinterpret_cast<uintptr_t>(from)),
        length_(length * sizeof(Scalar)),
        runs_(runs),
        stride_(stride * sizeof(Scalar)),
        lines_((ceil_div(length_, kLineBytes) * runs + steps - 1) / steps) {}

  void step() {
    for (int64_t line = 0; line < lines_ && runs_ > 0; ++line) {
      __builtin_prefetch(reinterpret_cast<void*>(run_ + at_), 0, 2);
      if ((at_ += kLineBytes) >= length_) at_ = 0, run_ += stride_, --runs_;
    }
  }

 private:
  uintptr_t run_ = 0;
  int64_t at_ = 0, length_ = 0, runs_ = 0, stride_ = 0, lines_ = 0;  // the first, second and fourth are in bytes
};

// Prefetches a few dense pieces of memory from an innermost loop, where a burst would stall as the loads themselves do.
// It may run past the end of a piece, which is harmless.
template <int Streams, int Prefetch>
class Sweep {
 public:
  // The stream is to cover `bytes` in about so many calls of step(). It takes at most a line at each.
  void aim(int stream, const void* from, int64_t bytes, int64_t steps) {
    if (Prefetch != kNoPrefetch)
      at_[stream] = reinterpret_cast<uintptr_t>(from), pace_[stream] = lesser(kLineBytes, bytes / (steps + 1) + 1);
  }

  // It has no loop, because g++ keeps a sweep in registers only if each index is a constant from the start.
  template <int Stream = 0>
  inline __attribute__((always_inline)) void step() {
    if constexpr (Prefetch != kNoPrefetch && Stream < Streams) {
      uintptr_t at = at_[Stream] + pace_[Stream];
      asm("" : "+r"(at));  // or the compiler would work it out again after a loop, by a slow multiplication
      prefetch<Prefetch>(at_[Stream] = at);
      step<Stream + 1>();
    }
  }

 private:
  static constexpr int kKept =
      Prefetch == kNoPrefetch ? 1 : Streams;  // inner loops copy a sweep, so an idle one is small
  uintptr_t at_[kKept] = {}, pace_[kKept] = {};
};

// What every CPU family shares of the C interface.
struct CpuFamily {
  static const char* describe(int) { return "unknown status"; }
};

}  // namespace tuner
