// `streaming` and `packed` for `lu_solve`. They are the triangular solves' families, with a check of the pivots.
#pragma once
#include <algorithm>

#include "systems.hpp"
#include "triangular/cpu/packed.hpp"
#include "triangular/cpu/streaming.hpp"

namespace lu {

template <class Scalar, class Family>
struct GivenFactors : Family {
  static int run(const tuner::Call& call) {
    const Problem<Scalar> problem(Op::lu_solve, call);
    for (int64_t matrix = 0; matrix < problem.batch; ++matrix) {
      const int32_t* const pivots = problem.given_pivots.at(matrix, 0);
      const int64_t stride = problem.given_pivots.column_stride;
      const uint32_t greatest = stride == 1 ? last_row(pivots, 1, problem.n) : last_row(pivots, stride, problem.n);
      problem.info[matrix] = greatest < problem.n ? 0 : kDoubtful;
    }
    return Family::run(call);
  }

 private:
  // A pivot below 1 wraps round to a large number.
  TUNER_INLINE static uint32_t last_row(const int32_t* pivots, int64_t stride, int64_t n) {
    uint32_t last = 0;
#pragma omp simd reduction(max : last)
    for (int64_t i = 0; i < n; ++i) last = std::max(last, uint32_t(pivots[i * stride]) - 1);
    return last;
  }
};

}  // namespace lu
