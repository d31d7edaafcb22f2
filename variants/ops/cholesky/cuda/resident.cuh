// `resident`: a block to a matrix, whose lower triangle stays in shared memory from its one read to its one
// write. It is a single diagonal tile.
#pragma once
#include "panel.cuh"

namespace cholesky {

template <int Rank, int Threads>
__global__ void __launch_bounds__(Threads, 512 / Threads) resident_kernel(const Problem problem) {
  const int edge = ceil_div(problem.size, kWarp);
  const Tile tile{&cuda::shared_memory<Square>(), 0, 0, edge, edge, edge};
  tile.read(problem.input.matrix(blockIdx.x), problem.size);
  tile.keep_diagonal(problem.input.matrix(blockIdx.x), problem.size);
  __syncthreads();  // the matrix is whole
  const int failed = factor_tile<Rank, Threads>(tile, true);
  if (threadIdx.x == 0) problem.report(blockIdx.x, 0, failed);
  tile.write(problem.factor.matrix(blockIdx.x), problem.size);
}

template <int Rank, int Threads>
struct Resident : cuda::Family {
  static bool supports(const int64_t* dims) { return Problem::fits(dims, 256) && shared_bytes(dims[1]) <= cuda::kMostShared; }

  static int run(const tuner::Call& call) {
    cuda::Launcher launcher(resident_kernel<Rank, Threads>, Threads, shared_bytes(call.dims[1]), call.stream);
    return launcher(call.dims[0], Problem::of(call));
  }

 private:
  static size_t shared_bytes(int n) { return triangle(ceil_div(n, kWarp)) * sizeof(Square); }
};

}  // namespace cholesky
