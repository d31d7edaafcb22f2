// The two phases of a right-looking step, as pieces of work for one block each. The first step reads A and
// the rest work in L, so there is no pass to copy, transpose or clear.
#pragma once
#include "panel.cuh"
#include "update.cuh"

namespace cholesky {

// `problem` starts at the block column, which is Width wide.
template <int Width, int Rank, class Update>
struct RightLooking {
  using T = typename Update::Scalar;
  using Operand = typename Update::Operand;
  static constexpr int kWidth = Width, kSpan = Update::kSpan, kThreads = Update::kThreads;
  static constexpr int kSquares = triangle(Width / kWarp), kChunks = Width / Update::kDepth;
  static_assert(Width <= kSpan, "a slab of the panel is one tile");

  Problem<T> problem;
  char* workspace;
  int64_t bytes_per_matrix;

  static bool supports(const int64_t* dims) {
    return Problem<T>::fits(dims) && dims[0] <= cuda::kMostBlocks / triangle(slabs(dims[1]));
  }

  // For each matrix: the next diagonal tile, then the panel's operands. Every slab reads the unfactored
  // diagonal tile while one of them writes its factor to L, so the update hands it over outside L.
  static int64_t matrix_bytes(int n) {
    return n > Width ? kSquares * sizeof(Square<T>) + int64_t{slabs(n)} * kChunks * sizeof(Operand) : 0;
  }

  static RightLooking of(const tuner::Call& call, void* workspace) {
    return {Problem<T>::of(call), static_cast<char*>(workspace), matrix_bytes(call.dims[1])};
  }

  __host__ __device__ bool is_last() const { return problem.size <= Width; }
  __host__ __device__ RightLooking from(int k) const { return {problem.from(k), workspace, bytes_per_matrix}; }
  __host__ __device__ unsigned panel_pieces() const { return problem.batch * slabs(problem.size); }
  __host__ __device__ unsigned update_pieces() const { return problem.batch * triangle(slabs(problem.size)); }

  // Factors the diagonal tile and solves one slab of the rows below it. Factoring the tile in every block
  // takes no longer than waiting for one block to do it, and saves a phase.
  __device__ __forceinline__ void panel(unsigned piece) const {
    const int size = problem.size, matrix = piece / slabs(size), slab = piece % slabs(size);
    const Tile<T> diagonal = Update::diagonal(lesser(size, Width)),
                  tile = Update::tile(Width + slab * kSpan, 0, size, Width);
    const bool leading = problem.done == 0;
    if (leading) {
      diagonal.read(problem.input.matrix(matrix), size);
      diagonal.keep_diagonal(problem.input.matrix(matrix), size);
    } else {
      copy_squares<kSquares, kThreads>(diagonal.squares, next_diagonal(matrix));
    }
    if (!is_last()) read(tile, matrix);
    __syncthreads();  // both tiles are whole
    factor_tile<Rank, kThreads>(diagonal, leading, [&](int failed) {
      if (slab == 0) problem.report(matrix, 0, failed);
    });
    if (!is_last()) {
      solve_tile<kThreads>(tile, diagonal, leading);
      Update::pack(tile, operands(matrix, slab), leading);
    }
    Update::fence_for_loader();
    // A loop, so that one copy of the code serves both tiles.
#pragma unroll 1
    for (int part = slab > 0; part < (is_last() ? 1 : 2); ++part)
      Tile<T>(part ? tile : diagonal).write(problem.factor.matrix(matrix), size);
  }

  // Subtracts panel · panelᵀ from one tile of the lower triangle that is left.
  __device__ __forceinline__ void trailing(unsigned piece, Update& update) const {
    const int size = problem.size, tiles = triangle(slabs(size)), matrix = piece / tiles;
    const Place at = place_in_triangle(piece % tiles);
    const Tile<T> tile = Update::tile(Width + at.row * kSpan, Width + at.column * kSpan, size);
    read(tile, matrix);
    if (at.row == 0) tile.keep_diagonal(problem.input.matrix(matrix), size);
    const Operand *rows = operands(matrix, at.row), *columns = operands(matrix, at.column);
    const int since = problem.done == 0 ? kLeading : 0;
    if (since > 0) update.subtract_leading(tile, rows, columns);
    if (since < Width) {
      typename Update::Sums sums;
      update.add(sums, rows, columns, since, Width);
      update.subtract(sums, tile);
    }
    __syncthreads();  // the tile is updated
    if (at.row == 0) copy_squares<kSquares, kThreads>(next_diagonal(matrix), tile.squares);
    tile.write(problem.factor.matrix(matrix), size, false);
  }

 private:
  // The last block column has no rows below it, and is one piece of work all the same.
  __host__ __device__ static int slabs(int size) { return size > Width ? ceil_div(size - Width, kSpan) : 1; }

  __device__ __forceinline__ void read(const Tile<T>& tile, int matrix) const {
    tile.read((problem.done ? problem.factor : problem.input).matrix(matrix), problem.size);
    Update::find_units(tile, problem, matrix);
  }

  __device__ __forceinline__ Square<T>* next_diagonal(int matrix) const {
    return reinterpret_cast<Square<T>*>(workspace + matrix * bytes_per_matrix);
  }

  __device__ __forceinline__ Operand* operands(int matrix, int slab) const {
    return reinterpret_cast<Operand*>(next_diagonal(matrix) + kSquares) + slab * kChunks;
  }
};

}  // namespace cholesky
