// One tile of a left-looking factorisation, from A to L. Its products are accumulated in registers, and
// it is read once and written once.
#pragma once
#include "panel.cuh"
#include "update.cuh"

namespace cholesky {

// A kernel that factors only a block column needs extra steps before and after each tile: see hybrid.cuh.
// One that factors the whole matrix needs none.
struct NoExtraSteps {
  template <class T>
  __device__ __forceinline__ void before(const Tile<T>&, const Problem<T>&, int) const {}
  template <class T>
  __device__ __forceinline__ void after(const Tile<T>&, const Problem<T>&, int) const {}
};

// The first `across` columns of tiles of a matrix that is `down` tiles tall.
template <int Rank, class Update, class ExtraSteps = NoExtraSteps>
struct LeftLooking {
  using T = typename Update::Scalar;
  using Operand = typename Update::Operand;
  static constexpr int kSpan = Update::kSpan, kThreads = Update::kThreads;
  static constexpr int kSquares = triangle(Update::kEdge), kChunks = kSpan / Update::kDepth;
  // Tiles in one sum. One long sum would lose accuracy. The cuts are fixed, so timing changes no bit.
  static constexpr int kLongestSum = 16;

  // For each matrix: the factored diagonal tiles, then the operands of each row of tiles as one run.
  // Nothing reads the last column's operands, and only merged.cuh the last row's diagonal tile.
  struct Layout {
    int down, across;

    static Layout of(int rows, int columns) { return {ceil_div(rows, kSpan), ceil_div(columns, kSpan)}; }

    __host__ __device__ int tiles() const { return triangle(down) - triangle(down - across); }

    __host__ __device__ int64_t operands_at(int row) const {
      const int64_t before = triangle(row - 1) - (row > across ? triangle(row - across) : 0);
      return lesser(across, down - !Update::kMerged) * kSquares * sizeof(Square<T>) +
             before * kChunks * sizeof(Operand);
    }

    __host__ __device__ int64_t bytes() const { return operands_at(down); }
  };

  Problem<T> problem;
  Layout layout;
  char* workspace;
  ExtraSteps extra_steps;

  // `order` says when other tiles are finished:
  //   finished(i, j, k)   waits until rows i and j both have more than k tiles, and returns how many
  //   finish(i)           counts one more tile of row i
  // The first is a barrier of the block too.
  template <class Order>
  __device__ __forceinline__ void run(Update& update, Order order, int matrix, int i, int j) const {
    const Tile<T> tile = Update::tile(i * kSpan, j * kSpan, problem.size), diagonal = Update::diagonal(kSpan);
    const bool leading = problem.done == 0 && j == 0;
    read_updated(tile, update, order, matrix, j);
    if (i == j) {
      __syncthreads();  // the tile has had every update
      factor_tile<Rank, kThreads>(tile, leading, [&](int failed) { problem.report(matrix, tile.j, failed); });
      if (i + 1 < layout.down) copy_squares<kSquares, kThreads>(diagonal_tile(matrix, j), tile.squares);
    } else {
      order.finished(j, j, j);
      copy_squares<kSquares, kThreads>(diagonal.squares, diagonal_tile(matrix, j));
      __syncthreads();  // the diagonal tile is whole
      solve_tile<kThreads>(tile, diagonal, leading);
      if (j + 1 < layout.across) Update::pack(tile, operands(matrix, i, j), leading);
      Update::fence_for_loader();
    }
    order.finish(i);  // no other tile reads L, so writing it stays off the critical path
    tile.write(problem.factor.matrix(matrix), problem.size);
    extra_steps.after(tile, problem, matrix);
    __syncthreads();  // shared memory is free for the next tile
  }

  // Reads a tile of A, and subtracts the products of the first `count` tiles of its row and of its column's.
  template <class Order>
  __device__ __forceinline__ void read_updated(const Tile<T>& tile, Update& update, Order order, int matrix,
                                               int count) const {
    const int size = problem.size, i = tile.i / kSpan, j = tile.j / kSpan;
    const bool has_leading = problem.done == 0;
    Update::find_units(tile, problem, matrix);
    tile.read(problem.input.matrix(matrix), size);
    if (i == j) tile.keep_diagonal(problem.input.matrix(matrix), size);
    extra_steps.before(tile, problem, matrix);
    int finished = 0;  // as far as is known: asking again costs a trip to the L2 cache
    if (has_leading && count > 0) {
      finished = order.finished(i, j, 0);
      update.subtract_leading(tile, operands(matrix, i, 0), operands(matrix, j, 0));
    }
#pragma unroll 1
    for (int k = 0; k < count;) {
      typename Update::Sums sums;
#pragma unroll 1
      for (const int last = lesser(count, k + kLongestSum); k < last;) {
        if (finished < last) finished = order.finished(i, j, k);
        const int ready = lesser(last, finished);
        update.add(sums, operands(matrix, i, 0), operands(matrix, j, 0), has_leading && k == 0 ? kLeading : k * kSpan,
                   ready * kSpan);
        k = ready;
      }
      update.subtract(sums, tile);
    }
  }

  __device__ __forceinline__ Square<T>* diagonal_tile(int matrix, int j) const {
    return reinterpret_cast<Square<T>*>(workspace + matrix * layout.bytes()) + j * kSquares;
  }

  __device__ __forceinline__ Operand* operands(int matrix, int i, int j) const {
    return reinterpret_cast<Operand*>(workspace + matrix * layout.bytes() + layout.operands_at(i)) + j * kChunks;
  }
};

}  // namespace cholesky
