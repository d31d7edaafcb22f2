// Where a thread stands among the warps of its block.
#pragma once
#include "tuner/cuda/instructions.cuh"

namespace tuner::cuda {

constexpr int kWarp = 32;
constexpr uint32_t kAllLanes = ~0u;

// Through a shuffle, so that the compiler knows that a branch on it keeps the warp whole. Nor
// does it then work out addresses ahead of every loop, and hold them in registers.
__device__ __forceinline__ int warp_index() { return __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0); }

}  // namespace tuner::cuda
