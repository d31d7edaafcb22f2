// The kernel of `blocked`, which solves with one block on the diagonal at a time. blocked_driver.py does the rest.
#pragma once
#include "passes.cuh"

namespace triangular {

// `supports` is asked about the whole system, and `run` is given only a block of it.
template <class Kernel, int Width>
struct DiagonalBlock : Kernel {
  static bool supports(const int64_t* dims) {
    const int64_t block[] = {dims[0], lesser(dims[1], Width), dims[2]};
    return Kernel::supports(block);
  }

  static int run(const tuner::Call& call) { return call.dims[1] <= Width ? Kernel::run(call) : tuner::kUnsupported; }
};

}  // namespace triangular
