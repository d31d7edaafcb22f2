// The arguments of the four LU ops, for kernels on either device. Every member is constexpr, so CUDA can use it too.
//
// Each op starts from P·A = L·U as LAPACK's getrf makes it: in each column the first of the largest elements becomes
// the pivot, and a column of zeros is left as it is. `solve` and `inv` then do what getrs does.
#pragma once
#include <limits>

#include "tuner/matrices.h"

namespace lu {

enum class Op { lu_factor, lu_solve, solve, inv };

// The `info` of a matrix that torch must redo. Any other that is not zero counts, from 1, to the first zero pivot.
constexpr int32_t kDoubtful = -1;

template <class Scalar>
constexpr Scalar kDoubtfulShare = 256 * std::numeric_limits<Scalar>::epsilon();
template <class Scalar>
constexpr Scalar kLeastPivot = std::numeric_limits<Scalar>::min();

// Whether other rounding than ours could not have made a pivot zero. `size` is its magnitude, and `largest` is the
// greatest magnitude in its column of U, with or without the pivot itself. NaN is never sure. `Real` may be a vector.
template <class Scalar, class Real>
constexpr auto is_sure(Real size, Real largest) {
  return size > largest * kDoubtfulShare<Scalar> + kLeastPivot<Scalar>;
}

// A null output is one that the call does not want. No output overlaps an input.
template <class Scalar>
struct Problem {
  constexpr Problem(Op op, const tuner::Call& call)
      : batch(call.dims[0]),
        n(call.dims[1]),
        k(op == Op::lu_factor ? 0 : call.dims[op == Op::inv ? 1 : 2]),
        a(call.buffers[0], call.strides) {
    void* const* buffer = call.buffers + 1;
    const int64_t* word = call.strides + 3;
    const auto reals = [&] { return static_cast<Scalar*>(*buffer++); };
    const auto integers = [&] { return static_cast<int32_t*>(*buffer++); };
    bool has_factors = false;
    if (op == Op::lu_factor) {
      const int64_t determinant = *word++;
      if (determinant == 1) det = reals();
      if (determinant == 2) sign = reals(), log_det = reals();
      has_factors = !*word++ || !determinant;
    } else if (op == Op::inv) {
      const int64_t strides[] = {n * n, 0, 1, n};
      x = tuner::Columns<Scalar>(reals(), strides, n);
    } else {
      const int64_t* of_x = word + (op == Op::lu_solve ? 6 : 4);
      b = {reals(), word, of_x[4]};
      if (op == Op::lu_solve) given_pivots = {integers(), word[4], word[5]};
      x = {reals(), of_x, of_x[4]};
      word = of_x + 5;
      (op == Op::lu_solve ? transposed : has_factors) = *word++;
    }
    if (has_factors) factors = reals(), pivots = integers();
    info = integers();
    checked = op != Op::lu_solve && *word;
  }

  // `first_zero` counts from 1, and is 0 if no pivot is zero. `sure` is whether `is_sure` held for every pivot.
  // Only a checked call reads `info` back from a GPU, so in any other a doubt would reach the program.
  constexpr int32_t info_of(int32_t first_zero, bool sure, bool on_gpu) const {
    return first_zero ? first_zero : sure || (on_gpu && !checked) ? 0 : kDoubtful;
  }

  static constexpr int64_t kNoStrides[4] = {};

  int64_t batch, n, k;              // k is n for `inv`, and 0 for `lu_factor`
  tuner::Matrices<const Scalar> a;  // for `lu_solve`, L and U in one matrix
  // A·X = B. `inv` has no B. X has a row stride of 1, and is a dense column-major batch if x.width is k.
  tuner::Columns<const Scalar> b{nullptr, kNoStrides, 1};
  tuner::Columns<Scalar> x{nullptr, kNoStrides, 1};

  // For `lu_solve`: pivot i of matrix m is *given_pivots.at(m, i). If one is outside 1 to n, a kernel must stay in
  // bounds, and set `info` to kDoubtful. Otherwise `info` is 0, whatever is on U's diagonal.
  tuner::Matrix<const int32_t> given_pivots{};
  bool transposed = false;  // then it solves Aᵀ·X = B

  Scalar* factors = nullptr;  // batch × n × n and column-major: L below the diagonal, and U
  int32_t* pivots = nullptr;  // batch × n, with `factors`: step i swapped row i and row pivots[i] - 1
  Scalar *det = nullptr, *sign = nullptr, *log_det = nullptr;  // of |det|, which may itself be out of range
  int32_t* info = nullptr;                                     // one for each matrix, always
  bool checked = false;
};

}  // namespace lu
