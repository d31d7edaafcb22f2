// Every solve as one or two passes of forward substitution. An upper triangle is a lower one with its rows and columns
// numbered from the last. `cholesky_solve` solves with L and then with Lᵀ, and its second pass reads what the first
// wrote to X.
#pragma once
#include "tuner/cuda/teams.cuh"

namespace triangular {

namespace cuda = tuner::cuda;
using cuda::Scalars, cuda::Square, cuda::kAllLanes, cuda::kWarp, cuda::triangle;
using tuner::Columns, tuner::Matrix, tuner::Solve, tuner::ceil_div, tuner::lesser, tuner::round_up;

// One system, lower · X = B.
template <class T>
struct Pass {
  Matrix<const T> lower;
  Columns<const T> b;
  Columns<T> x;

  __device__ __forceinline__ Pass(const Solve<T>& solve, int64_t matrix, bool is_second)
      : lower(solve.a[matrix]), b(solve.b), x(solve.x) {
    if (is_second) {
      lower = lower.transposed();
      b.data = x.data;
      b.batch_stride = x.batch_stride, b.group_stride = x.group_stride;
      b.row_stride = x.row_stride, b.column_stride = x.column_stride;
    }
    if (solve.upper || is_second) {
      lower = lower.reversed(solve.n);
      b.data += (solve.n - 1) * b.row_stride, b.row_stride = -b.row_stride;
      x.data += (solve.n - 1) * x.row_stride, x.row_stride = -x.row_stride;
    }
  }
};

inline bool is_nonempty(const int64_t* dims) { return dims[0] >= 1 && dims[1] >= 1 && dims[2] >= 1; }

}  // namespace triangular
