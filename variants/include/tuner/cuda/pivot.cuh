// A Rank × Rank block on the diagonal of a triangular factor, which every lane holds whole in its registers.
#pragma once
#include "tuner/cuda/floats.cuh"

namespace tuner::cuda {

// 1/√x to fp32 accuracy: the hardware's estimate and one Newton step. A square root followed by a
// division would be several times longer, and this is on the chain from one pivot to the next.
// It is NaN unless x is positive and normal, and 0 if x is infinite.
__device__ __forceinline__ float inverse_root_of_normal(float x) {
  const float estimate = estimate_rsqrt(x);
  const float error = fmaf(-fminf(x, 0x1.fffffep127f) * estimate, estimate, 1.0f);
  return fmaf(0.5f * estimate, error, estimate);
}

// The same in float64. One step of third order takes the estimate's 20 bits past 53.
__device__ __forceinline__ double inverse_root_of_normal(double x) {
  const double estimate = estimate_rsqrt_f64(x);
  const double error = fma(-fmin(x, 0x1.fffffffffffffp1023) * estimate, estimate, 1.0);
  return fma(fma(0.375, error, 0.5), estimate * error, estimate);
}

// The power of two that lifts a tiny x far above the subnormal numbers, if x is multiplied by it twice. It is 1 for
// others.
__device__ __forceinline__ float lift_for(float x) { return x < 0x1p-50f ? 0x1p50f : 1.0f; }
__device__ __forceinline__ double lift_for(double x) { return x < 0x1p-400 ? 0x1p400 : 1.0; }

// These take a subnormal x too.
__device__ __forceinline__ float inverse_root(float x) {
  return lift_for(x) * inverse_root_of_normal(x * lift_for(x) * lift_for(x));
}
__device__ __forceinline__ double inverse_root(double x) {
  return lift_for(x) * inverse_root_of_normal(x * lift_for(x) * lift_for(x));
}

template <class T, int Rank>
struct Pivot {
  Scalars<T, Rank> below[Rank];  // the factor's rows, left of its diagonal
  Scalars<T, Rank> inverse;      // of the factor's diagonal

  // Turns the raw lower triangle in `below` into the factor. With Lifted, a subnormal pivot counts as zero.
  template <bool Lifted = false>
  __device__ __forceinline__ void factor() {
#pragma unroll
    for (int r = 0; r < Rank; ++r) {
      substitute(below[r], r);
      T square = below[r].at[r];
#pragma unroll
      for (int c = 0; c < r; ++c) square = multiply_add(-below[r].at[c], below[r].at[c], square);
      inverse.at[r] = Lifted ? inverse_root_of_normal(square) : inverse_root(square);
    }
  }

  // Turns the first `count` raw elements of a row into L.
  __device__ __forceinline__ void substitute(Scalars<T, Rank>& row, int count = Rank) const {
#pragma unroll
    for (int c = 0; c < Rank; ++c) {
      if (c < count) row.at[c] = remainder(row, c) * inverse.at[c];
    }
  }

  // The same, if the diagonal was multiplied by `lifts` before it was inverted.
  __device__ __forceinline__ void substitute_lifted(Scalars<T, Rank>& row, const Scalars<T, Rank>& lifts) const {
#pragma unroll
    for (int c = 0; c < Rank; ++c) row.at[c] = remainder(row, c) * lifts.at[c] * inverse.at[c];
  }

 private:
  __device__ __forceinline__ T remainder(const Scalars<T, Rank>& row, int c) const {
    T rest = row.at[c];
#pragma unroll
    for (int k = 0; k < Rank; ++k)
      if (k < c) rest = multiply_add(-row.at[k], below[c].at[k], rest);
    return rest;
  }
};

}  // namespace tuner::cuda
