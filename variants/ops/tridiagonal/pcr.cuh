// `pcr`: parallel cyclic reduction, with a thread to a row.
//
// A step couples each row to those twice as far away, which splits a system into two that interleave. Steps
// go through the workspace, a launch each, until a part fits a block. The rest go through shared memory.
#pragma once
#include "systems.h"
#include "tuner/cuda/launch.cuh"

namespace tridiagonal {

namespace cuda = tuner::cuda;

// lower · x[i − d] + x[i] + upper · x[i + d] = rhs. Beyond a system's ends, all are zero.
template <int Fuse>
struct Row {
  static constexpr int kFloats = 2 + Fuse;
  float at[kFloats];  // lower, upper, and each rhs

  // In memory, like floats of adjacent rows are adjacent.
  static __device__ __forceinline__ Row load(const float* from, int64_t pitch) {
    Row row;
#pragma unroll
    for (int k = 0; k < kFloats; ++k) row.at[k] = from[k * pitch];
    return row;
  }

  __device__ __forceinline__ void store(float* to, int64_t pitch) const {
#pragma unroll
    for (int k = 0; k < kFloats; ++k) to[k * pitch] = at[k];
  }

  __device__ __forceinline__ Row reduced(const Row& before, const Row& after) const {
    const float lower = at[0], upper = at[1], scale = 1 / (1 - lower * before.at[1] - upper * after.at[0]);
    Row row{{-lower * before.at[0] * scale, -upper * after.at[1] * scale}};
#pragma unroll
    for (int k = 2; k < kFloats; ++k) row.at[k] = (at[k] - lower * before.at[k] - upper * after.at[k]) * scale;
    return row;
  }
};

template <int Fuse>
struct Step {
  Systems<Fuse> systems;
  const float* from;  // [item][float of a row][row], or null for the inputs
  float* to;
  int taken;  // steps so far: rows that are coupled lie 2^taken apart
  int left;   // steps that a block takes: a part has at most 2^left rows

  __device__ __forceinline__ Row<Fuse> given(uint32_t index, int64_t i) const {
    const Item item = systems.item(index);
    const auto at = [&](int k) { return systems.input(k).data[systems.start(k, item) + i * systems.input(k).step]; };
    const float diagonal = at(kDiagonal);
    Row<Fuse> row{{i > 0 ? at(kLower) / diagonal : 0, i + 1 < systems.n ? at(kUpper) / diagonal : 0}};
#pragma unroll
    for (int f = 0; f < Fuse; ++f) row.at[2 + f] = at(kRhs + f) / diagonal;
    return row;
  }

  __device__ __forceinline__ int64_t place(uint32_t index, int64_t i) const { return index * systems.n * Row<Fuse>::kFloats + i; }

  __device__ __forceinline__ Row<Fuse> row(uint32_t index, int64_t i) const {
    if (i < 0 || i >= systems.n) return {};
    return from ? Row<Fuse>::load(from + place(index, i), systems.n) : given(index, i);
  }
};

template <int Threads, int Fuse>
__global__ void __launch_bounds__(Threads) split_kernel(const Step<Fuse> step) {
  const uint32_t blocks = ceil_div(step.systems.n, Threads), index = blockIdx.x / blocks;
  const int64_t i = int64_t{blockIdx.x % blocks} * Threads + threadIdx.x, distance = int64_t{1} << step.taken;
  if (i >= step.systems.n || step.systems.only_divide()) return;
  const Row<Fuse> row = step.row(index, i).reduced(step.row(index, i - distance), step.row(index, i + distance));
  row.store(step.to + step.place(index, i), step.systems.n);
}

// Two copies of the block's rows are used in turn, so that a step needs one barrier.
template <int Threads, int Fuse>
using Rows = float[2][Row<Fuse>::kFloats][Threads];

// A block takes as many parts as fit, side by side.
template <int Threads, int Fuse>
__global__ void __launch_bounds__(Threads) solve_kernel(const Step<Fuse> step) {
  const Systems<Fuse>& systems = step.systems;
  const int width = 1 << step.left, r = threadIdx.x & (width - 1);
  const int64_t part = (int64_t{blockIdx.x} * Threads + threadIdx.x) >> step.left;
  const uint32_t index = part >> step.taken;
  const int64_t i = (int64_t{r} << step.taken) + (part & ((int64_t{1} << step.taken) - 1));
  const bool exists = index < systems.items && i < systems.n, solved = systems.only_divide();
  Row<Fuse> row = !exists ? Row<Fuse>{} : solved ? step.given(index, i) : step.row(index, i);
  for (int s = 0; s < step.left && !solved; ++s) {
    float* const own = cuda::shared_memory<Rows<Threads, Fuse>>()[s % 2][0] + threadIdx.x;
    row.store(own, Threads);
    __syncthreads();  // every row of this step is there
    const int distance = 1 << s;
    row = row.reduced(r >= distance ? Row<Fuse>::load(own - distance, Threads) : Row<Fuse>{},
                      r + distance < width ? Row<Fuse>::load(own + distance, Threads) : Row<Fuse>{});
  }
  if (!exists) return;
#pragma unroll
  for (int f = 0; f < Fuse; ++f) systems.x[systems.solution(f, systems.item(index)) + i] = row.at[2 + f];
}

template <int Threads, int Fuse>
struct Pcr : cuda::Family {
  static bool supports(const int64_t* dims) { return Systems<Fuse>::fit(dims) && parts(dims) <= cuda::kMostBlocks; }
  static int64_t workspace(const int64_t* dims, int) { return lesser(splits(dims), 2) * floats(dims) * sizeof(float); }

  static int run(const tuner::Call& call) {
    Step<Fuse> step{Systems<Fuse>(call), nullptr, nullptr, 0, doublings(1, lesser(call.dims[1], Threads))};
    cuda::Launcher split(split_kernel<Threads, Fuse>, Threads, 0, call.stream);
    for (; step.taken < splits(call.dims); ++step.taken, step.from = step.to) {
      step.to = static_cast<float*>(call.workspace) + step.taken % 2 * floats(call.dims);
      if (const cudaError_t status = split(step.systems.items * ceil_div(step.systems.n, Threads), step)) return status;
    }
    cuda::Launcher solve(solve_kernel<Threads, Fuse>, Threads, sizeof(Rows<Threads, Fuse>), call.stream);
    return solve(ceil_div(parts(call.dims) << step.left, Threads), step);
  }

 private:
  static int doublings(int64_t from, int64_t to) { return from >= to ? 0 : 1 + doublings(2 * from, to); }
  static int splits(const int64_t* dims) { return doublings(Threads, dims[1]); }
  static int64_t parts(const int64_t* dims) { return Systems<Fuse>::count(dims) << splits(dims); }
  static int64_t floats(const int64_t* dims) { return Systems<Fuse>::count(dims) * dims[1] * Row<Fuse>::kFloats; }
};

}  // namespace tridiagonal
