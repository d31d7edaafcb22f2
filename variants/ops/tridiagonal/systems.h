// Where a call's systems lie in memory. The CPU and CUDA families share this.
//
// The right-hand sides and x are outer × rhs × inner × n, and the coefficients are the same for every rhs.
// The right-hand sides of a system are cut into chunks of Fuse, and a short last chunk repeats its last one.
// An item, the unit of work, is one system with one chunk.
#pragma once
#include "tuner/abi.h"

namespace tridiagonal {

using tuner::ceil_div;
using tuner::lesser;

// The numbers of an item's inputs. Its right-hand side f has the number kRhs + f.
enum { kLower, kDiagonal, kUpper, kRhs };

template <class Scalar>
struct Operand {
  const Scalar* data;
  int64_t outer, rhs, inner, step;  // strides, which are 0 along a dimension of size 1

  constexpr bool is_zero() const { return (outer | inner | step) == 0 && *data == 0; }
};

struct Item {
  uint32_t outer, chunk, inner;
};

template <int Fuse, class Scalar>
struct Systems {
  static constexpr int kInputs = kRhs + Fuse;
  static constexpr int64_t kMostItems = 0x7fffffff;

  Operand<Scalar> operands[4];
  Scalar* x;
  int64_t n;
  uint32_t rhs, inner, chunks, items;

  // dims is batch, n, rhs.
  static int64_t count(const int64_t* dims) { return dims[0] * ceil_div(dims[2], Fuse); }
  static bool fit(const int64_t* dims) {
    return dims[0] >= 1 && dims[1] >= 1 && dims[2] >= 1 && count(dims) <= kMostItems;
  }

  // The operands' strides are followed by the size `inner`.
  explicit Systems(const tuner::Call& call)
      : x(static_cast<Scalar*>(call.buffers[4])),
        n(call.dims[1]),
        rhs(call.dims[2]),
        inner(call.strides[16]),
        chunks(ceil_div(call.dims[2], Fuse)),
        items(count(call.dims)) {
    for (int k = 0; k < 4; ++k) {
      const int64_t* strides = call.strides + 4 * k;
      operands[k] = {static_cast<const Scalar*>(call.buffers[k]), strides[0], strides[1], strides[2], strides[3]};
    }
  }

  constexpr Item item(uint32_t index) const { return {index / inner / chunks, index / inner % chunks, index % inner}; }

  constexpr Item after(Item item) const {
    if (++item.inner == inner) item.inner = 0, ++item.chunk;
    if (item.chunk == chunks) item.chunk = 0, ++item.outer;
    return item;
  }

  constexpr const Operand<Scalar>& input(int k) const { return operands[k < kRhs ? k : kRhs]; }

  // The offset of an item's first row in input k, and in its solution f.
  constexpr int64_t start(int k, Item item) const {
    return item.outer * input(k).outer + (k < kRhs ? 0 : side(k - kRhs, item) * input(k).rhs) +
           item.inner * input(k).inner;
  }
  constexpr int64_t solution(int f, Item item) const {
    return ((int64_t{item.outer} * rhs + side(f, item)) * inner + item.inner) * n;
  }

  // Whether both off-diagonals are a single broadcast zero. This reads the inputs, so only the device may call it.
  constexpr bool is_diagonal() const { return operands[kLower].is_zero() && operands[kUpper].is_zero(); }

 private:
  constexpr uint32_t side(int f, Item item) const { return lesser(item.chunk * Fuse + f, rhs - 1); }
};

}  // namespace tridiagonal
