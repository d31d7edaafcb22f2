// `mma_f16`: each number as two halves, and three products on mma.sync. That is as accurate as split TF32,
// in half the instructions and half the bytes. Each row is scaled into the range of a half: see update.cuh.
#pragma once
#include "engines/warp_product.cuh"

namespace cholesky::engine {

struct Halves {
  uint16_t high, low;

  __device__ __forceinline__ explicit Halves(float x) : high(cuda::to_half(x)), low(cuda::to_half(x - cuda::from_half(high))) {}
};

template <class T, int Span, bool Split>
struct mma_f16 : WarpProduct<Span, true, cuda::mma_f16> {
  static_assert(!Split, "split_tf32 belongs to the TF32 engines");
  static constexpr int kDepth = 32;
  static constexpr bool kScaled = true;

  __device__ __forceinline__ static Piece piece(const float* row, int p, float scale) {
    const Floats<8> x = cuda::load<8>(row + p % 4 * 8);
    Piece piece;
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const Halves even(x.at[2 * word] * scale), odd(x.at[2 * word + 1] * scale);
      piece.at[word] = __uint_as_float(p < 4 ? even.high | uint32_t{odd.high} << 16 : even.low | uint32_t{odd.low} << 16);
    }
    return piece;
  }
};

}  // namespace cholesky::engine
