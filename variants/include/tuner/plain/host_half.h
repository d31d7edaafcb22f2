// Lets the host's compiler read the host half of a CUDA extension: see variants/build/cuda_halves.py.
#pragma once
#include <cuda_runtime.h>

#include <cmath>
#include <type_traits>

#undef __launch_bounds__
#define __launch_bounds__(...)
#define __maxnreg__(...)

// What nvcc makes of <<<...>>>. The kernel's stub, which nvcc compiles, takes the configuration back.
extern "C" unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes = 0,
                                                cudaStream_t stream = nullptr);

namespace cooperative_groups {}
namespace cub {}
namespace nvcuda::wmma {}

// nvcc has these for host code too. Its own differ for NaN, so only integers are taken.
template <std::integral A, std::integral B>
constexpr std::common_type_t<A, B> min(A a, B b) {
  return b < a ? b : a;
}
template <std::integral A, std::integral B>
constexpr std::common_type_t<A, B> max(A a, B b) {
  return a < b ? b : a;
}
