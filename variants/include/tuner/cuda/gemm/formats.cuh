// How the columns of a tile are laid out in a chunk. A format has these:
//
//   kDepth                   columns in a chunk
//   kScaled                  whether `pieces` uses its scale
//   tile_row(r)              the row of the tile that row r of a chunk holds
//   pieces(row, p, scale)    pieces p and p + 4 of a chunk's row, from kDepth numbers
#pragma once
#include "tuner/cuda/gemm/chunk.cuh"

namespace tuner::cuda::gemm {

struct TwoPieces {
  Piece left, right;
};

template <class T>
struct PlainNumbers {
  static constexpr int kDepth = kInChunkRow<T>;
  static constexpr bool kScaled = false;

  static constexpr int tile_row(int r) { return r; }

  __device__ __forceinline__ static TwoPieces pieces(const T* row, int p, float) {
    const Piece* from = reinterpret_cast<const Piece*>(row);
    return {from[p], from[p + 4]};
  }
};

// A lane gets two adjacent columns of a tensor core's result. With each eight rows in the order 0, 4, 1, 5, …, those
// are four apart in the tile, and a warp that subtracts its sums from a padded square then covers all banks.
struct ForTensorCores {
  static constexpr int tile_row(int r) { return (r & ~7) + (r >> 1 & 3) + (r & 1) * 4; }
  static constexpr int chunk_row(int r) { return (r & ~7) + (r & 3) * 2 + (r >> 2 & 1); }  // its inverse
};

// Split, the left half of a row has the high parts, and the right half the low.
template <bool Split>
struct Tf32 : ForTensorCores {
  static constexpr int kDepth = Split ? 16 : 32;
  static constexpr bool kScaled = false;

  __device__ __forceinline__ static TwoPieces pieces(const float* row, int p, float) {
    TwoPieces both{cuda::load<4>(row + 4 * p), cuda::load<4>(row + 4 * p + (Split ? 0 : 16))};
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      both.left.at[e] = cuda::round_to_tf32(both.left.at[e]);
      both.right.at[e] = cuda::round_to_tf32(Split ? both.right.at[e] - both.left.at[e] : both.right.at[e]);
    }
    return both;
  }
};

// Two numbers, each as a high half plus a low half over `lift`. The first is in the lower 16 bits of each word.
struct Halves {
  uint32_t high, low;

  __device__ __forceinline__ Halves(float first, float second, float lift = 1)
      : high(cuda::to_halves(first, second)),
        low(cuda::to_halves((first - cuda::from_half(high)) * lift, (second - cuda::from_half(high >> 16)) * lift)) {}
};

// With this lift, a low half underflows no sooner than its high half. A row then keeps all its digits over a range of
// 2²⁸, and without it over 2¹⁷.
constexpr int kFullLift = 1 << 11;

// That is as accurate as split TF32, in half the bytes. The caller finds for each row a scale that brings it into
// the range of a half, and divides the sums by the scales.
template <int Lift>
struct SplitHalves : ForTensorCores {
  static constexpr int kDepth = 32;
  static constexpr bool kScaled = true;

  __device__ __forceinline__ static TwoPieces pieces(const float* row, int p, float scale) {
    const Floats<8> x = cuda::load<8>(row + 8 * p);
    TwoPieces both;
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const Halves halves(x.at[2 * word] * scale, x.at[2 * word + 1] * scale, Lift);
      both.left.at[word] = __uint_as_float(halves.high), both.right.at[word] = __uint_as_float(halves.low);
    }
    return both;
  }
};

}  // namespace tuner::cuda::gemm
