// `pcr`: parallel cyclic reduction, with a thread to a row.
//
// A step couples each row to those twice as far away, which splits a system into two interleaved parts. The first
// steps take a launch each and go through the workspace. Once a part fits in a block, the rest use shared memory.
#pragma once
#include "tridiagonal/systems.h"
#include "tuner/cuda/launch.cuh"

namespace tridiagonal {

namespace cuda = tuner::cuda;

// The equation lower · x[i − d] + x[i] + upper · x[i + d] = rhs. A row beyond the ends of a system is all zeros.
template <int Fuse, class Scalar>
struct Row {
  static constexpr int kNumbers = 2 + Fuse;
  Scalar at[kNumbers];  // lower, upper, and each rhs

  // In memory, number k of a row lies next to number k of the following row.
  static __device__ __forceinline__ Row load(const Scalar* from, int64_t pitch) {
    Row row;
#pragma unroll
    for (int k = 0; k < kNumbers; ++k) row.at[k] = from[k * pitch];
    return row;
  }

  __device__ __forceinline__ void store(Scalar* to, int64_t pitch) const {
#pragma unroll
    for (int k = 0; k < kNumbers; ++k) to[k * pitch] = at[k];
  }

  __device__ __forceinline__ Row reduced(const Row& before, const Row& after) const {
    const Scalar lower = at[0], upper = at[1], scale = 1 / (1 - lower * before.at[1] - upper * after.at[0]);
    Row row{{-lower * before.at[0] * scale, -upper * after.at[1] * scale}};
#pragma unroll
    for (int k = 2; k < kNumbers; ++k) row.at[k] = (at[k] - lower * before.at[k] - upper * after.at[k]) * scale;
    return row;
  }
};

template <int Fuse, class Scalar>
struct Step {
  Systems<Fuse, Scalar> systems;
  const Scalar* from;  // [item][number of a row][row], or null for the inputs
  Scalar* to;
  int taken;  // steps so far: rows that are coupled lie 2^taken apart
  int left;   // steps that a block takes: a part has at most 2^left rows

  __device__ __forceinline__ Row<Fuse, Scalar> input_row(uint32_t index, int64_t i) const {
    const Item item = systems.item(index);
    const auto at = [&](int k) { return systems.input(k).data[systems.start(k, item) + i * systems.input(k).step]; };
    const Scalar diagonal = at(kDiagonal);
    Row<Fuse, Scalar> row{{i > 0 ? at(kLower) / diagonal : 0, i + 1 < systems.n ? at(kUpper) / diagonal : 0}};
#pragma unroll
    for (int f = 0; f < Fuse; ++f) row.at[2 + f] = at(kRhs + f) / diagonal;
    return row;
  }

  __device__ __forceinline__ int64_t place(uint32_t index, int64_t i) const { return index * systems.n * Row<Fuse, Scalar>::kNumbers + i; }

  __device__ __forceinline__ Row<Fuse, Scalar> row(uint32_t index, int64_t i) const {
    if (i < 0 || i >= systems.n) return {};
    return from ? Row<Fuse, Scalar>::load(from + place(index, i), systems.n) : input_row(index, i);
  }
};

template <int Threads, int Fuse, class Scalar>
__global__ void __launch_bounds__(Threads) split_kernel(const Step<Fuse, Scalar> step) {
  const uint32_t blocks = ceil_div(step.systems.n, Threads), index = blockIdx.x / blocks;
  const int64_t i = int64_t{blockIdx.x % blocks} * Threads + threadIdx.x, distance = int64_t{1} << step.taken;
  if (i >= step.systems.n || step.systems.is_diagonal()) return;
  const Row<Fuse, Scalar> row = step.row(index, i).reduced(step.row(index, i - distance), step.row(index, i + distance));
  row.store(step.to + step.place(index, i), step.systems.n);
}

// Two copies of the block's rows are used in turn, so that a step needs one barrier.
template <int Threads, int Fuse, class Scalar>
using SharedRows = Scalar[2][Row<Fuse, Scalar>::kNumbers][Threads];

// A block takes as many parts as fit, side by side.
template <int Threads, int Fuse, class Scalar>
__global__ void __launch_bounds__(Threads) solve_kernel(const Step<Fuse, Scalar> step) {
  const Systems<Fuse, Scalar>& systems = step.systems;
  const int width = 1 << step.left, r = threadIdx.x & (width - 1);
  const int64_t part = (int64_t{blockIdx.x} * Threads + threadIdx.x) >> step.left;
  const uint32_t index = part >> step.taken;
  const int64_t i = (int64_t{r} << step.taken) + (part & ((int64_t{1} << step.taken) - 1));
  const bool exists = index < systems.items && i < systems.n, solved = systems.is_diagonal();
  Row<Fuse, Scalar> row = !exists ? Row<Fuse, Scalar>{} : solved ? step.input_row(index, i) : step.row(index, i);
  for (int s = 0; s < step.left && !solved; ++s) {
    Scalar* const own = cuda::shared_memory<SharedRows<Threads, Fuse, Scalar>>()[s % 2][0] + threadIdx.x;
    row.store(own, Threads);
    __syncthreads();  // every row of this step is there
    const int distance = 1 << s;
    row = row.reduced(r >= distance ? Row<Fuse, Scalar>::load(own - distance, Threads) : Row<Fuse, Scalar>{},
                      r + distance < width ? Row<Fuse, Scalar>::load(own + distance, Threads) : Row<Fuse, Scalar>{});
  }
  if (!exists) return;
#pragma unroll
  for (int f = 0; f < Fuse; ++f) systems.x[systems.solution(f, systems.item(index)) + i] = row.at[2 + f];
}

template <int Threads, int Fuse, class Scalar>
struct Pcr : cuda::Family {
  static bool supports(const int64_t* dims) { return Systems<Fuse, Scalar>::fit(dims) && parts(dims) <= cuda::kMostBlocks; }
  static int64_t workspace(const int64_t* dims, int) { return lesser(splits(dims), 2) * workspace_numbers(dims) * sizeof(Scalar); }

  static int run(const tuner::Call& call) {
    Step<Fuse, Scalar> step{Systems<Fuse, Scalar>(call), nullptr, nullptr, 0, doublings(1, lesser(call.dims[1], Threads))};
    cuda::Launcher split(split_kernel<Threads, Fuse, Scalar>, Threads, 0, call.stream);
    for (; step.taken < splits(call.dims); ++step.taken, step.from = step.to) {
      step.to = static_cast<Scalar*>(call.workspace) + step.taken % 2 * workspace_numbers(call.dims);
      if (const cudaError_t status = split(step.systems.items * ceil_div(step.systems.n, Threads), step)) return status;
    }
    cuda::Launcher solve(solve_kernel<Threads, Fuse, Scalar>, Threads, sizeof(SharedRows<Threads, Fuse, Scalar>), call.stream);
    return solve(ceil_div(parts(call.dims) << step.left, Threads), step);
  }

 private:
  static int doublings(int64_t from, int64_t to) { return from >= to ? 0 : 1 + doublings(2 * from, to); }
  static int splits(const int64_t* dims) { return doublings(Threads, dims[1]); }
  static int64_t parts(const int64_t* dims) { return Systems<Fuse, Scalar>::count(dims) << splits(dims); }
  static int64_t workspace_numbers(const int64_t* dims) { return Systems<Fuse, Scalar>::count(dims) * dims[1] * Row<Fuse, Scalar>::kNumbers; }
};

}  // namespace tridiagonal
