// Where a thread stands among the warps of its block.
#pragma once
#include "tuner/cuda/instructions.cuh"

namespace tuner::cuda {

constexpr int kWarp = 32;
constexpr uint32_t kAllLanes = ~0u;

// Through a shuffle, so that the compiler knows that a branch on it keeps the warp whole. Nor
// does it then work out addresses ahead of every loop, and hold them in registers.
__device__ __forceinline__ int warp_index() { return __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0); }

// In an outer product without tensor cores, a lane owns rows g + 8i and columns t + 4j. Lanes that differ in
// bit 0 share their rows and those that differ in bit 1 their columns, so a 16-byte load takes two passes.
struct OuterLane {
  const int g = threadIdx.x / 2 % 8, t = threadIdx.x % 2 + threadIdx.x / 16 % 2 * 2;
};

}  // namespace tuner::cuda
