// The arguments of `matmul`, D = α·A·B + β·C. The struct is plain data, so a CUDA kernel can take it by value.
#pragma once
#include <string.h>

#include "tuner/matrices.h"

namespace tuner {

// A is m × k, B is k × n, and C and D are m × n. Any stride of an input may be zero, and that of a dimension of size 1
// may be anything. No address is aligned beyond its element.
template <class Scalar>
struct Product {
  explicit Product(const Call& call)
      : batch(call.dims[0]),
        m(call.dims[1]),
        n(call.dims[2]),
        k(call.dims[3]),
        a(call.buffers[0], call.strides),
        b(call.buffers[1], call.strides + 3),
        c(has_addend(call) ? call.buffers[2] : nullptr, call.strides + 6),
        d(static_cast<Scalar*>(call.buffers[has_addend(call) ? 3 : 2])),
        alpha(has_addend(call) ? scalar(call, 4) : 1),
        beta(has_addend(call) ? scalar(call, 5) : 0) {}

  constexpr Matrix<Scalar> result(int64_t matrix) const { return {d + matrix * m * n, n, 1}; }

  int64_t batch, m, n, k;
  Matrices<const Scalar> a, b, c;  // C must not be read if β is 0
  Scalar* d;                       // contiguous, row-major and uninitialised
  Scalar alpha, beta;              // with α = 0, NaN in A or B may reach D or not

 private:
  static bool has_addend(const Call& call) { return call.strides[9]; }

  static Scalar scalar(const Call& call, int buffer) {
    double value;
    memcpy(&value, call.buffers + buffer, sizeof value);
    return static_cast<Scalar>(value);
  }
};

}  // namespace tuner
