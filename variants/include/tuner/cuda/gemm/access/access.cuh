// An access policy brings chunks from the workspace into a stage. It is a class template <int Span> with
// these, beside the defaults below. Every thread calls each.
//
//   seek(rows, columns)          the two runs of chunks that follow
//   start(stage, slot, chunk)    called for chunks 0, 1, 2, … of the runs
#pragma once
#include "tuner/cuda/gemm/chunk.cuh"
#include "tuner/cuda/ordering.cuh"

namespace tuner::cuda::gemm::access {

constexpr int kMostStages = 4;
constexpr int kPieces = 4;  // of a chunk, for each of a block's 2 · Span threads, a block's width apart

struct Access {
  static constexpr int kDeepest = kMostStages;
  static constexpr bool kWritesAsync = false;  // whether it fills a stage through the asynchronous proxy

  // Once, before a barrier.
  __device__ __forceinline__ void open(cuda::Arrival (&)[kMostStages]) {}

  // After `start`, and after the product that the copy was meant to overlap.
  template <class Any>
  __device__ __forceinline__ void land(Any&) {}

  // In place of `start` and `land` when no chunk is left.
  __device__ __forceinline__ void skip() {}

  // After this and a barrier, the slot is whole. Pending later chunks have been started or skipped.
  template <int Pending>
  __device__ __forceinline__ void wait(int) {}
};

// A copy through registers, which hold one chunk in flight.
template <int Span>
struct Held : Access {
  static constexpr int kDeepest = 2;

  __device__ __forceinline__ void land(Stage<Span>& stage) const {
#pragma unroll
    for (int p = 0; p < kPieces; ++p) {
      stage.rows.pieces[p * 2 * Span + threadIdx.x] = held[0][p];
      stage.columns.pieces[p * 2 * Span + threadIdx.x] = held[1][p];
    }
  }

  Piece held[2][kPieces];
};

}  // namespace tuner::cuda::gemm::access
