// Instructions that plain CUDA C++ cannot spell, one thin wrapper each. For this header, ordering.cuh,
// wgmma.cuh and tcgen05.cuh, the emulator has one of the same name with a host model of each wrapper.
#pragma once
#include <cuda_runtime.h>
#include <stdint.h>

namespace tuner::cuda {

// The block's dynamic shared memory, uninitialised. A swizzle repeats every 1,024 bytes.
template <class Layout>
__device__ __forceinline__ Layout& shared_memory() {
  extern __shared__ __align__(1024) unsigned char bytes[];
  return *reinterpret_cast<Layout*>(bytes);
}

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts a copy of 16 aligned bytes from global to shared memory.
__device__ __forceinline__ void copy_async(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
}

// Closes the group of copies that this thread has started. An empty group counts too.
__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but this thread's latest Pending groups. Other threads' copies need a barrier as well.
template <int Pending>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// 1/√x to within 2 units in the last place. A subnormal x counts as zero.
__device__ __forceinline__ float estimate_rsqrt(float x) {
  float estimate;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(x));
  return estimate;
}

// 1/√x to about 20 bits, from the upper word of x alone. A subnormal x counts as zero. It has a name of its own
// because an overload would make a call of estimate_rsqrt with an integer ambiguous.
__device__ __forceinline__ double estimate_rsqrt_f64(double x) {
  double estimate;
  asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(estimate) : "d"(x));
  return estimate;
}

// The nearest TF32 number, ties away from zero. Tensor cores would truncate.
__device__ __forceinline__ float round_to_tf32(float x) {
  uint32_t bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return __uint_as_float(bits);
}

// The bits of the nearest fp16 number, and back.
__device__ __forceinline__ uint16_t to_half(float x) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

__device__ __forceinline__ float from_half(uint16_t bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

// The same for two numbers at once. The first takes the lower 16 bits.
__device__ __forceinline__ uint32_t to_halves(float first, float second) {
#if __CUDA_ARCH__ >= 800
  uint32_t bits;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(first), "f"(second));
  return bits;
#else
  return to_half(first) | uint32_t{to_half(second)} << 16;
#endif
}

// A warp loads four matrices of 8 rows × 16 bytes from shared memory. Lane 8m + r names row r of matrix
// m, and lane 4r + t receives word t of row r of each.
__device__ __forceinline__ void load_matrices(uint32_t (&words)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
}

// C (16×8) += A · Bᵀ by a whole warp. A has 16 rows and B has 8, each of 8 words: 8 TF32 numbers or 16
// halves. With g = lane / 4 and t = lane % 4, a lane holds
//   a = the words A(g, t), A(g + 8, t), A(g, t + 4), A(g + 8, t + 4)
//   b = the words B(g, t), B(g, t + 4)
//   c = C(g, 2t), C(g, 2t + 1), C(g + 8, 2t), C(g + 8, 2t + 1)
#define TUNER_MMA(name, kind)                                                                             \
  __device__ __forceinline__ void name(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) { \
    asm volatile("mma.sync.aligned." kind " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"        \
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                         \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                         \
  }
TUNER_MMA(mma_tf32, "m16n8k8.row.col.f32.tf32.tf32.f32")
TUNER_MMA(mma_f16, "m16n8k16.row.col.f32.f16.f16.f32")
#undef TUNER_MMA

}  // namespace tuner::cuda
