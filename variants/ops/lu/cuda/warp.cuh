// `warp`: a warp to a matrix of up to 32 rows, or a half or a quarter of one to 16 or 8. The whole matrix is one panel.
#pragma once
#include "steps.cuh"

namespace lu {

template <class T, int Edge>
using TeamSlots = Candidate<T, Edge>[2][1];

template <class T, int Edge>
constexpr int team_bytes(int n) {
  return sizeof(TeamSlots<T, Edge>) + Resident<T, Edge, 1, 1>::bytes(n);
}

template <class T, Op Kind, int Warps, int Edge>
__global__ void __launch_bounds__(Warps * kWarp, 1) warp_kernel(const Problem<T> problem) {
  const int n = problem.n, team = threadIdx.x / Edge;
  const int64_t matrix = int64_t{blockIdx.x} * (Warps * kWarp / Edge) + team;
  char* const memory = &cuda::shared_memory<char>() + team * team_bytes<T, Edge>(n);
  auto& slots = *reinterpret_cast<TeamSlots<T, Edge>*>(memory);
  T* const elements = reinterpret_cast<T*>(memory + sizeof slots);
  const Resident<T, Edge, 1, 1> r{
      elements, n, 0, int(threadIdx.x % Edge), tuner::lesser(matrix, problem.batch - 1), matrix < problem.batch};
  run_steps<Kind>(r, problem, [&] {
    factor_panel(r, 0, slots);
    r.meet();
  });
}

template <class T, Op Kind, int Warps>
struct Warp : cuda::Family {
  static bool supports(const int64_t* dims) { return fits<Kind>(dims, kWarp); }

  static int run(const tuner::Call& call) {
    return call.dims[1] <= 8 ? launch<8>(call) : call.dims[1] <= 16 ? launch<16>(call) : launch<32>(call);
  }

 private:
  template <int Edge>
  static int launch(const tuner::Call& call) {
    constexpr int kTeams = Warps * kWarp / Edge;
    const size_t shared = kTeams * team_bytes<T, Edge>(call.dims[1]);
    cuda::Launcher launcher(warp_kernel<T, Kind, Warps, Edge>, Warps * kWarp, shared, call.stream);
    return launcher(tuner::ceil_div(call.dims[0], kTeams), Problem<T>(Kind, call));
  }
};

}  // namespace lu
