// A launch. The scheduler numbers blocks and threads along one axis, with x varying fastest.
#pragma once
#include "front_end/races.h"
#include "front_end/warps.h"

namespace emulator {

inline BlockState block_states[kResidentBlocks];
inline Stacks stacks;
inline thread_local void (*on_fault)(const char* fault);

#ifdef EMULATOR_COUNTING
constexpr bool kCounting = true;
#else
constexpr bool kCounting = false;
#endif

// A counting build hears of these too, in counting/hooks.h.
namespace counting {
void thread_resumes(Thread& thread, int slot);
void thread_pauses();
void warp_pauses(Warp& warp);
}  // namespace counting

EMULATOR_UNCHECKED uint3 index_at(unsigned rank, const dim3& size) {
  return {rank % size.x, rank / size.x % size.y, rank / size.x / size.y};
}

EMULATOR_UNCHECKED void events::block_starts(Block& scheduled, int slot) {
  BlockState& block = block_states[slot];
  block.index = index_at(scheduled.rank, gridDim);
  block.met = ++now, block.signalled = false, block.votes = 0;
  for (int first = 0; first < scheduled.alive; first += kWarpSize) {
    const int lanes = scheduled.alive - first;
    block.warps[first / kWarpSize] = {lanes < kWarpSize ? (1u << lanes) - 1 : ~0u, 0, 0, 0};
  }
  if (!block.threads) block.threads = zeroed<ThreadState>(kMostThreads);
  for (int rank = 0; rank < scheduled.alive; ++rank) {
    ThreadState& thread = block.threads[rank];
    thread.index = index_at(rank, blockDim), thread.polled = nullptr, thread.polls = 0;
  }
  poison_shared(slot);
}

EMULATOR_UNCHECKED void events::thread_resumes(Thread& thread, int slot) {
  this_block = block_states + slot, this_slot = slot, this_rank = thread.rank;
  threadIdx = this_thread().index, blockIdx = this_block->index;
  if (slot != slot_in_place) bring_shared(slot);
  if constexpr (kCounting) counting::thread_resumes(thread, slot);
}

EMULATOR_UNCHECKED void events::thread_pauses() {
  if constexpr (kCounting) counting::thread_pauses();
  if (doubt_count) settle_doubts();
}

EMULATOR_UNCHECKED void events::warp_pauses(Warp& warp) {
  if constexpr (kCounting) counting::warp_pauses(warp);
  if (this_warp().waiting) release_groups(warp);
}

EMULATOR_UNCHECKED void events::whole_warp_meets() {
  if (!kStrict) order_lanes(~0u);
}

EMULATOR_OUT_OF_LINE void thread_exits() { this_warp().alive &= ~(1u << this_lane()), idle_polls = 0; }

// Returns what went wrong, or null.
inline const char* run_grid(const cudaLaunchConfig_t& config, void (*body)(const void*), const void* closure) {
  const unsigned blocks = volume(config.gridDim), threads = volume(config.blockDim);
  stacks.reserve((blocks < kResidentBlocks ? blocks : kResidentBlocks) * threads);
  engine_rank = (threads + kWarpSize - 1) / kWarpSize * kWarpSize;
  gridDim = config.gridDim, blockDim = config.blockDim;
  *fault_text = 0, fault_trace.count = 0, idle_polls = 0;
  lowest_priority = uint64_t{1} << 40;  // nearly all priorities that are drawn lie far above it
  prepare_shared(config.dynamicSmemBytes);
  in_kernel = true;
  const char* fault = Grid(blocks, threads, stacks, body, closure).run(is_cooperative(config));
  in_kernel = false, this_block = nullptr;
  if (!addresses_are_plentiful()) stacks.release();
  return fault;
}

inline cudaError_t launch_closure(const cudaLaunchConfig_t& config, size_t permitted_shared_bytes,
                                  void (*body)(const void*), const void* closure) {
  if (in_kernel) fail("launches a kernel, but the emulator lacks dynamic parallelism");
  if (const cudaError_t refusal = accept(config, permitted_shared_bytes)) return refusal;
  if (volume(config.gridDim) > 0x7fffffff)
    return report(cudaErrorNotSupported, "the emulator lacks grids of 2^31 blocks or more");
  pthread_mutex_lock(&device);
  const char* fault = run_grid(config, body, closure);
  pthread_mutex_unlock(&device);
  if (fault && on_fault) on_fault(fault);
  return fault ? report(cudaErrorLaunchFailure, fault) : cudaSuccess;
}

template <class Kernel, class... Arguments>
cudaError_t launch(const cudaLaunchConfig_t& config, size_t permitted_shared_bytes, const Kernel& kernel,
                   const Arguments&... arguments) {
  const auto call = [&] { kernel(arguments...), thread_exits(); };
  const auto body = [](const void* closure) { (*static_cast<decltype(&call)>(closure))(); };
  return launch_closure(config, permitted_shared_bytes, body, &call);
}

// What `kernel<<<...>>>(...)` is rewritten to. The kernel is inside a lambda, which lets the compiler choose among
// templates and overloads. That hides which kernel it is, so it gets the widest permission that any has.
struct Chevrons {
  cudaLaunchConfig_t config;

  Chevrons(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t stream = nullptr)
      : config{grid, block, shared_bytes, stream, nullptr, 0} {}

  template <class Kernel, class... Arguments>
  void operator()(Kernel kernel, Arguments... arguments) const {
    size_t permitted = kDefaultShared;
    for (const Permission& each : permissions)
      permitted = each.shared_bytes > permitted ? each.shared_bytes : permitted;
    launch(config, permitted, kernel, arguments...);
  }
};

}  // namespace emulator

template <class Kernel, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel* kernel, const Arguments&... arguments) {
  return emulator::launch(*config, emulator::permission(reinterpret_cast<const void*>(kernel)).shared_bytes, kernel,
                          arguments...);
}
