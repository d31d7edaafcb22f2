// Adjacent floating-point numbers that move together, 16 bytes to an instruction, and arithmetic for either precision.
#pragma once
#include "tuner/cuda/instructions.cuh"

namespace tuner::cuda {

template <class T, int Count>
struct alignas(sizeof(T) * Count < 16 ? sizeof(T) * Count : 16) Scalars {
  T at[Count];
};

template <int Count>
using Floats = Scalars<float, Count>;

template <int Count, class T>
__device__ __forceinline__ Scalars<T, Count> load(const T* from) {
  return *reinterpret_cast<const Scalars<T, Count>*>(from);
}

template <int Count, class T>
__device__ __forceinline__ void store(T* to, const Scalars<T, Count>& value) {
  *reinterpret_cast<Scalars<T, Count>*>(to) = value;
}

// a · b + c, rounded once.
__device__ __forceinline__ float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
__device__ __forceinline__ double multiply_add(double a, double b, double c) { return fma(a, b, c); }

}  // namespace tuner::cuda
