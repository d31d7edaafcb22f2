// Writes A and Bᵀ to the workspace as an engine's chunks. For tensor cores, each slice of each row is first scaled by a
// power of two that brings its largest element into [2¹³, 2¹⁵).
//
// A scaled element of 2⁻¹³ or more keeps all its digits. A smaller one is *faint*: it may be off by 2⁻³⁵, and so a
// product with it by 2⁻²⁰. A sum that is at least 8 for each faint element has therefore lost at most 2⁻²³ of itself.
// tiled.cuh holds each sum to that floor, and computes it again without tensor cores if it falls short.
#pragma once
#include <type_traits>

#include "panel.cuh"
#include "tuner/cuda/gemm/formats.cuh"
#include "tuner/cuda/warps.cuh"

namespace matmul {

template <class Format>
constexpr bool kIsScaled = std::is_base_of_v<gemm::ForTensorCores, Format>;

// A block packs one slice of a band of rows. Half a warp has each row, so that shuffles can find its scale.
constexpr int kBand = 16, kLanes = kThreads / kBand, kBandDepth = 256;

// Of one slice of one row.
struct alignas(8) Scale {
  // The row was divided by the square of this. The product of two roots is always a normal number.
  float root;
  // The row's share of a sum's floor. No sum reaches the NaN of a row that is not finite, and a row of zeros has −∞,
  // because its sums are exact whatever the other row has lost.
  float floor;
};

// An operand, and its place in the workspace. One that the batch shares is packed once.
template <class T, int Span>
struct Packed {
  __device__ __forceinline__ int64_t tile(int matrix, int row) const {
    return int64_t{matrix_stride ? matrix : 0} * tiles + row / Span;
  }

  __host__ __device__ int bands() const { return ceil_div(rows, kBand); }

  Matrix<const T> first;
  int64_t matrix_stride;
  int rows, tiles;
  gemm::Chunk<Span>* chunks;  // by matrix, tile and step along k
  Scale* scales;              // by matrix, tile, slice and row
};

template <class T, int Span>
struct Operands {
  Packed<T, Span> a, b;
  Cut cut;
  int chunks;  // of a tile, along the whole of k
  unsigned blocks_of_a;
};

template <class T>
using Band = Panel<T, kBand, kBandDepth>;

// Calls visit(first column) with each panel of the band in shared memory.
template <class T, class Visit>
__device__ __forceinline__ void each_panel(const Matrix<const T>& band, int rows, int depth, Visit visit) {
  PanelReader<T, kBand, kBandDepth, kThreads> reader(band, rows, depth);
  reader.fetch();
#pragma unroll 1
  for (int done = 0; done < depth; done += kBandDepth) {
    __syncthreads();  // the last panel is used up
    reader.land(cuda::shared_memory<Band<T>>());
    __syncthreads();  // this panel is whole
    reader.fetch();
    visit(done);
  }
}

// One lane's share of the work on a row's scale.
class Scaler {
 public:
  __device__ __forceinline__ void measure(const float* row) {
#pragma unroll
    for (int c = 0; c < kBandDepth; c += 4 * kLanes) {
      const cuda::Floats<4> x = cuda::load<4>(row + c + threadIdx.x % kLanes * 4);
#pragma unroll
      for (int e = 0; e < 4; ++e) largest_ = larger(largest_, __float_as_uint(x.at[e]) & 0x7fffffff);
    }
  }

  // After the last `measure`.
  __device__ __forceinline__ void agree() {
#pragma unroll
    for (int bit = 1; bit < kLanes; bit *= 2)
      largest_ = larger(largest_, __shfl_xor_sync(cuda::kAllLanes, largest_, bit));
  }

  __device__ __forceinline__ void apply(float* row) {
    const float scale = power_of_two(-2 * root_exponent());
#pragma unroll
    for (int c = 0; c < kBandDepth; c += 4 * kLanes) {
      float* const own = row + c + threadIdx.x % kLanes * 4;
      cuda::Floats<4> x = cuda::load<4>(own);
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        faint_ += x.at[e] != 0 && fabsf(x.at[e] * scale) < 0x1p-13f;
        x.at[e] *= scale;
      }
      cuda::store(own, x);
    }
    __syncwarp();  // the row is scaled
  }

  // After the last `apply`.
  __device__ __forceinline__ Scale finish() {
#pragma unroll
    for (int bit = 1; bit < kLanes; bit *= 2) faint_ += __shfl_xor_sync(cuda::kAllLanes, faint_, bit);
    return {power_of_two(root_exponent()), largest_ >> 23 == 255 ? NAN : largest_ == 0 ? -INFINITY : 8.0f * faint_};
  }

 private:
  __device__ __forceinline__ static uint32_t larger(uint32_t x, uint32_t y) { return x > y ? x : y; }
  __device__ __forceinline__ static float power_of_two(int exponent) { return __uint_as_float((exponent + 127) << 23); }

  // It is at least −63, so that the scale is finite. A row below 2⁻¹¹³ is therefore left short of 2¹³.
  __device__ __forceinline__ int root_exponent() const { return int(larger(largest_ >> 24, 7)) - 70; }

  uint32_t largest_ = 0;  // the bits of a magnitude, which put NaN above infinity
  int faint_ = 0;
};

// A slice is padded with zeros to whole steps. Bands past the operand stay garbage, which feeds only sums past D.
template <class T, int Span, class Format, int Step>
__global__ void __launch_bounds__(kThreads) pack_kernel(Operands<T, Span> work) {
  static_assert(kBandDepth % Step == 0, "the padding of a step must lie in its panel");
  const bool is_a = blockIdx.x < work.blocks_of_a;
  const Packed<T, Span> operand = is_a ? work.a : work.b;
  const unsigned block = blockIdx.x - (is_a ? 0 : work.blocks_of_a), bands = operand.bands();
  const int top = block % bands * kBand, slice = block / bands % work.cut.slices,
            matrix = block / bands / work.cut.slices;
  const int first = slice * work.cut.length, depth = work.cut.depth(slice), rows = operand.rows - top;
  Matrix<const T> band = operand.first.from(top, first);
  band.data += matrix * operand.matrix_stride;

  const int own = threadIdx.x / kLanes, lane = threadIdx.x % kLanes, in_tile = top % Span;
  T* const row = cuda::shared_memory<Band<T>>().at[Format::tile_row(own)];
  gemm::Chunk<Span>* const chunks = operand.chunks + operand.tile(matrix, top) * work.chunks + first / Format::kDepth;
  const auto put = [&](int done) {
    const int p = lane % 4, padded = lesser(round_up(depth, Step) - done, kBandDepth);
#pragma unroll 2
    for (int c = lane / 4 * Format::kDepth; c < padded; c += kLanes / 4 * Format::kDepth) {
      const gemm::TwoPieces both = Format::pieces(row + c, p, 1);
      gemm::Chunk<Span>& chunk = chunks[(done + c) / Format::kDepth];
      chunk(in_tile + own, p) = both.left, chunk(in_tile + own, p + 4) = both.right;
    }
  };
  if constexpr (kIsScaled<Format>) {
    Scaler scaler;
    const auto put_scaled = [&](int done) { scaler.apply(row), put(done); };
    each_panel(band, rows, depth, [&](int) { scaler.measure(row); });
    scaler.agree();
    depth > kBandDepth ? each_panel(band, rows, depth, put_scaled) : put_scaled(0);  // a lone panel is still there
    const Scale scale = scaler.finish();
    if (lane == 0)
      operand.scales[(operand.tile(matrix, top) * work.cut.slices + slice) * Span + in_tile + Format::tile_row(own)] =
          scale;
  } else {
    each_panel(band, rows, depth, put);
  }
}

}  // namespace matmul
