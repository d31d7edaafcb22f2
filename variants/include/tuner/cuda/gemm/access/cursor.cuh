// `cursor`: ordinary loads, through two pointers that each thread advances.
#pragma once
#include "tuner/cuda/gemm/access/access.cuh"

namespace tuner::cuda::gemm::access {

template <int Span>
struct cursor : Held<Span> {
  __device__ __forceinline__ void seek(const Chunk<Span>* rows, const Chunk<Span>* columns) {
    rows_ = rows->pieces + threadIdx.x, columns_ = columns->pieces + threadIdx.x;
  }

  __device__ __forceinline__ void start(Stage<Span>&, int, int) {
#pragma unroll
    for (int p = 0; p < kPieces; ++p, rows_ += 2 * Span, columns_ += 2 * Span) {
      this->held[0][p] = *rows_;
      this->held[1][p] = *columns_;
    }
  }

 private:
  const Piece *rows_, *columns_;
};

}  // namespace tuner::cuda::gemm::access
