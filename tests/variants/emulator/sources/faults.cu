// Kernels that a GPU would run wrongly, or not to their end. Those that take `at` are wrong only for some values of it.
#include <cuda_fp16.h>

#include <cassert>

__global__ void reads(float* out, const float* in, int at) {
  if (threadIdx.y == 1 && blockIdx.z == 2) out[0] = in[at];
}

__global__ void writes(float* out, const float* in, int at) { out[at] = in[0]; }
__global__ void wraps_below_zero(float* out, const float* in, int at) { out[0] = in[threadIdx.x - at]; }
__global__ void adds(float* out, const float* in, int at) { atomicAdd(out + at, 1.0f); }
__global__ void copies(float* out, const float* in, int at) { memcpy(out, in + at, 32); }

__device__ __noinline__ float4 doubled(float4 v) { return make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w); }
__global__ void loads_four(float* out, const float* in, int at) {
  *reinterpret_cast<float4*>(out) = doubled(*reinterpret_cast<const float4*>(in + at));
}

__global__ void writes_a_half(float* out, const float* in, int at) {
  reinterpret_cast<half*>(out)[at] = __float2half(in[0]);
}

__global__ void writes_static(float* out, const float* in, int at) {
  __shared__ float before[8], line[8], after[8];
  before[0] = after[0] = 0, line[at] = 1;
  __syncthreads();
  out[0] = before[0] + line[0] + after[0];
}

__global__ void wraps_in_static(float* out, const float* in, int at) {
  __shared__ double line[8];
  out[0] = line[threadIdx.x - at];
}

__global__ void reads_dynamic(float* out, const float* in, int at) {
  extern __shared__ float staged[];
  out[0] = staged[at];
}

__global__ void leaves_shared_unset(float* out, const float* in, int at) {
  __shared__ float line[8];
  if (blockIdx.x != at) line[1] = 1;
  out[blockIdx.x] = line[1];
}

__global__ void lacks_syncwarp(float* out) {
  __shared__ half line[32];
  line[threadIdx.x] = 1;
  out[0] = line[threadIdx.x ^ 1];
}

__global__ void syncs_only_the_warp(float* out) {
  extern __shared__ float staged[];
  staged[threadIdx.x] = 1;
  __syncwarp();
  out[0] = staged[threadIdx.x ^ 32];
}

__global__ void syncs_half_the_warp(float* out) {
  __shared__ float line[64];
  line[threadIdx.x] = 1;
  __syncwarp(threadIdx.x % 32 < 16 ? 0xffff : 0xffff0000);
  out[0] = line[threadIdx.x ^ 16];
}

__global__ void overwrites_what_is_read(float* out) {
  __shared__ float total;
  if (threadIdx.x == 0) total = 1;
  __syncthreads();
  out[0] = total;
  __syncwarp();
  if (threadIdx.x == 0) total = 2;
}

__global__ void counts_before_clearing(float* out) {
  __shared__ int bins[64];
  bins[threadIdx.x] = 0;
  atomicAdd(bins + (threadIdx.x ^ 32), 1);
}

__global__ void reads_before_counting(float* out) {
  __shared__ int count;
  count = 0;
  __syncthreads();
  atomicAdd(&count, 1);
  out[0] = count;
}

__global__ void adds_without_atomics(float* out) {
  __shared__ int count;
  count = 0;
  __syncthreads();
  ++count;
}

__global__ void names_absent_lanes(float* out) {
  if (threadIdx.x < 16) out[0] = __shfl_down_sync(0xffffffff, 1.0f, 1);
  __syncthreads();
}

__global__ void omits_its_own_lane(float* out) { out[0] = __shfl_sync(0xffff, 1.0f, 0); }
__global__ void shuffles_by_three(float* out) { out[0] = __shfl_sync(0xffffffff, 1.0f, 0, 3); }

__global__ void reads_an_exited_lane(float* out) {
  if (threadIdx.x == 0) out[0] = __shfl_down_sync(0xffffffff, 1.0f, 1);
}

__global__ void asserts(float* out) { assert(threadIdx.x != 3); }
__global__ void traps(float* out) { __trap(); }

__global__ void polls_for_ever(float* out) {
  while (threadIdx.x == 0 && *static_cast<volatile float*>(out) == 0) {
  }
}

__global__ void takes_too_much_shared(float* out) {
  __shared__ float one[8000], two[8000];
  out[0] = one[threadIdx.x] + two[threadIdx.x];
}

__global__ void launches(float* out) { traps<<<1, 1>>>(out); }
