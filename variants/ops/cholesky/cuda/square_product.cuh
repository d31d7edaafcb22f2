// The two ways in which a warp subtracts the product of two squares from part of a third, as subtract_part does.
#pragma once
#include "sweep.cuh"

namespace cholesky {

struct ByMultiplyAdd {
  template <int Rows, class T>
  __device__ __forceinline__ static void subtract(Square<T>& target, const Square<T>& rows, const Square<T>& columns,
                                                  Place corner, bool leading) {
    constexpr bool kIsShort = Rows * sizeof(T) <= 64;  // enough to be written out
    subtract_part<Rows, kIsShort ? 8 : 2, kWarp>(target, rows, columns, corner, leading);
  }
};

// On tensor cores, in float32. Each number is split into two TF32 parts as it is loaded. Tensor cores truncate as they
// add, so the small products have a sum of their own.
struct BySplitTf32 {
  template <int Rows>
  __device__ __forceinline__ static void subtract(Square<float>& target, const Square<float>& rows,
                                                  const Square<float>& columns, Place corner, bool leading) {
    if (leading) return subtract_part<Rows, 2, kWarp>(target, rows, columns, corner, true);
    const unsigned lane = threadIdx.x % kWarp, g = lane / 4, t = lane % 4;
    // The columns come in the order 0, 4, 1, 5, …, so that the lanes' results cover all banks.
    const unsigned own_row = corner.row + lane % 16,
                   own_column = corner.column + lane / 16 * 8 + lane % 8 / 2 + lane % 2 * 4;
    const auto element = [&](int e) -> float& {
      return target.at[corner.row + g + e / 8 * 16 + e / 2 % 2 * 8][corner.column + t + e / 4 % 2 * 8 + e % 2 * 4];
    };
    float x[Rows / 2], large[Rows / 8][4] = {}, small[Rows / 8][4] = {};  // for each 16 rows, two results of 8 columns
#pragma unroll
    for (int e = 0; e < Rows / 2; ++e) x[e] = element(e);
#pragma unroll
    for (int k = 0; k < kWarp; k += 8) {
      const Parts b(&columns.at[own_column][k + lane / 8 % 2 * 4]);
#pragma unroll
      for (int m = 0; m < Rows / 16; ++m) {
        const Parts a(&rows.at[own_row + 16 * m][k + lane / 16 * 4]);
#pragma unroll
        for (int n = 0; n < 2; ++n) {
          cuda::mma_tf32(small[2 * m + n], a.low, b.high[2 * n], b.high[2 * n + 1]);
          cuda::mma_tf32(large[2 * m + n], a.high, b.high[2 * n], b.high[2 * n + 1]);
          cuda::mma_tf32(small[2 * m + n], a.high, b.low[2 * n], b.low[2 * n + 1]);
        }
      }
    }
#pragma unroll
    for (int e = 0; e < Rows / 2; ++e) element(e) = x[e] - (large[e / 4][e % 4] + small[e / 4][e % 4]);
  }

 private:
  // Tensor cores ignore the last 13 bits of the low part. It has either sign, so that adds no bias.
  struct Parts {
    uint32_t high[4], low[4];

    __device__ __forceinline__ explicit Parts(const float* row) {
      cuda::load_matrices(high, row);
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        const float x = __uint_as_float(high[e]);
        high[e] = (high[e] + 0x1000) & 0xffffe000;  // a NaN may become 0 here, but stays in the low part
        low[e] = __float_as_uint(x - __uint_as_float(high[e]));
      }
    }
  };
};

}  // namespace cholesky
