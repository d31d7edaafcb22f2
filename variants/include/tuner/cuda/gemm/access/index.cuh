// `index`: ordinary loads, each from an offset that is worked out afresh.
#pragma once
#include "tuner/cuda/gemm/access/access.cuh"

namespace tuner::cuda::gemm::access {

template <int Span>
struct index : Held<Span> {
  __device__ __forceinline__ void seek(const Chunk<Span>* rows, const Chunk<Span>* columns) {
    rows_ = rows, columns_ = columns;
  }

  __device__ __forceinline__ void start(Stage<Span>&, int, int chunk) {
#pragma unroll
    for (int p = 0; p < kPieces; ++p) {
      this->held[0][p] = rows_[chunk].pieces[p * 2 * Span + threadIdx.x];
      this->held[1][p] = columns_[chunk].pieces[p * 2 * Span + threadIdx.x];
    }
  }

 private:
  const Chunk<Span>*rows_, *columns_;
};

}  // namespace tuner::cuda::gemm::access
