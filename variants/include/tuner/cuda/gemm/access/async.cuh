// `async`: each thread starts cp.async copies, which pass no register. A chunk is one group.
#pragma once
#include "tuner/cuda/gemm/access/access.cuh"

namespace tuner::cuda::gemm::access {

template <int Span>
struct async : Access {
  __device__ __forceinline__ void seek(const Chunk<Span>* rows, const Chunk<Span>* columns) {
    rows_ = rows->pieces + threadIdx.x, columns_ = columns->pieces + threadIdx.x;
  }

  __device__ __forceinline__ void start(Stage<Span>& stage, int, int) {
#pragma unroll
    for (int p = 0; p < kPieces; ++p, rows_ += 2 * Span, columns_ += 2 * Span) {
      cuda::copy_async(stage.rows.pieces + p * 2 * Span + threadIdx.x, rows_);
      cuda::copy_async(stage.columns.pieces + p * 2 * Span + threadIdx.x, columns_);
    }
    cuda::commit_copies();
  }

  // An empty group, so that the wait counts the same in every round.
  __device__ __forceinline__ void skip() { cuda::commit_copies(); }

  template <int Pending>
  __device__ __forceinline__ void wait(int) {
    cuda::wait_for_copies<Pending>();
  }

 private:
  const Piece *rows_, *columns_;
};

}  // namespace tuner::cuda::gemm::access
