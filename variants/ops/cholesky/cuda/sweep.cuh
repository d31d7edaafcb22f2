// What one warp does to one square: factor it, solve it, or subtract a product from it.
//
// To factor or solve, a lane holds its row in registers, and reads the rows of the diagonal square as
// broadcasts from shared memory. No barrier of the block lies on the chain from pivot to pivot.
#pragma once
#include "problem.cuh"
#include "tuner/cuda/substitution.cuh"

namespace cholesky {

template <class T, int Count>
__device__ __forceinline__ void add_squares(T& sum, const Scalars<T, Count>& solved) {
#pragma unroll
  for (int c = 0; c < Count; ++c) sum = multiply_add(solved.at[c], solved.at[c], sum);
}

// The lane's number through a shuffle. The compiler then works out anew what depends on it, and holds none of that
// in registers while a square is factored.
template <int Edge>
__device__ __forceinline__ int lane_afresh() {
  return __shfl_sync(kAllLanes, threadIdx.x % Edge, threadIdx.x % Edge, Edge);
}

// Multiplies the lane's row by its own lift and that of each column. A loop through shared memory keeps this rare path
// short.
template <class T, int Edge>
__device__ __forceinline__ void lift_row(Square<T, Edge>& square, int lane, T lift) {
#pragma unroll 1
  for (int c = 0; c < Edge; ++c) square.at[lane][c] *= lift * __shfl_sync(kAllLanes, lift, c, Edge);
}

// What follows the pivots if one was tiny, infinite or not positive. Returns what factor_square does.
template <class T, int Edge>
__device__ __forceinline__ int finish_unusual(Square<T, Edge>& square) {
  const int lane = lane_afresh<Edge>();
  const T lift = square.lift(lane), back = lift == T{1} ? T{1} : 1 / cuda::lift_for(T{0});
#pragma unroll 1
  for (int c = 0; c < Edge; ++c) square.at[lane][c] *= back;
  const T own_inverse = square.inverse(lane) *= lift;
  if (own_inverse == T{0}) square.at[lane][lane] = INFINITY;  // and not ∞ · 0
  __syncwarp();                                               // the factor is whole
  const uint32_t failures = __ballot_sync(kAllLanes, !(own_inverse >= T{0}));
  return __ffs(failures >> (threadIdx.x % kWarp - lane) & kAllLanes >> (kWarp - Edge));
}

// Each group of Edge lanes factors its own square in place.
// Returns the first column, counted from 1, whose pivot is not positive, or 0.
// With Ahead, updates fill the gaps in the chain. That takes registers, and other warps may do it instead.
//
// A pivot is worked out in two ways, and the larger is kept: as every other element is, and as A's own element
// less the row's squares summed from zero. The second is LAPACK's way with a small matrix. It rounds away the tiny
// squares that are only noise, and so lasts longer on smooth kernels. The first lasts longer on repeated rows.
// In a tile's first square, the squares so far are what the diagonal has lost.
template <int Rank, bool Ahead, class T, int Edge>
__device__ __forceinline__ int factor_square(Square<T, Edge>& square, bool is_first) {
  static_assert(Edge % Rank == 0, "a square is a whole number of pivot blocks");
  const int lane = threadIdx.x % Edge;
  // With Ahead, a lane holds what its own pivot needs, which then does not wait for the trip through shared memory.
  T diagonal = square.at[lane][lane], held_original = square.original(lane), last_inverse = 0;
  T held_squares = is_first ? held_original - diagonal : square.sum_of_squares(lane);
  T& original = Ahead ? held_original : square.original(lane);
  T& squares = Ahead ? held_squares : square.sum_of_squares(lane);
  // Pivots must be normal numbers. So rows and columns with a tiny diagonal are lifted by a power of two, which is
  // exact.
  const T lift = cuda::lift_for(original);
  const bool has_tiny_rows = __ballot_sync(kAllLanes, lift != T{1});
  square.lift(lane) = lift;
  if (has_tiny_rows) lift_row(square, lane, lift);
  Scalars<T, Edge> row = square.row(lane);
  original = held_original * (lift * lift), squares = held_squares * (lift * lift), diagonal *= lift * lift;
#pragma unroll
  for (int first = 0; first < Edge; first += Rank) {
    cuda::Pivot<T, Rank> pivot;
    Scalars<T, Rank> solved;
    const T other = original - squares;
#pragma unroll
    for (int c = 0; c < Rank && Ahead; ++c)
      pivot.below[c].at[c] = __shfl_sync(kAllLanes, fmax(diagonal, other), first + c, Edge);
    if (first > 0) cuda::eliminate<Rank>(row, square, first, Ahead ? first - Rank : 0, first);
#pragma unroll
    for (int c = 0; c < Rank; ++c) {
      solved.at[c] = lane == first + c ? fmax(Ahead ? diagonal : row.at[first + c], other) : row.at[first + c];
#pragma unroll
      for (int r = c + Ahead; r < Rank; ++r)
        pivot.below[r].at[c] = __shfl_sync(kAllLanes, Ahead ? row.at[first + c] : solved.at[c], first + r, Edge);
    }
    if (Ahead) cuda::eliminate<Rank>(row, square, first + Rank, 0, first);
    pivot.template factor<true>();
    pivot.substitute(solved);
    last_inverse = pivot.inverse.at[Rank - 1];
#pragma unroll
    for (int c = 0; c < Rank; ++c) {
      row.at[first + c] = solved.at[c];
      diagonal = multiply_add(-solved.at[c], solved.at[c], diagonal);
    }
    add_squares(squares, solved);
    cuda::store(&square.at[lane][first], solved);
    __syncwarp();  // these columns are whole
    if (lane == 0) square.keep_inverses(first, pivot.inverse);
  }
  __syncwarp();  // and so are the inverses
  // A pivot that fails makes every later one NaN.
  const bool is_usual = (Ahead ? lift : square.lift(lane)) == T{1} && original < INFINITY && last_inverse >= T{0};
  if (!__ballot_sync(kAllLanes, !is_usual)) return 0;
  return finish_unusual(square);
}

// square = square · diagonal⁻ᵀ. Returns `squares` with the squares of the lane's solved row added.
template <class T>
__device__ __forceinline__ T solve_square(Square<T>& square, const Square<T>& diagonal, T squares = 0) {
  const int lane = threadIdx.x % kWarp;
  Scalars<T, kWarp> row = square.row(lane);
  cuda::solve_row(row, diagonal, [&](const Scalars<T, 4>& solved) { add_squares(squares, solved); });
  cuda::store(square.at[lane], row);
  return squares;
}

// target −= rows · columnsᵀ, in 16 columns and Rows rows from `corner` on. The products of `leading` columns come
// straight off it. `rows` and `columns` give quad(r, k): four of the Depth elements of row r, from k on.
template <int Rows, int Unroll, int Depth, class T, class Operand>
__device__ __forceinline__ void subtract_part(Square<T>& target, const Operand& rows, const Operand& columns,
                                              Place corner, bool leading) {
  constexpr int kOwn = Rows / 2;  // elements of each lane
  const OuterLane lane;
  const int top = corner.row + lane.g, first = corner.column + lane.t;
  const auto element = [&](int e) -> T& { return target.at[top + e / 4 * 8][first + e % 4 * 4]; };
  T x[kOwn];
#pragma unroll
  for (int e = 0; e < kOwn; ++e) x[e] = leading ? element(e) : T{0};
#pragma unroll Unroll
  for (int k = 0; k < Depth; k += 4) {
    Scalars<T, 4> b[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) b[j] = columns.quad(first + 4 * j, k);
#pragma unroll
    for (int i = 0; i < Rows / 8; ++i) {
      const Scalars<T, 4> a = rows.quad(top + 8 * i, k);
#pragma unroll
      for (int e = 0; e < 16; ++e) x[4 * i + e / 4] = multiply_add(-a.at[e % 4], b[e / 4].at[e % 4], x[4 * i + e / 4]);
    }
  }
#pragma unroll
  for (int e = 0; e < kOwn; ++e) element(e) = leading ? x[e] : x[e] + element(e);
}

// The same in the left or the right half of the target.
template <int Unroll = 2, int Depth = kWarp, class T, class Operand>
__device__ __forceinline__ void subtract_half(Square<T>& target, const Operand& rows, const Operand& columns, int half,
                                              bool leading) {
  subtract_part<kWarp, Unroll, Depth>(target, rows, columns, {0, 16 * half}, leading);
}

}  // namespace cholesky
