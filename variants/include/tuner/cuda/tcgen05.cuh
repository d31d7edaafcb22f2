// The products of sm_100a, which accumulate in tensor memory: 128 lanes of 512 columns to an SM.
// An address in it is lane << 16 | column.
#pragma once
#include "tuner/cuda/ordering.cuh"
#include "tuner/cuda/register_lists.cuh"

namespace tuner::cuda {

// By one whole warp, which waits until the columns are free. `address` is in shared memory.
__device__ __forceinline__ void allocate_tensor_memory(uint32_t* address, uint32_t columns) {
  asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;"
               "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;"
               :
               : "r"(shared_address(address)), "r"(columns)
               : "memory");
}

// By the same warp, before the block ends.
__device__ __forceinline__ void free_tensor_memory(uint32_t address, uint32_t columns) {
  asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;" ::"r"(address), "r"(columns) : "memory");
}

// A barrier orders tensor memory only with these on its two sides.
__device__ __forceinline__ void tensor_fence_before_sync() {
  asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
}
__device__ __forceinline__ void tensor_fence_after_sync() {
  asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
}

// One thread starts D = A · Bᵀ over 8 columns, plus D if `add`. With 128 rows, row r is lane r. With
// 64, each 16 rows start a quarter of the lanes.
__device__ __forceinline__ void tcgen05_tf32(uint32_t d, uint64_t a, uint64_t b, uint32_t product, bool add) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %4, 0; tcgen05.mma.cta_group::1.kind::tf32 [%0], %1, %2, %3, p; }"
               :
               : "r"(d), "l"(a), "l"(b), "r"(product), "r"(int{add})
               : "memory");
}

// Arrives when the products that this thread has started are over.
__device__ __forceinline__ void tcgen05_commit(Arrival& arrival) {
  asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];"
               :
               : "r"(shared_address(&arrival))
               : "memory");
}

// Warp w reads 16 lanes of quarter w % 4, by 64 columns, as one mma.m16n8 result after another.
__device__ __forceinline__ void load_tensor_memory(float (&d)[32], uint32_t address) {
  asm volatile("tcgen05.ld.sync.aligned.16x256b.x8.b32 {" TUNER_FIRST_32 "}, [%32]; tcgen05.wait::ld.sync.aligned;"
               : TUNER_32_OF("=f", d, 0)
               : "r"(address)
               : "memory");
}

}  // namespace tuner::cuda
