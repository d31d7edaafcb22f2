// Correct kernels that use each part of CUDA that the emulator models. They check themselves with assert, and each
// thread that reaches the end counts itself in *done. The tests compile this file with nvcc too.
#include <assert.h>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>
#include <device_launch_parameters.h>
#include <math_constants.h>
#include <stdio.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#if !defined(__CUDACC__) || (defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800)
#error "this file needs a CUDA compiler and a recent GPU"
#endif

namespace cg = cooperative_groups;
using namespace std;

constexpr unsigned kAll = 0xffffffff;
__constant__ float weights[3] = {1, 2, 4};
__device__ unsigned tickets, finished;
__device__ volatile int turn;
__shared__ int at_file_scope[64];
extern __shared__ float dynamic_floats[];
extern __shared__ float dynamic_floats[];

__device__ __forceinline__ int rank_in_block() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

__global__ void indices(int* done, int* seen) {
  const uint3 thread = threadIdx;
  const dim3 grid = gridDim;
  const int block = (blockIdx.z * grid.y + blockIdx.y) * grid.x + blockIdx.x;
  seen[block * blockDim.x * blockDim.y * blockDim.z + rank_in_block()] =
      ((((blockIdx.z * 10 + blockIdx.y) * 10 + blockIdx.x) * 10 + thread.z) * 10 + thread.y) * 10 + thread.x;
  assert(__shfl_sync(kAll, rank_in_block(), 0) == rank_in_block() / warpSize * warpSize);
  atomicAdd(done, 1);
}

template <class A, class B>
struct Both {
  A first;
  B second;
};

template <class Element, int Count>
__device__ __noinline__ Element reversed(Element own) {
  static __shared__ Element line[Count];
  line[threadIdx.x] = own;
  __syncthreads();
  const Element other = line[Count - 1 - threadIdx.x];
  __syncthreads();
  return other;
}

#define SHARED_LINE(line) __shared__ int line[64]  // with no semicolon
#define LOCAL __shared__

__global__ void static_shared(int* done) {
  const int t = threadIdx.x, u = 63 - t, own = 100 * blockIdx.x + t, other = 100 * blockIdx.x + u;
  __shared__ float a[64], b[2][64 > 2 ? 64 : 2], /* a comment; with a semicolon */
      scalar, *pointer;
  __shared__ __align__(16) char bytes[64];
  alignas(32) __shared__ short shorts[64];
  volatile __shared__ double doubles[64];
  LOCAL Both<int, float> both[64];
  __shared__ union {
    int whole[64];
    alignas(8) float real[64];
  } overlaid;
  __shared__ volatile __half halves[64];
  SHARED_LINE(one);
  SHARED_LINE(two);
  static_assert(sizeof b == 512 && sizeof bytes == 64, "");
  assert(reinterpret_cast<size_t>(bytes) % 16 == 0 && reinterpret_cast<size_t>(shorts) % 32 == 0);
  [=] { a[t] = own; }();
  b[1][t] = own, bytes[t] = t, shorts[t] = own, doubles[t] = own, both[t] = {own, 0.5f}, overlaid.whole[t] = own;
  at_file_scope[t] = own, one[t] = own, two[t] = -own;
  const_cast<__half*>(halves)[t] = t;
  if (t == 5) scalar = blockIdx.x, pointer = a;
  __syncthreads();
  assert(pointer[u] == other && b[1][u] == other && bytes[u] == u && shorts[u] == other && doubles[u] == other);
  assert(both[u].first == other && overlaid.whole[u] == other && at_file_scope[u] == other && scalar == blockIdx.x);
  assert(one[u] == other && two[u] == -other && __half2float(const_cast<__half*>(halves)[u]) == u);
  assert((reversed<int, 64>(own) == other && reversed<double, 64>(own) == other));
  atomicAdd(done, 1);
}

template <class Element>
__device__ Element* dynamic_as() {
  extern __shared__ __align__(16) unsigned char raw[];
  return reinterpret_cast<Element*>(raw);
}

__global__ void dynamic_shared(int* done, int count) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) dynamic_floats[i] = i + blockIdx.x;
  __syncthreads();
  assert(dynamic_as<float4>()[count / 4 - 1 - threadIdx.x].w == count - 1 - 4 * threadIdx.x + blockIdx.x);
  atomicAdd(done, 1);
}

// 70 threads, so the last warp has six lanes.
__global__ void barriers(int* done) {
  __shared__ int left_behind[70];
  const int t = threadIdx.x;
  assert(__syncthreads_count(t % 2) == 35 && __syncthreads_or(t == 69) && !__syncthreads_or(0));
  assert(__syncthreads_and(t < 70) && !__syncthreads_and(t < 69));
  assert(__ballot_sync(kAll, 1) == (t < 64 ? kAll : 63));
  left_behind[t] = t;
  atomicAdd(done, 1);
  if (t >= 40) return;
  assert(__syncthreads_count(1) == 40 && __syncthreads_and(1) && left_behind[t + 30] == t + 30);
  assert(__all_sync(kAll, t < 40) && __shfl_xor_sync(kAll, t, 1) == (t ^ 1));
}

__global__ void warp_functions(int* done) {
  __shared__ int passed[64];
  const int t = threadIdx.x, lane = t % 32;
  assert(__shfl_sync(kAll, lane, 35) == 3 && __shfl_sync(kAll, lane * 0.5, 9, 8) == (lane / 8 * 8 + 1) * 0.5);
  assert(__shfl_sync(kAll, lane, lane - 1) == (lane + 31) % 32);
  assert(__shfl_up_sync(kAll, lane, 3, 16) == (lane % 16 < 3 ? lane : lane - 3));
  assert(__shfl_down_sync(kAll, 1ll << 40 | lane, 2, 4) == (1ll << 40 | (lane % 4 < 2 ? lane + 2 : lane)));
  assert(__shfl_xor_sync(kAll, lane, 8, 8) == (lane & ~8) && __shfl_xor_sync(kAll, short(-lane), 1) == -(lane ^ 1));
  assert(__half2float(__shfl_down_sync(kAll, __int2half_rn(lane), 1)) == min(lane + 1, 31));
  assert(__high2float(__shfl_sync(kAll, __floats2bfloat162_rn(0, lane), 7)) == 7);
  assert(__ballot_sync(kAll, lane % 2 * 6) == 0xaaaaaaaa && __any_sync(kAll, lane == 4) && !__all_sync(kAll, lane));
  assert(__uni_sync(kAll, 0) && !__uni_sync(kAll, lane) && __match_any_sync(kAll, lane / 4) == 15u << lane / 4 * 4);
  int agree;
  assert(__match_all_sync(kAll, 2.5f, &agree) == kAll && agree && !__match_all_sync(kAll, lane, &agree) && !agree);
  assert(__reduce_add_sync(kAll, lane) == 496 && __reduce_min_sync(kAll, -lane) == -31 &&
         __reduce_or_sync(kAll, 1u << lane) == kAll);
  if (lane < 10) {
    assert(__shfl_sync(0x3ff, lane, 9) == 9 && __activemask() == 0x3ff);
  } else {
    assert(__ballot_sync(~0x3ffu, lane < 12) == 0xc00);
  }
  __syncwarp();
  assert(__activemask() == kAll);
  // Lane 0's write reaches lane 2 by way of lane 1.
  passed[t] = t;
  if (lane < 2) __syncwarp(3);
  if (lane == 1 || lane == 2) __syncwarp(6);
  if (lane == 2) assert(passed[t - 2] == t - 2);
  atomicAdd(done, 1);
}

__global__ void groups(int* done) {
  const cg::thread_block block = cg::this_thread_block();
  const cg::thread_block_tile<32> warp = cg::tiled_partition<32>(block);
  const auto eight = cg::tiled_partition<8>(warp);
  const int t = block.thread_rank();
  assert(block.size() == 64 && cg::this_grid().thread_rank() == 64 * block.group_index().x + t);
  assert(warp.meta_group_rank() == t / 32 && eight.meta_group_rank() == t % 32 / 8 && eight.meta_group_size() == 4);
  assert(eight.shfl(t, 1) == t / 8 * 8 + 1 && eight.ballot(t % 8 == 2) == 4 &&
         warp.shfl_down(make_float4(0, 0, 0, t), 1).w >= t);
  assert(cg::reduce(eight, t % 8, cg::plus<int>()) == 28 && cg::reduce(warp, t, cg::greater<int>()) == (t | 31));
  cg::sync(block);
  atomicAdd(done, 1);
}

__device__ float atomicMax(float* address, float value) {
  int old = __float_as_int(*address), assumed;
  do {
    assumed = old;
    old = atomicCAS(reinterpret_cast<int*>(address), assumed, __float_as_int(fmaxf(value, __int_as_float(assumed))));
  } while (old != assumed);
  return __int_as_float(old);
}

__global__ void atomics(int* done) {
  __shared__ struct {
    int sum, least, flags;
    unsigned up, down;
    unsigned long long wide;
    float real, most;
    double exact;
    __half2 pair;
    __nv_bfloat16 brief;
  } s;
  const int t = threadIdx.x;
  if (t == 0) memset(&s, 0, sizeof s);
  __syncthreads();
  atomicAdd(&s.sum, 3), atomicSub(&s.sum, 1), atomicOr(&s.flags, 1 << t % 8), atomicInc(&s.up, 9),
      atomicDec(&s.down, 9);
  atomicAdd(&s.wide, 1ull << 40), atomicAdd_block(&s.real, 0.5f), atomicAdd(&s.exact, 0.25);
  atomicAdd(&s.pair, __floats2half2_rn(1, 2)), atomicAdd(&s.brief, __float2bfloat16(1));
  if (-t < s.least) atomicMin(&s.least, -t);
  __syncthreads();
  atomicMax(&s.most, t);
  __syncthreads();
  assert(s.sum == 128 && s.least == -63 && s.flags == 255 && s.up == 4 && s.down == 6 && s.wide == 64ull << 40);
  assert(s.real == 32 && s.most == 63 && s.exact == 16 && __high2float(s.pair) == 128 &&
         __bfloat162float(s.brief) == 64);
  atomicAdd(done, 1);
}

// Each of these looks like a race, and is not.
__global__ void harmless_overlaps(int* done) {
  __shared__ int flag, same, winner, lock, guarded, message;
  __shared__ volatile int ready, sums[64];
  const int t = threadIdx.x;
  if (t == 0) flag = lock = guarded = ready = 0;
  sums[t] = t;
  same = 7;
  __syncwarp();
  assert(*static_cast<volatile int*>(&same) == 7);
  __syncthreads();
  if (t % 3 == 0) flag = 1, winner = t;
  if (t < 32) {
    for (int step = 32; step; step /= 2)
      if (t < step) sums[t] += sums[t + step];
  }
  __syncthreads();
  assert(flag == 1 && winner % 3 == 0 && sums[0] == 2016);
  if (t == 63) message = 42, __threadfence_block(), ready = 1;
  while (!ready) {
  }
  __threadfence_block();
  assert(message == 42);
  __syncthreads();
  while (atomicCAS(&lock, 0, 1)) {
  }
  __threadfence_block();
  ++guarded;
  __threadfence_block();
  atomicExch(&lock, 0);
  __syncthreads();
  assert(guarded == 64);
  atomicAdd(done, 1);
}

// Blocks take turns in the order in which they started, and keep their shared memory while they wait.
__global__ void blocks_wait(int* done) {
  __shared__ int ticket;
  if (threadIdx.x == 0) {
    ticket = atomicInc(&tickets, gridDim.x - 1);
  }
  __syncthreads();
  if (threadIdx.x == 40) {
    while (turn != ticket) __nanosleep(20);
    assert(atomicInc(&finished, gridDim.x - 1) == ticket);
    __threadfence();
    turn = (ticket + 1) % gridDim.x;
  }
  atomicAdd(done, 1);
}

__device__ bool near(double found, double truth) { return fabs(found - truth) <= 1e-5 * fabs(truth); }

__global__ void arithmetic(int* done, int one) {
  static_assert(alignof(float4) == 16 && alignof(float2) == 8 && sizeof(float3) == 12 && alignof(double2) == 16, "");
  static_assert(alignof(uchar4) == 4 && alignof(short4) == 8 && alignof(int3) == 4 && alignof(longlong2) == 16, "");
  static_assert(sizeof(half) == 2 && alignof(half2) == 4 && sizeof(__nv_fp8_e4m3) == 1 && alignof(__nv_fp8x4_e5m2) == 4,
                "");
  const float x = one * weights[2], third = one / 3.0f;
  float sine, cosine, local[20000];
  for (int i = 0; i < 20000; ++i) local[i] = i;
  assert(local[19999 * one] == 19999 && make_uint3(1, 2, 3).z == 3 && make_double2(1, 2).y == 2 && __ldg(done) >= 0);
  __sincosf(x, &sine, &cosine);
  assert(near(sine, -0.7568025) && near(cosine, __cosf(x)) && near(rsqrtf(x), 0.5) && near(__expf(__logf(x)), 4));
  assert(near(__fdividef(x, 8), 0.5) && near(__powf(x, 1.5f), 8) && __saturatef(x) == 1 && near(rcbrtf(2 * x), 0.5));
  assert(sinpif(x) == 0 && cospi(x + 1.0) == -1 && near(erff(erfinvf(third)), third) &&
         near(normcdfinvf(0.975f), 1.959964));
  assert(near(erfinv(-0.999 * one), -2.3267538) && near(normcdff(one), 0.8413447) && near(norm3df(2, 3, 6 * one), 7));
  assert(__fmaf_rn(third, 3, -1) != 0 && __fadd_rn(__fmul_rn(third, 3), -1) == 0 &&
         __fdiv_ru(one, 3) > __fdiv_rd(one, 3));
  assert(__fadd_ru(x, 1e-20f) > x && __fsub_rz(x, 1e-20f) < x && __dmul_ru(0.1 * one, 0.1) > __dmul_rz(0.1 * one, 0.1));
  assert(__float2int_rn(2.5f * one) == 2 && __float2int_ru(third) == 1 && __float2int_rd(-third) == -1 &&
         __float2uint_rz(-x) == 0);
  assert(__float2int_rz(1e20f * x) == INT_MAX && __int2float_rz(16777219 * one) == 16777218 &&
         __double2float_ru(0.1 * one) > 0.1);
  assert(min(one, 2u) == 1 && max(-one, 2u) == kAll && min(x, 2.0) == 2 && max(size_t{3}, size_t(one)) == 3 &&
         max(x, CUDART_NAN_F) == x);
  assert(isinf(CUDART_INF_F * x) && abs(-x) == x && sizeof(sqrt(x)) == 4 && __float_as_int(x) == 0x40800000);
  assert(__popc(255 * one) == 8 && __clz(one) == 31 && __clz(one - 1) == 32 && __ffs(8 * one) == 4 &&
         __brev(one) == 1u << 31);
  assert(__mul24(0x1000000 - one, 5) == -5 && __umulhi(kAll, 2 * one) == 1 && __mul64hi(-one, 2) == -1 &&
         __sad(one, 5, 1) == 5);
  assert(__byte_perm(0x03020100 * one, 0x07060504, 0x1726) == 0x01070206 && __funnelshift_l(1u << 31, one, 33) == 3);
  assert(__dp4a(int(0xff020304) * one, 0x01010101, 1) == 9 && __double2hiint(__hiloint2double(one, 2)) == 1);

  half h = x;
  h += half(1), h = -h * __float2half(2) / (half)4.0, ++h;
  const half2 pair = __hfma2(make_half2(h, 2), __float2half2_rn(2), __half2half2(h));
  assert(float(h) == -1.5f && h < CUDART_ZERO_FP16 && int(h) == -1 && __half2int_rn(h) == -2 &&
         __hisinf(hlog(half(0))) == -1);
  assert(__half22float2(pair).x == -4.5f && __high2float(__lowhigh2highlow(pair) * pair) == -11.25f &&
         __hbgt2(__habs2(pair), h2rcp(pair)));
  assert(__half_as_ushort(__hmax(h, CUDART_NAN_FP16)) == __half_raw(h).x && __hisnan(__hmax_nan(h, CUDART_NAN_FP16)));
  assert(__hneu(h, CUDART_NAN_FP16) && !__hne(h, CUDART_NAN_FP16) && __hlt2_mask(pair, __float2half2_rn(0)) == 0xffff);
  const __nv_bfloat16 brief = __nv_bfloat16(h) + __float2bfloat16_rz(1.999f);
  assert(float(brief) == 0.4921875f && __bfloat1622float2(__hmul2(__bfloat162bfloat162(brief), {2, 4})).y == 1.96875f);
  assert(float(__nv_fp8_e4m3(1000 * x)) == 448 && half(__nv_fp8_e5m2(h)) == h && int(__nv_fp8_e4m3(17 * one)) == 16);
  assert(float4(__nv_fp8x4_e4m3(make_float4(1, 2, 3, x))).w == 4 && float2(__nv_fp8x2_e5m2(pair)).y == 2.5f);
  assert(__half2float(__nv_cvt_fp8_to_halfraw(__nv_cvt_halfraw_to_fp8(h, __NV_NOSAT, __NV_E4M3), __NV_E4M3)) == -1.5f);
  printf("%s %d\n", "__shared__ in a string, from thread", threadIdx.x);
  asm volatile("" ::: "memory");
  atomicAdd(done, 1);
}

// No launch reaches this, so the emulator need not have it.
__device__ unsigned lane_from_ptx() {
  unsigned lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

namespace kernels {
template <int Factor, class Number>
__global__ void __launch_bounds__(128, 2) scale(Number* __restrict__ x, const Number* extra, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) x[i] = Factor * x[i] * weights[0] + (extra ? extra[i] : 0);
}
}  // namespace kernels

#define CHECKED(call) \
  if ((call) != cudaSuccess) return fprintf(stderr, "%s\n", cudaGetErrorString(cudaGetLastError())), 1
#define SCALE(factor) kernels::scale<factor><<<2, 64>>>(device, device, 100)

extern "C" __attribute__((visibility("default"))) int host_program() {
  std::vector<float> host(100, 1);
  float* device;
  cudaDeviceProp properties;
  cudaStream_t stream;
  cudaEvent_t event;
  CHECKED(cudaGetDeviceProperties(&properties, 0));
  CHECKED(cudaMalloc((void**)&device, 400));
  CHECKED(cudaMemcpy(device, host.data(), 400, cudaMemcpyHostToDevice));
  CHECKED(cudaMemcpyToSymbol(weights, host.data(), 4));
  CHECKED(cudaStreamCreate(&stream));
  CHECKED(cudaEventCreate(&event));
  int count = 100;
  kernels::scale<(3 > 2) + 1, float><<<dim3(4), properties.warpSize, 0, stream>>>(device, NULL, count);
  // clang-format off: it would split the chevrons, and the odd spacing is part of the test
  kernels::scale<3, float> <<< (count + 63) >> 6,
                               64 >>> (device, nullptr, count--);
  // clang-format on
  SCALE(4);
  CHECKED(cudaEventRecord(event));
  CHECKED(cudaDeviceSynchronize());
  CHECKED(cudaMemcpy(host.data(), device, 400, cudaMemcpyDeviceToHost));
  CHECKED(cudaFree(device));
  return std::count(host.begin(), host.end(), 30.0f) == 100 && count == 99 ? 0 : 2;
}

int main() { return host_program(); }
