// The headers of torch that an extension gets. They are compiled once, so this file includes none of ours and none of
// the user's, and has a guard that also holds for a copy of it.
#ifndef TUNER_PLAIN_TORCH_H
#define TUNER_PLAIN_TORCH_H

#ifndef TUNER_ALL_OF_TORCH
#include <torch/types.h>
#include <torch/utils.h>

#include <iostream>  // as torch/extension.h has it
#elif __has_include(<Python.h>)
#include <torch/extension.h>
#else
#include <torch/all.h>
#endif

#ifdef TUNER_FOR_GPU
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#if !defined(__CUDACC__) && __has_include(<cusolverDn.h>)
#include <ATen/cuda/CUDAContext.h>
#endif
#endif

#ifndef __CUDACC__  // torch declares it only for nvcc
namespace torch::headeronly {
template <class T>
struct RestrictPtrTraits {
  using PtrType = T* __restrict__;
};
}  // namespace torch::headeronly
namespace at {
using torch::headeronly::RestrictPtrTraits;
}
#endif

#endif
