// A square of a matrix in shared memory, and its way in and out. Edge adjacent lanes move one square.
#pragma once
#include "problem.cuh"

namespace cholesky {

// Row-major. With four floats of padding, eight lanes that each take 16 bytes of their own row cover all
// banks. The padding of a factored diagonal square holds the inverses of its diagonal. Below those it
// keeps, for each row's pivot, A's own element and the sum of the row's squares so far.
template <int Edge>
struct alignas(16) SquareOf {
  float at[Edge][Edge + 4];

  __device__ __forceinline__ float& inverse(int c) { return at[c / 4][Edge + c % 4]; }
  __device__ __forceinline__ float& given(int r) { return inverse(Edge + r); }
  __device__ __forceinline__ float& squares(int r) { return inverse(2 * Edge + r); }
  __device__ __forceinline__ Floats<4> inverses(int first) const { return cuda::load<4>(&at[first / 4][Edge]); }

  template <int Count>
  __device__ __forceinline__ void keep_inverses(int first, const Floats<Count>& values) {
    constexpr int kRun = lesser(Count, 4);
#pragma unroll
    for (int c = 0; c < Count; c += kRun) cuda::store(&inverse(first + c), cuda::load<kRun>(values.at + c));
  }

  __device__ __forceinline__ Floats<Edge> row(int r) const { return cuda::load<Edge>(at[r]); }
  __device__ __forceinline__ Floats<4> quad(int r, int k) const { return cuda::load<4>(&at[r][k]); }

  // From the square at (i, j) of a matrix with `size` rows, past which the identity continues. What lands
  // above the diagonal is garbage, and never reaches an element below it.
  __device__ __forceinline__ void read(const View& a, int i, int j, int size, int lane) {
    const int rows = size - i, lead = i - j;  // element (r, c) is wanted if r < rows and c ≤ r + lead
    if (rows >= Edge && a.has_row_quads()) {
      constexpr int kQuads = Edge / 4;
      const int r = lane / kQuads, c = lane % kQuads * 4;
      const float* from = &a(i + r, j + c);
      Floats<4> quads[kQuads] = {};
#pragma unroll
      for (int s = 0; s < kQuads; ++s, from += 4 * a.row_stride)
        if (c <= r + 4 * s + lead) quads[s] = cuda::load<4>(from);
#pragma unroll
      for (int s = 0; s < kQuads; ++s) cuda::store(&at[r + 4 * s][c], quads[s]);
      return;
    }
    // Lanes lie along the axis that is dense in memory, and each takes steps [first, last) along the other.
    const bool down = a.row_stride == 1;
    const int first = down ? 0 : lane - lead, last = !down ? rows : lane < rows ? lane + lead + 1 : 0;
    const float* from = down ? &a(i + lane, j) : &a(i, j + lane);
    const int64_t stride = down ? a.column_stride : a.row_stride;
    Floats<Edge> line;
#pragma unroll
    for (int s = 0; s < Edge; ++s, from += stride) line.at[s] = s >= first && s < last ? *from : 0.0f;
    if (down) {
      cuda::store(at[lane], line);
    } else {
#pragma unroll
      for (int s = 0; s < Edge; ++s) at[s][lane] = line.at[s];
    }
    if (lead == 0 && lane >= rows) at[lane][lane] = 1.0f;
  }

  // To column-major L, with zeros above the diagonal. Each store of the lanes is one run of a column.
  __device__ __forceinline__ void write(const View& factor, int i, int j, int size, int lane) const {
    if (i + lane >= size) return;
    float* to = factor.data + j * factor.column_stride + i + lane;
#pragma unroll 2
    for (int first = 0; first < lesser(Edge, size - j); first += 4) {
      const Floats<4> quad = cuda::load<4>(&at[lane][first]);
#pragma unroll
      for (int c = 0; c < 4; ++c, to += factor.column_stride)
        if (first + c < size - j) *to = j + first + c <= i + lane ? quad.at[c] : 0.0f;
    }
  }
};

using Square = SquareOf<kWarp>;

// Zeroes the mirror image of the square at (i, j), which lies below the diagonal.
__device__ __forceinline__ void clear_mirror(const View& factor, int i, int j, int size, int lane) {
  float* to = factor.data + i * factor.column_stride + j + lane;
#pragma unroll 8
  for (int c = 0; c < lesser(kWarp, size - i); ++c, to += factor.column_stride) *to = 0.0f;
}

}  // namespace cholesky
