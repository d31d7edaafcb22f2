// Every wait and every fence. The emulator cannot see a missing fence, so none is spelt anywhere else,
// and the disassembly tests look for each.
#pragma once
#include "tuner/cuda/instructions.cuh"

namespace tuner::cuda {

// Adds one to a counter in global memory. Whoever sees the new count also sees what this thread wrote
// before, and what its block wrote before their last barrier.
__device__ __forceinline__ void release_increment(uint32_t* counter) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}

// Polls a counter until it is above `count`, and returns it. A barrier then passes on what it guards.
__device__ __forceinline__ uint32_t acquire_above(const uint32_t* counter, uint32_t count) {
  uint32_t seen;
  do {
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
  } while (seen <= count);
  return seen;
}

// The copy engine and the asynchronous tensor cores reach memory by a path of their own. These order
// ordinary writes before their accesses: to shared memory, and to global memory.
__device__ __forceinline__ void fence_shared_for_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
__device__ __forceinline__ void fence_global_for_async() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

// An mbarrier in shared memory. Each phase takes one arrival and the bytes that it announces.
struct alignas(8) Arrival {
  uint64_t state;

  // By one thread, before a barrier.
  __device__ __forceinline__ void init() {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(this)) : "memory");
    fence_shared_for_async();
  }

  __device__ __forceinline__ void arrive_expecting(uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }

  // Waits until the phase of this parity is over. The first phase is even.
  __device__ __forceinline__ void wait(uint32_t parity) {
    uint32_t over;
    do {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(over)
                   : "r"(shared_address(this)), "r"(parity)
                   : "memory");
    } while (!over);
  }
};

// On sm_120, a copy to the cluster's shared memory is a call of the driver. Before CUDA 12.8 there is no other kind.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define TUNER_BULK_DESTINATION "shared::cta"
#else
#define TUNER_BULK_DESTINATION "shared::cluster"
#endif

// Starts a copy from global to shared memory by the copy engine. All is aligned to 16 bytes.
__device__ __forceinline__ void copy_bulk(void* to, const void* from, uint32_t bytes, Arrival& arrival) {
  asm volatile("cp.async.bulk." TUNER_BULK_DESTINATION ".global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :
               : "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(&arrival))
               : "memory");
}
#undef TUNER_BULK_DESTINATION

}  // namespace tuner::cuda
