// `block`: a block to a matrix of up to 128 rows, which it factors in shared memory, a panel at a time.
#pragma once
#include "steps.cuh"

namespace lu {

constexpr int kPanel = 8, kBlockSlices = 4;

template <class T>
using BlockSlots = Candidate<T, kPanel>[2][kBlockSlices];

// A thread makes the panel's swaps in its column. To the right of the panel, it then solves for that column of U.
template <class Resident>
__device__ __forceinline__ void swap_and_solve(const Resident& r, int first, int j) {
  using T = typename Resident::Scalar;
  for (int c = first; c < tuner::lesser(first + kPanel, r.n); ++c) {
    const int other = r.pivots()[c];
    const T moved = r.at(other, j);
    r.at(other, j) = r.at(c, j), r.at(c, j) = moved;
  }
  if (j < first) return;
  T u[kPanel];
#pragma unroll
  for (int e = 0; e < kPanel; ++e) {
    u[e] = r.at(first + e, j);
#pragma unroll
    for (int f = 0; f < e; ++f) u[e] = cuda::multiply_add(-r.at(first + e, first + f), u[f], u[e]);
    r.at(first + e, j) = u[e];
  }
}

// Subtracts the panel's product from the rest. A lane keeps its rows of L in registers, and the warps share the
// columns.
template <class Resident>
__device__ __forceinline__ void update(const Resident& r, int first) {
  using T = typename Resident::Scalar;
  const int rest = first + kPanel;
  T l[kBlockSlices][kPanel];
#pragma unroll
  for (int s = 0; s < kBlockSlices; ++s) {
    const int i = rest + s * kWarp + r.lane;
#pragma unroll
    for (int e = 0; e < kPanel; ++e) l[s][e] = i < r.n ? r.at(i, first + e) : T{0};
  }
#pragma unroll 1
  for (int j = rest + r.team; j < r.n; j += Resident::kTeams) {
    T u[kPanel];
#pragma unroll
    for (int e = 0; e < kPanel; ++e) u[e] = r.at(first + e, j);
#pragma unroll
    for (int s = 0; s < kBlockSlices; ++s) {
      if (const int i = rest + s * kWarp + r.lane; i < r.n) {
        T element = r.at(i, j);
#pragma unroll
        for (int e = 0; e < kPanel; ++e) element = cuda::multiply_add(-l[s][e], u[e], element);
        r.at(i, j) = element;
      }
    }
  }
}

template <class T, Op Kind, int Warps>
__global__ void __launch_bounds__(Warps * kWarp, 1) block_kernel(const Problem<T> problem) {
  auto& slots = cuda::shared_memory<BlockSlots<T>>();
  const Resident<T, kWarp, kBlockSlices, Warps> r{reinterpret_cast<T*>(&slots + 1), int(problem.n), cuda::warp_index(),
                                                  int(threadIdx.x % kWarp),         blockIdx.x,     true};
  run_steps<Kind>(r, problem, [&] {
#pragma unroll 1
    for (int first = 0; first < r.n; first += kPanel) {
      factor_panel(r, first, slots);
      r.meet();  // the panel and its pivots are whole
      if (const int j = r.thread(); j < first || (first + kPanel <= j && j < r.n)) swap_and_solve(r, first, j);
      r.meet();  // so are its rows of U
      update(r, first);
      r.meet();  // the next panel is ready
    }
  });
}

template <class T, Op Kind, int Warps>
struct Block : cuda::Family {
  static_assert(Warps >= kBlockSlices, "a panel needs a thread for each row");

  static bool supports(const int64_t* dims) {
    return fits<Kind>(dims, kBlockSlices * kWarp) && shared_bytes(dims[1]) <= cuda::kMostShared;
  }

  static int run(const tuner::Call& call) {
    cuda::Launcher launcher(block_kernel<T, Kind, Warps>, Warps * kWarp, shared_bytes(call.dims[1]), call.stream);
    return launcher(call.dims[0], Problem<T>(Kind, call));
  }

 private:
  static size_t shared_bytes(int n) {
    return sizeof(BlockSlots<T>) + Resident<T, kWarp, kBlockSlices, Warps>::bytes(n);
  }
};

}  // namespace lu
