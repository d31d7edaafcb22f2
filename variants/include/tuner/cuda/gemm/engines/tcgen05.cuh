// `tcgen05`: TF32 on the tensor cores of sm_100a. One thread starts a chunk's products, which accumulate in
// tensor memory. There are two accumulators, so the block folds in one chunk while the next is multiplied.
#pragma once
#include "tuner/cuda/gemm/engines/engine.cuh"
#include "tuner/cuda/tcgen05.cuh"

namespace tuner::cuda::gemm::engine {

template <class T, int Span, bool Split>
class tcgen05 : public Engine {
  static constexpr int kColumns = 2 * Span;

 public:
  using Format = Tf32<Split>;
  static constexpr bool kReadsAsync = true;

  struct Shared {
    cuda::Arrival multiplied;
    uint32_t address;
  };

  struct Sums {
    float at[Span / 2] = {};
    bool pending = false;  // the latest chunk is still in tensor memory
  };

  __device__ __forceinline__ void open(Shared& shared) {
    if (threadIdx.x < kWarp) cuda::allocate_tensor_memory(&shared.address, kColumns);
    if (threadIdx.x == 0) shared.multiplied.init();
    synchronize();
    multiplied_ = &shared.multiplied;
    address_ = shared.address;
  }

  __device__ __forceinline__ void close() {
    synchronize();
    if (threadIdx.x < kWarp) cuda::free_tensor_memory(address_, kColumns);
  }

  // A barrier has come between the last read of this turn's accumulator and here.
  __device__ __forceinline__ void multiply(Sums& sums, const Chunk<Span>& rows, const Chunk<Span>& columns) {
    cuda::tensor_fence_after_sync();
    if (threadIdx.x == 0) {
      const uint32_t a = cuda::shared_address(&rows), b = cuda::shared_address(&columns);
      each_product<Split>([&](int of_a, int of_b, bool add) {
        cuda::tcgen05_tf32(address_ + turn_ * Span, cuda::tcgen05_operand(a + 32 * of_a),
                           cuda::tcgen05_operand(b + 32 * of_b), cuda::tcgen05_tf32_product(Span, Span), add);
      });
      cuda::tcgen05_commit(*multiplied_);
    }
    if (sums.pending) fold(sums);
    multiplied_->wait(turn_);
    sums.pending = true;
    turn_ ^= 1;
  }

  __device__ __forceinline__ void finish(Sums& sums) { fold(sums), sums.pending = false; }

  template <class Visit>
  __device__ __forceinline__ void each(Sums& sums, Visit visit) {
    each_in_band(sums.at, Span == 128 ? first_lane() : first_lane() / 2, 0, visit);
  }

 private:
  // Warps w and w + 4 share a quarter of the lanes.
  __device__ __forceinline__ static unsigned first_lane() {
    return threadIdx.x / kWarp % 4 * 32 + threadIdx.x / 128 * 16;
  }

  __device__ __forceinline__ void fold(Sums& sums) const {
    __syncwarp();  // a load takes the whole warp
    cuda::tensor_fence_after_sync();
#pragma unroll
    for (int part = 0; part < Span / 64; ++part) {
      float chunk[32];
      cuda::load_tensor_memory(chunk, address_ + (first_lane() << 16) + (turn_ ^ 1) * Span + 64 * part);
#pragma unroll
      for (int e = 0; e < 32; ++e) sums.at[32 * part + e] += chunk[e];
    }
    cuda::tensor_fence_before_sync();
  }

  __device__ __forceinline__ static void synchronize() {
    cuda::tensor_fence_before_sync();
    __syncthreads();
    cuda::tensor_fence_after_sync();
  }

  cuda::Arrival* multiplied_;
  uint32_t address_, turn_ = 0;
};

}  // namespace tuner::cuda::gemm::engine
