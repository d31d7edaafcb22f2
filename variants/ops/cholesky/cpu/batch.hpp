// The matrices of a call.
#pragma once
#include "tuner/cpu/memory.h"
#include "tuner/cpu/simd.h"
#include "tuner/matrices.h"

namespace cholesky {

namespace simd = tuner::simd;
using tuner::ceil_div;
using tuner::lesser;
using tuner::round_up;

template <class Scalar>
using Input = tuner::Matrix<const Scalar>;

template <class Scalar>
struct Batch {
  explicit Batch(const tuner::Call& call) : size(call.dims[0]), n(call.dims[1]), call_(call) {
    tuner::ask_for_huge_pages(call.buffers[1], size * n * n * sizeof(Scalar));
  }

  Input<Scalar> input(int64_t matrix) const {
    return {static_cast<const Scalar*>(call_.buffers[0]) + matrix * call_.strides[0], call_.strides[1], call_.strides[2]};
  }

  Scalar* factor(int64_t matrix) const { return static_cast<Scalar*>(call_.buffers[1]) + matrix * n * n; }
  int32_t& info(int64_t matrix) const { return static_cast<int32_t*>(call_.buffers[2])[matrix]; }

  const int64_t size, n;

 private:
  const tuner::Call& call_;
};

}  // namespace cholesky
