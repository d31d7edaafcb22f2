// Records each lane's path in a counting build: the calls, branches and accesses that g++ reports
// under the flags in benchmarks/counting_build.py. No sanitizer's own library is linked.
#pragma once
#define EMULATOR_COUNTING
#include "counting/requests.h"
#include "tuner/cuda/ordering.cuh"

namespace emulator::counting {

// Only the kernel's own functions report their calls. A hook that is called with any other stack pointer than the
// innermost one's comes from the emulator's code.
struct Calls {
  struct {
    const void* stack_pointer;
    size_t first_step;
    uint32_t last_code;
  } open[kDeepestCall];
  uint32_t depth;
  size_t needed_steps;  // the path up to its last access
};

// Of the running thread. `calls` is null outside one.
inline Calls* calls;
inline Path* path;
inline uintptr_t stack, shared, shared_bytes;

struct WarpState {
  WarpPaths paths;
  Calls calls[kWarpSize];
};
inline WarpState* warp_state;

EMULATOR_UNCHECKED void record(Kind kind, const void* code, uintptr_t address = 0, uint32_t bytes = 0) {
  const uint32_t offset = static_cast<const char*>(code) - &__ehdr_start;
  uint32_t& last = calls->open[calls->depth].last_code;
  if (kind == Kind::kBranch && offset <= last) {
    kind = Kind::kLoop;
    if (loop_ends[offset] < last) loop_ends[offset] = last;
  }
  last = offset;
  path->append() = {calls->depth, offset, address, bytes, kind, address - shared < shared_bytes};
}

// Whatever is not the thread's own, shared or a constant of the library is global memory.
EMULATOR_UNCHECKED void access(Kind kind, const void* code, const void* pointer, uint32_t bytes) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(pointer);
  if (address - stack < Fiber::kStackBytes || (pointer >= &__ehdr_start && pointer < &_end)) return;
  record(kind, code, address, bytes);
  calls->needed_steps = path->size;
}

void thread_resumes(Thread& thread, int slot) {
  static WarpState* states[kResidentBlocks][kMostThreads / kWarpSize];
  WarpState*& state = states[slot][thread.rank / kWarpSize];
  warp_state = state ? state : state = new WarpState{};
  stack = reinterpret_cast<uintptr_t>(thread.fiber.stack());
  shared = reinterpret_cast<uintptr_t>(shared_variables[0].start), shared_bytes = shared_variables[0].bytes;
  path = &state->paths.lanes[thread.rank % kWarpSize];
  calls = &state->calls[thread.rank % kWarpSize];
}

void thread_pauses() { calls = nullptr; }

// A lane that polls or yields is still on its way to where the others wait.
void warp_pauses(Warp& warp) {
  if (warp.runnable || warp.asleep) return;
  warp_state->paths.replay();
  for (Calls& calls : warp_state->calls) {
    calls.needed_steps = 0;
    for (uint32_t depth = 1; depth <= calls.depth; ++depth) calls.open[depth].first_step = SIZE_MAX;
  }
}

}  // namespace emulator::counting

#define EMULATOR_HOOK extern "C" __attribute__((used, noipa, visibility("hidden"))) EMULATOR_UNREPORTED
#define EMULATOR_FROM_KERNEL (calls && calls->open[calls->depth].stack_pointer == __builtin_dwarf_cfa())
#define EMULATOR_CALLER __builtin_return_address(0)

namespace emulator::counting {

EMULATOR_HOOK void __cyg_profile_func_enter(void*, void* caller) {
  if (!calls) return;
  record(Kind::kCall, caller);
  if (++calls->depth == kDeepestCall || &_end - &__ehdr_start >= 1 << kCodeBits) abort();
  calls->open[calls->depth] = {__builtin_dwarf_cfa(), path->size, 0};
}

// Most calls touch only registers, and their steps need no replay.
EMULATOR_HOOK void __cyg_profile_func_exit(void*, void*) {
  if (!calls) return;
  const size_t first = calls->open[calls->depth--].first_step;
  if (first >= calls->needed_steps && first < path->size) path->size = first;
}

EMULATOR_HOOK void __sanitizer_cov_trace_pc() {
  if (EMULATOR_FROM_KERNEL) record(Kind::kBranch, EMULATOR_CALLER);
}

#define EMULATOR_ACCESS_HOOKS(suffix, bytes, ...)                               \
  EMULATOR_HOOK void __tsan_read##suffix(void* at, ##__VA_ARGS__) {             \
    if (EMULATOR_FROM_KERNEL) access(Kind::kLoad, EMULATOR_CALLER, at, bytes);  \
  }                                                                             \
  EMULATOR_HOOK void __tsan_write##suffix(void* at, ##__VA_ARGS__) {            \
    if (EMULATOR_FROM_KERNEL) access(Kind::kStore, EMULATOR_CALLER, at, bytes); \
  }
EMULATOR_ACCESS_HOOKS(1, 1)
EMULATOR_ACCESS_HOOKS(2, 2)
EMULATOR_ACCESS_HOOKS(4, 4)
EMULATOR_ACCESS_HOOKS(8, 8)
EMULATOR_ACCESS_HOOKS(16, 16)
EMULATOR_ACCESS_HOOKS(_range, bytes, size_t bytes)

EMULATOR_HOOK void __tsan_init() {}
EMULATOR_HOOK void __tsan_vptr_update(void*, void*) {}

}  // namespace emulator::counting
