// The panel kernel of `hybrid`: `dataflow` on one wide block column. hybrid_driver.py has made the products
// with the columns to its left, but for the leading ones.
//
//   dims     batch, n, the block column's first column, its width, the pitch, whether to leave SMs free
//   buffers  A, L, info, then three column-major batches of that pitch:
//            the products, in the engine's units, with as many columns as the block column;
//            for a scaled engine, the high and the low halves of L, with `pitch` columns
#pragma once
#include "dataflow.cuh"

namespace cholesky {

template <class Update>
struct BetweenProducts {
  using T = typename Update::Scalar;

  View<T> products;  // from the block column's diagonal element on, as are the halves
  uint16_t *high, *low;
  int width;

  __device__ __forceinline__ void before(const Tile<T>& tile, const Problem<T>& problem, int matrix) const {
    if (problem.done == 0) return;
    Stage<Update::kSpan>& stage = Update::shared().stages[0];
#pragma unroll 1
    for (int chunk = 0; chunk < Update::kLeadingChunks; ++chunk) {
      read_leading(stage, chunk, tile, problem, matrix);
      Update::fence_for_loader();
      __syncthreads();  // the tile, its units and the stage are whole
      Update::subtract_leading(tile, stage);
      __syncthreads();  // the tile has had these leading columns
    }
    tile.each([&](Square<T>& square, int i, int j, int lane) {
      if (i + lane >= problem.size) return;
      const T* from = &products.matrix(matrix)(i + lane, j);
      Scalars<T, kWarp> row = square.row(lane);
#pragma unroll
      for (int c = 0; c < kWarp; ++c, from += products.column_stride)
        if (c <= i + lane - j) row.at[c] -= Update::unscaled(*from, i - tile.i + lane, j - tile.j + c);
      cuda::store(square.at[lane], row);
    });
  }

  // Later block columns multiply only the rows below this one's own.
  __device__ __forceinline__ void after(const Tile<T>& tile, const Problem<T>& problem, int matrix) const {
    if (!Update::kScaled || tile.i < width) return;
    const int64_t pitch = products.column_stride;
    tile.each([&](const Square<T>& square, int i, int j, int lane) {
      if (i + lane >= problem.size) return;
      const Scalars<T, kWarp> row = square.row(lane);
      const float scale = Update::scale(i - tile.i + lane);
      int64_t at = (matrix * pitch + j) * pitch + i + lane;
#pragma unroll
      for (int c = 0; c < kWarp; c += 2, at += 2 * pitch) {
        const Halves halves(row.at[c] * scale, row.at[c + 1] * scale);
        high[at] = halves.high, high[at + pitch] = halves.high >> 16;
        low[at] = halves.low, low[at + pitch] = halves.low >> 16;
      }
    });
  }

 private:
  // From L, a thread to each of the tile's rows and to each of its columns. Rows past the matrix are zero.
  __device__ __forceinline__ static void read_leading(Stage<Update::kSpan>& stage, int chunk, const Tile<T>& tile,
                                                      const Problem<T>& problem, int matrix) {
    const int side = threadIdx.x / Update::kSpan, own = threadIdx.x % Update::kSpan,
              row = (side ? tile.j : tile.i) + own;
    const T* from = &problem.factor.matrix(matrix)(row, chunk * kInChunkRow<T> - problem.done);
#pragma unroll 2
    for (int p = 0; p < 8; ++p) {
      Scalars<T, kInPiece<T>> numbers;
#pragma unroll
      for (int e = 0; e < kInPiece<T>; ++e, from += problem.factor.column_stride)
        numbers.at[e] = row < problem.size ? *from : T{0};
      cuda::store(reinterpret_cast<T*>(&(side ? stage.columns : stage.rows)(own, p)), numbers);
    }
  }
};

// The extra steps take more registers than three blocks on an SM would have.
template <int Rank, class Update>
struct Hybrid : Dataflow<Rank, lesser(Update::kMostBlocks, 2), Update, BetweenProducts<Update>> {
  using T = typename Update::Scalar;

  static int64_t workspace(const int64_t* dims, int) {
    return Hybrid::bytes(dims[0], Hybrid::Layout::of(dims[1] - dims[2], columns(dims)));
  }

  static int run(const tuner::Call& call) {
    const int first = call.dims[2], width = call.dims[3];
    const int64_t pitch = call.dims[4];
    if (width % Update::kSpan) return tuner::kUnsupported;
    const auto halves = [&](int buffer) { return static_cast<uint16_t*>(call.buffers[buffer]) + first * (pitch + 1); };
    const View<T> products{static_cast<T*>(call.buffers[3]) + first, width * pitch, 1, pitch};
    return Hybrid::launch(call, Problem<T>::of(call).from(first), columns(call.dims),
                          {products, halves(4), halves(5), width}, call.dims[5]);
  }

 private:
  static int columns(const int64_t* dims) { return lesser(dims[3], dims[1] - dims[2]); }
};

}  // namespace cholesky
