// What one warp does to one square: factor it, solve it, or subtract a product from it.
//
// To factor or solve, a lane holds its row in registers, and reads the rows of the diagonal square as
// broadcasts from shared memory. No barrier of the block lies on the chain from pivot to pivot.
#pragma once
#include "pivot.cuh"
#include "square.cuh"

namespace cholesky {

// Applies a row's solved columns [since, until) to its Rank columns from `first` on. Columns take their
// updates as late as the chain allows: taken early, ptxas puts them off and spills what it has loaded.
template <int Rank, int Edge>
__device__ __forceinline__ void eliminate(Floats<Edge>& row, const SquareOf<Edge>& diagonal, int first, int since, int until) {
#pragma unroll
  for (int k = 0; k < Edge; k += Rank) {
    if (k < since || k >= until || first >= Edge) continue;
#pragma unroll
    for (int c = 0; c < Rank; ++c) {
      const Floats<Rank> other = cuda::load<Rank>(&diagonal.at[first + c][k]);
#pragma unroll
      for (int e = 0; e < Rank; ++e) row.at[first + c] = fmaf(-row.at[k + e], other.at[e], row.at[first + c]);
    }
  }
}

template <int Count>
__device__ __forceinline__ void add_squares(float& sum, const Floats<Count>& solved) {
#pragma unroll
  for (int c = 0; c < Count; ++c) sum = fmaf(solved.at[c], solved.at[c], sum);
}

// Each group of Edge lanes factors its own square in place.
// Returns the first column, counted from 1, whose pivot is not positive, or 0.
// With Ahead, updates fill the gaps in the chain. That takes registers, and other warps may do it instead.
//
// A pivot is worked out in two ways, and the larger is kept: as every other element is, and as A's own element
// less the row's squares summed from zero. The second is LAPACK's way with a small matrix. It rounds away the tiny
// squares that are only noise, and so lasts longer on smooth kernels. The first lasts longer on repeated rows.
template <int Rank, bool Ahead, int Edge>
__device__ __forceinline__ int factor_square(SquareOf<Edge>& square) {
  static_assert(Edge % Rank == 0, "a square is a whole number of pivot blocks");
  const int lane = threadIdx.x % Edge;
  Floats<Edge> row = square.row(lane);
#pragma unroll
  for (int first = 0; first < Edge; first += Rank) {
    Pivot<Rank> pivot;
    Floats<Rank> solved;
    const float other = square.given(lane) - square.squares(lane);
#pragma unroll
    for (int c = 0; c < Rank; ++c) {
      solved.at[c] = lane == first + c ? fmaxf(row.at[first + c], other) : row.at[first + c];
#pragma unroll
      for (int r = c; r < Rank; ++r) pivot.below[r].at[c] = __shfl_sync(kAllLanes, solved.at[c], first + r, Edge);
    }
    if (Ahead) eliminate<Rank>(row, square, first + Rank, 0, first);
    pivot.factor();
    pivot.substitute(solved);
#pragma unroll
    for (int c = 0; c < Rank; ++c) row.at[first + c] = solved.at[c];
    add_squares(square.squares(lane), solved);
    cuda::store(&square.at[lane][first], solved);
    if (lane == 0) square.keep_inverses(first, pivot.inverse);
    __syncwarp();  // these columns are whole
    eliminate<Rank>(row, square, first + Rank, Ahead ? first : 0, first + Rank);
  }
  const float own_inverse = square.inverse(lane);
  if (own_inverse == 0.0f) square.at[lane][lane] = INFINITY;  // and not ∞ · 0
  const uint32_t failures = __ballot_sync(kAllLanes, !(own_inverse >= 0.0f));
  return __ffs(failures >> (threadIdx.x % kWarp - lane) & kAllLanes >> (kWarp - Edge));
}

// square = square · diagonal⁻ᵀ, by substitution: an explicit inverse would lose accuracy.
// Returns `squares` with those of the lane's row added.
__device__ __forceinline__ float solve_square(Square& square, const Square& diagonal, float squares = 0.0f) {
  const int lane = threadIdx.x % kWarp;
  Floats<kWarp> row = square.row(lane);
#pragma unroll
  for (int first = 0; first < kWarp; first += 4) {
    Pivot<4> pivot;
    Floats<4> solved;
    if (first >= 16 && first % 8 == 0) __syncwarp();  // or ptxas would load the whole triangle ahead, and spill
    eliminate<4>(row, diagonal, first, 0, first);
    pivot.inverse = diagonal.inverses(first);
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      solved.at[c] = row.at[first + c];
      if (c > 0) pivot.below[c] = cuda::load<4>(&diagonal.at[first + c][first]);
    }
    pivot.substitute(solved);
    add_squares(squares, solved);
#pragma unroll
    for (int c = 0; c < 4; ++c) row.at[first + c] = solved.at[c];
  }
  cuda::store(square.at[lane], row);
  return squares;
}

// In an outer product on the fp32 cores, a lane owns rows g + 8i and columns t + 4j. Lanes that differ in
// bit 0 share their rows and those that differ in bit 1 their columns, so a 16-byte load takes two passes.
struct OuterLane {
  const int g = threadIdx.x / 2 % 8, t = threadIdx.x % 2 + threadIdx.x / 16 % 2 * 2;
};

// target −= rows · columnsᵀ, in the left or the right half of the target. The products of `leading` columns come
// straight off it. `rows` and `columns` give quad(r, k): four elements of row r, from column k on.
template <int Unroll = 2, class Operand>
__device__ __forceinline__ void subtract_half(Square& target, const Operand& rows, const Operand& columns, int half, bool leading) {
  const OuterLane lane;
  const int first = 16 * half + lane.t;
  const auto element = [&](int e) -> float& { return target.at[lane.g + e / 4 * 8][first + e % 4 * 4]; };
  float x[16];
#pragma unroll
  for (int e = 0; e < 16; ++e) x[e] = leading ? element(e) : 0.0f;
#pragma unroll Unroll
  for (int k = 0; k < kWarp; k += 4) {
    Floats<4> b[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) b[j] = columns.quad(first + 4 * j, k);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Floats<4> a = rows.quad(lane.g + 8 * i, k);
#pragma unroll
      for (int e = 0; e < 16; ++e) x[4 * i + e / 4] = fmaf(-a.at[e % 4], b[e / 4].at[e % 4], x[4 * i + e / 4]);
    }
  }
#pragma unroll
  for (int e = 0; e < 16; ++e) element(e) = leading ? x[e] : x[e] + element(e);
}

}  // namespace cholesky
