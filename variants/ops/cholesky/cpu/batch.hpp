// The matrices of a call.
#pragma once
#include "tuner/cpu/microkernel.h"
#include "tuner/cpu/threads.h"

namespace cholesky {

namespace simd = tuner::simd;
using tuner::ceil_div, tuner::lesser, tuner::round_up;
using tuner::Microtile, tuner::Sign;

template <class Scalar>
using Input = tuner::Matrix<const Scalar>;

template <class Scalar>
struct Batch {
  explicit Batch(const tuner::Call& call) : size(call.dims[0]), n(call.dims[1]), call_(call) {
    tuner::ask_for_huge_pages(call.buffers[1], size * n * n * sizeof(Scalar));
  }

  Input<Scalar> input(int64_t matrix) const {
    return tuner::Matrices<const Scalar>(call_.buffers[0], call_.strides)[matrix];
  }
  Scalar* factor(int64_t matrix) const { return static_cast<Scalar*>(call_.buffers[1]) + matrix * n * n; }
  int32_t& info(int64_t matrix) const { return static_cast<int32_t*>(call_.buffers[2])[matrix]; }

  const int64_t size, n;

 private:
  const tuner::Call& call_;
};

}  // namespace cholesky
