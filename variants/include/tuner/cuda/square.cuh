// A square of a matrix in shared memory, and its way in and out. Edge adjacent lanes move one square.
#pragma once
#include "tuner/abi.h"
#include "tuner/cuda/floats.cuh"
#include "tuner/cuda/view.cuh"
#include "tuner/cuda/warps.cuh"

namespace tuner::cuda {

// Row-major. A padded row is an odd multiple of 16 bytes long, so eight lanes that each take 16 bytes of their own
// row cover all banks. The padding of a square on the diagonal holds the inverses of its diagonal elements. While it
// is factored it also keeps, for each row's pivot, A's own element, the sum of the row's squares so far and its lift.
template <class T, int Edge = kWarp>
struct alignas(16) Square {
  static constexpr int kPadding = sizeof(T) == 4 ? 4 : 6;

  T at[Edge][Edge + kPadding];

  // Each kind has a quarter of the rows' padding, so one address serves a lane for all four.
  __device__ __forceinline__ T& in_padding(int kind, int r) { return (at + kind * Edge / 4)[r / 4][Edge + r % 4]; }
  __device__ __forceinline__ T& inverse(int c) { return in_padding(0, c); }
  __device__ __forceinline__ T& original(int r) { return in_padding(1, r); }
  __device__ __forceinline__ T& sum_of_squares(int r) { return in_padding(2, r); }
  __device__ __forceinline__ T& lift(int r) { return in_padding(3, r); }
  __device__ __forceinline__ Scalars<T, 4> inverses(int first) const { return load<4>(&at[first / 4][Edge]); }
  __device__ __forceinline__ Scalars<T, 4> lifts(int first) const {
    return load<4>(&at[3 * Edge / 4 + first / 4][Edge]);
  }

  template <int Count>
  __device__ __forceinline__ void keep_inverses(int first, const Scalars<T, Count>& values) {
    constexpr int kRun = lesser(Count, 4);
#pragma unroll
    for (int c = 0; c < Count; c += kRun) store(&inverse(first + c), load<kRun>(values.at + c));
  }

  __device__ __forceinline__ Scalars<T, Edge> row(int r) const { return load<Edge>(at[r]); }
  __device__ __forceinline__ Scalars<T, 4> quad(int r, int k) const { return load<4>(&at[r][k]); }

  // From the square at (i, j) of a matrix with `size` rows, past which the identity continues. What lands
  // above the diagonal is garbage, and never reaches an element below it.
  __device__ __forceinline__ void read(const View<T>& a, int i, int j, int size, int lane) {
    const int rows = size - i, lead = i - j;  // element (r, c) is wanted if r < rows and c ≤ r + lead
    if (rows >= Edge && a.has_row_quads()) {
      constexpr int kWide = 16 / sizeof(T), kSteps = Edge / kWide;  // a step takes kWide rows, 16 bytes to a lane
      const int r = lane / kSteps, c = lane % kSteps * kWide;
      const T* from = &a(i + r, j + c);
      Scalars<T, kWide> pieces[kSteps] = {};
#pragma unroll
      for (int s = 0; s < kSteps; ++s, from += kWide * a.row_stride)
        if (c <= r + kWide * s + lead) pieces[s] = load<kWide>(from);
#pragma unroll
      for (int s = 0; s < kSteps; ++s) store(&at[r + kWide * s][c], pieces[s]);
      return;
    }
    // Lanes lie along the axis that is dense in memory, and each takes steps [first, last) along the other.
    const bool down = a.row_stride == 1;
    const int first = down ? 0 : lane - lead, last = !down ? rows : lane < rows ? lane + lead + 1 : 0;
    const T* from = down ? &a(i + lane, j) : &a(i, j + lane);
    const int64_t stride = down ? a.column_stride : a.row_stride;
    Scalars<T, Edge> line;
#pragma unroll
    for (int s = 0; s < Edge; ++s, from += stride) line.at[s] = s >= first && s < last ? *from : T{0};
    if (down) {
      store(at[lane], line);
    } else {
#pragma unroll
      for (int s = 0; s < Edge; ++s) at[s][lane] = line.at[s];
    }
    if (lead == 0 && lane >= rows) at[lane][lane] = T{1};
  }

  // To a column-major factor, with zeros above the diagonal. Each store of the lanes is one run of a column.
  __device__ __forceinline__ void write(const View<T>& factor, int i, int j, int size, int lane) const {
    if (i + lane >= size) return;
    T* to = factor.data + j * factor.column_stride + i + lane;
    const int last = i + lane - j, columns = size - j;  // `last` is the column of the lane's diagonal element
    if (columns >= Edge) {
#pragma unroll 2
      for (int first = 0; first < Edge; first += 8) {
        const Scalars<T, 8> run = load<8>(&at[lane][first]);
#pragma unroll
        for (int c = 0; c < 8; ++c, to += factor.column_stride) *to = first + c <= last ? run.at[c] : T{0};
      }
      return;
    }
#pragma unroll 1
    for (int first = 0; first < columns; first += 4) {
      const Scalars<T, 4> quad = load<4>(&at[lane][first]);
#pragma unroll
      for (int c = 0; c < 4; ++c, to += factor.column_stride)
        if (first + c < columns) *to = first + c <= last ? quad.at[c] : T{0};
    }
  }
};

}  // namespace tuner::cuda
