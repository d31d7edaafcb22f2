// `resident`: a block to a matrix, whose lower triangle stays in shared memory from its one read to its one
// write. It is a single diagonal tile.
#pragma once
#include <type_traits>

#include "panel.cuh"

namespace cholesky {

// The threads that an SM is to hold. Each then has the registers for a row of a square and its pivots.
template <class T>
constexpr int kResidentThreads = 2048 / sizeof(T);

template <class T, int Rank, int Threads, class Product>
__global__ void __launch_bounds__(Threads, kResidentThreads<T> / Threads) resident_kernel(const Problem<T> problem) {
  const int edge = ceil_div(problem.size, kWarp);
  const Tile<T> tile{&cuda::shared_memory<Square<T>>(), 0, 0, edge, edge, edge};
  tile.read(problem.input.matrix(blockIdx.x), problem.size);
  tile.keep_diagonal(problem.input.matrix(blockIdx.x), problem.size);
  __syncthreads();  // the matrix is whole
  factor_tile<Rank, Threads, Product>(tile, true, [&](int failed) { problem.report(blockIdx.x, 0, failed); });
  tile.write(problem.factor.matrix(blockIdx.x), problem.size);
}

template <class T, int Rank, int Threads, bool TensorCores>
struct Resident : cuda::Family {
  using Product = std::conditional_t<TensorCores, BySplitTf32, ByMultiplyAdd>;

  static bool supports(const int64_t* dims) {
    return Problem<T>::fits(dims, 256) && shared_bytes(dims[1]) <= cuda::kMostShared;
  }

  static int run(const tuner::Call& call) {
    cuda::Launcher launcher(resident_kernel<T, Rank, Threads, Product>, Threads, shared_bytes(call.dims[1]),
                            call.stream);
    return launcher(call.dims[0], Problem<T>::of(call));
  }

 private:
  static size_t shared_bytes(int n) { return triangle(ceil_div(n, kWarp)) * sizeof(Square<T>); }
};

}  // namespace cholesky
