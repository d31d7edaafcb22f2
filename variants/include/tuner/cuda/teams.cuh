// Kernels that give each square of a matrix to a team: Edge adjacent lanes, each with one row of the square in its
// registers. A team is a warp, or a half or a quarter of one. A block holds every team of one or more matrices.
#pragma once
#include "tuner/cuda/launch.cuh"
#include "tuner/cuda/substitution.cuh"
#include "tuner/matrices.h"

namespace tuner::cuda {

// How many independent problems share a block of about `threads` threads. Several share one only while it needs so
// little shared memory that an SM still holds a few blocks. cuda_squares.py has the same function.
constexpr int problems_per_block(int threads, int threads_each, size_t bytes_each) {
  constexpr size_t kSmallBlockBytes = 48 * 1024;
  const int count = lesser(threads / threads_each, static_cast<int>(kSmallBlockBytes / bytes_each));
  return count > 1 ? count : 1;
}

// The thread's team within its block. Every thread of the warp must call it.
template <int Edge>
__device__ __forceinline__ int team_index() {
  return Edge == kWarp ? warp_index() : threadIdx.x / Edge;
}

constexpr int64_t magnitude(int64_t stride) { return stride < 0 ? -stride : stride; }

// The line goes to the lane's row of the square, or to its column, from element `first` on.
template <class T, int Edge, int Count>
__device__ __forceinline__ void put_line(Square<T, Edge>& square, const Scalars<T, Count>& line, bool is_row, int lane,
                                         int first = 0) {
  if (is_row) {
    store(&square.at[lane][first], line);
  } else {
#pragma unroll
    for (int s = 0; s < Count; ++s) square.at[first + s][lane] = line.at[s];
  }
}

template <class T, int Edge>
__device__ __forceinline__ Scalars<T, Edge> column_of(const Square<T, Edge>& square, int c) {
  Scalars<T, Edge> line;
#pragma unroll
  for (int s = 0; s < Edge; ++s) line.at[s] = square.at[s][c];
  return line;
}

// A team copies the square at (i, j) of a lower-triangular matrix with n rows. It reads nothing above the diagonal,
// nothing past the matrix and, with `unit_diagonal`, nothing on the diagonal. Zeros take the place of all those.
template <class T, int Edge>
__device__ __forceinline__ void read_lower(Square<T, Edge>& square, const Matrix<const T>& a, int i, int j, int n,
                                           int lane, bool unit_diagonal = false) {
  const int rows = n - i, lead = i - j - unit_diagonal;  // element (r, c) is wanted if r < rows and c ≤ r + lead
  // Lanes lie along the axis that is denser in memory, and each takes steps [first, last) along the other.
  const bool lanes_are_rows = magnitude(a.row_stride) <= magnitude(a.column_stride);
  const int first = lanes_are_rows ? 0 : lane - lead, last = !lanes_are_rows ? rows : lane < rows ? lane + lead + 1 : 0;
  const T* from = lanes_are_rows ? a.at(i + lane, j) : a.at(i, j + lane);
  const int64_t stride = lanes_are_rows ? a.column_stride : a.row_stride;
  constexpr int kInFlight = lesser(Edge, 16);  // each load holds registers for its address and its result
#pragma unroll 1
  for (int done = 0; done < Edge; done += kInFlight) {
    Scalars<T, kInFlight> line;
#pragma unroll
    for (int s = 0; s < kInFlight; ++s, from += stride)
      line.at[s] = s >= first - done && s < last - done ? *from : T{0};
    put_line(square, line, lanes_are_rows, lane, done);
  }
}

// The same for a matrix to solve with: a square on the diagonal also gets the inverses of its diagonal elements.
// Past the matrix they are 1, as if the identity continued it. The inverse of a subnormal number may overflow, so a
// tiny element is first multiplied by its lift, and so must be whatever is divided by it.
template <class T, int Edge>
__device__ __forceinline__ void read_factor(Square<T, Edge>& square, const Matrix<const T>& a, int i, int j, int n,
                                            int lane, bool unit_diagonal = false) {
  read_lower(square, a, i, j, n, lane, unit_diagonal);
  if (i != j) return;
  const T element = unit_diagonal || i + lane >= n ? T{1} : square.at[lane][lane], lift = lift_for(fabs(element));
  square.lift(lane) = lift, square.inverse(lane) = 1 / (element * lift);
}

// A square's transpose, as the left operand of subtract_product.
template <class T, int Edge>
struct Transposed {
  const Square<T, Edge>& square;

  __device__ __forceinline__ Scalars<T, 4> quad(int r, int k) const {
    return {{square.at[k][r], square.at[k + 1][r], square.at[k + 2][r], square.at[k + 3][r]}};
  }
};

// row −= the lane's row of left · rightᵀ, from column `first` on.
template <class T, int Count, int Edge, class Left>
__device__ __forceinline__ void subtract_product(Scalars<T, Count>& row, const Left& left, const Square<T, Edge>& right,
                                                 int lane, int first = 0) {
#pragma unroll 1
  for (int k = 0; k < Edge; k += 4) {
    const Scalars<T, 4> own = left.quad(lane, k);
#pragma unroll
    for (int c = 0; c < Count; ++c) {
      if (Edge == kWarp && c % 8 == 0) __syncwarp();  // or ptxas would start all the loads first, and spill
      const Scalars<T, 4> other = right.quad(first + c, k);
#pragma unroll
      for (int e = 0; e < 4; ++e) row.at[c] = multiply_add(-own.at[e], other.at[e], row.at[c]);
    }
  }
}

// With a square from read_factor.
template <class T, int Edge>
__device__ __forceinline__ void solve_row(Scalars<T, Edge>& row, const Square<T, Edge>& diagonal) {
  solve_row<true>(row, diagonal, [](const Scalars<T, 4>&) {});
}

}  // namespace tuner::cuda
