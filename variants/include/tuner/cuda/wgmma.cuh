// The warpgroup products of sm_90a. All four warps of a warpgroup call each of these.
#pragma once
#include "tuner/cuda/instructions.cuh"
#include "tuner/cuda/register_lists.cuh"

namespace tuner::cuda {

// The compiler does not know that the tensor cores own `d` between a fence and a wait. This keeps it
// from moving a use of `d` across either.
template <int Count>
__device__ __forceinline__ void pin(float (&d)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(d[i])::"memory");
}

template <int Count>
__device__ __forceinline__ void wgmma_begin(float (&d)[Count]) {
  pin(d);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Starts D (64 × 2·Count) = A · Bᵀ over 32 bytes of each row, plus D if `add`. Warp w of the group holds rows 16w
// to 16w + 15, as one mma.m16n8 result after another. The last operands say that nothing is negated or transposed.
#define TUNER_WGMMA(name, kind, unchanged)                                                                           \
  template <int Count>                                                                                               \
  __device__ __forceinline__ void name(float (&d)[Count], uint64_t a, uint64_t b, bool add) {                        \
    static_assert(Count == 32 || Count == 64, "the product is 64 or 128 wide");                                      \
    if constexpr (Count == 32) {                                                                                     \
      asm volatile("{ .reg .pred p; setp.ne.b32 p, %34, 0;"                                                          \
                   "wgmma.mma_async.sync.aligned.m64n64" kind " {" TUNER_FIRST_32 "}, %32, %33, p, " unchanged "; }" \
                   : TUNER_32_OF("+f", d, 0)                                                                         \
                   : "l"(a), "l"(b), "r"(int{add}));                                                                 \
    } else {                                                                                                         \
      asm volatile("{ .reg .pred p; setp.ne.b32 p, %66, 0;"                                                          \
                   "wgmma.mma_async.sync.aligned.m64n128" kind " {" TUNER_FIRST_32 "," TUNER_SECOND_32               \
                   "}, %64, %65, p, " unchanged "; }"                                                                \
                   : TUNER_32_OF("+f", d, 0), TUNER_32_OF("+f", d, 32)                                               \
                   : "l"(a), "l"(b), "r"(int{add}));                                                                 \
    }                                                                                                                \
  }
TUNER_WGMMA(wgmma_tf32, "k8.f32.tf32.tf32", "1, 1")
TUNER_WGMMA(wgmma_f16, "k16.f32.f16.f16", "1, 1, 0, 0")
#undef TUNER_WGMMA

// Closes the group of products that have been started.
__device__ __forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all but the latest Pending groups, none of which may use `d`.
template <int Pending, int Count>
__device__ __forceinline__ void wgmma_wait(float (&d)[Count]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  pin(d);
}

// Waits for every product that was started.
template <int Count>
__device__ __forceinline__ void wgmma_end(float (&d)[Count]) {
  wgmma_commit();
  wgmma_wait<0>(d);
}

}  // namespace tuner::cuda
