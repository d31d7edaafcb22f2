// `tiled`: for many right-hand sides. A tile is Edge of them, and the tiles are spread over the grid. A block keeps the
// triangle in shared memory, and a team has one square of a tile: a lane holds Edge elements of one right-hand side.
//
// At step m, the teams of rows [m · Edge, (m + 1) · Edge) solve their squares, and the teams below subtract the result.
// For n ≤ Edge there is one step, and a block takes several matrices.
#pragma once
#include "passes.cuh"

namespace triangular {

constexpr int kMostTiledThreads = 256;

// How the work is divided. tiled.py counts the same.
struct Tiling {
  int side;        // squares along the edge of the triangle
  int tiles;       // of one matrix, that a block solves at once
  int matrices;    // of a block
  int rounds;      // how often a block takes further tiles, with the same triangle
  int64_t strips;  // blocks that share the right-hand sides of a matrix

  constexpr int squares_per_matrix() const { return triangle(side) + side * tiles; }
};

template <class T>
struct TiledWork {
  Solve<T> solve;
  Tiling tiling;
};

// The Edge elements that a lane moves of the square at row i and column j of the right-hand sides. Lanes lie along
// the axis that is denser in memory. If that is the rows, a lane steps from column to column, and jumps between groups.
template <class Element, int Edge>
class Walk {
 public:
  __device__ __forceinline__ Walk(const Columns<Element>& columns, int64_t matrix, int i, int64_t j, int n, int64_t k,
                                  int lane)
      : lanes_are_rows(cuda::magnitude(columns.row_stride) <= cuda::magnitude(columns.column_stride)) {
    const int rows = lesser(n - i, Edge), count = j < k ? lesser(k - j, Edge) : 0;
    const int64_t column = lanes_are_rows ? j : j + lane, group = column < columns.width ? 0 : column / columns.width;
    const int64_t in_group = column - group * columns.width;
    at_ = columns.data + matrix * columns.batch_stride + group * columns.group_stride +
          in_group * columns.column_stride + (lanes_are_rows ? i + lane : i) * columns.row_stride;
    steps_ = lanes_are_rows ? (lane < rows ? count : 0) : (lane < count ? rows : 0);
    stride_ = lanes_are_rows ? columns.column_stride : columns.row_stride;
    jump_ = columns.group_stride - (columns.width - 1) * columns.column_stride;
    width_ = lesser(columns.width, Edge);
    left_in_group_ = lanes_are_rows ? lesser(columns.width - in_group, Edge) : Edge;
  }

  // Calls visit(step, element) on those that lie inside the matrix.
  template <class Visit>
  __device__ __forceinline__ void each(Visit visit) {
#pragma unroll
    for (int step = 0; step < Edge; ++step) {
      if (step < steps_) visit(step, *at_);
      const bool ends_group = --left_in_group_ == 0;
      at_ += ends_group ? jump_ : stride_;
      if (ends_group) left_in_group_ = width_;
    }
  }

  const bool lanes_are_rows;

 private:
  Element* at_;
  int64_t stride_, jump_;
  int steps_, width_, left_in_group_;
};

template <class T, int Edge, int Passes>
__global__ void __launch_bounds__(kMostTiledThreads, sizeof(T) == 4 ? 2 : 1) tiled_kernel(const TiledWork<T> work) {
  const Solve<T>& solve = work.solve;
  const Tiling& tiling = work.tiling;
  // Teams of the same level, the index of their rows of squares, are adjacent, so that a warp's teams work in step.
  const int lane = threadIdx.x % Edge, team = cuda::team_index<Edge>(), side = tiling.side, n = solve.n;
  const int tile = team % tiling.tiles, slot = team / tiling.tiles % tiling.matrices,
            level = team / tiling.tiles / tiling.matrices;
  const unsigned strips = tiling.strips;
  const int64_t matrix = int64_t{blockIdx.x / strips} * tiling.matrices + slot;
  const int64_t first_tile = int64_t{blockIdx.x % strips} * tiling.rounds * tiling.tiles;
  const bool has_work = level < side && matrix < solve.batch;
  Square<T, Edge>* const lower = &cuda::shared_memory<Square<T, Edge>>() + slot * tiling.squares_per_matrix();
  Square<T, Edge>* const solved =
      lower + triangle(side) + tile * side;  // row r of each is right-hand side r of the tile

#pragma unroll 1
  for (int number = 0; number < Passes; ++number) {
#pragma unroll 1
    for (int index = level * tiling.tiles + tile; has_work && index < triangle(side); index += side * tiling.tiles) {
      const cuda::Place at = cuda::place_in_triangle(index);
      cuda::read_factor(lower[index], Pass<T>(solve, matrix, number).lower, at.row * Edge, at.column * Edge, n, lane,
                        solve.unitriangular);
    }
#pragma unroll 1
    for (int round = 0; round < tiling.rounds && (first_tile + round * tiling.tiles) * Edge < solve.k; ++round) {
      const int64_t column = (first_tile + round * tiling.tiles + tile) * Edge;
      const bool has_tile = has_work && column < solve.k;
      Scalars<T, Edge> row = {};
      if (has_tile) {
        Walk<const T, Edge> walk(Pass<T>(solve, matrix, number).b, matrix, level * Edge, column, n, solve.k, lane);
        walk.each([&](int step, T element) { row.at[step] = element; });
        cuda::put_line(solved[level], row, !walk.lanes_are_rows, lane);
      }
      __syncthreads();  // the triangle and the right-hand sides are whole
      if (has_tile) row = solved[level].row(lane);
#pragma unroll 1
      for (int m = 0; m < side; ++m) {
        if (has_tile && level == m) {
          cuda::solve_row(row, lower[triangle(m) + m]);
          cuda::store(solved[m].at[lane], row);
        }
        __syncthreads();  // this level is solved
        if (has_tile && level > m) cuda::subtract_product(row, solved[m], lower[triangle(level) + m], lane);
      }
      if (has_tile) {
        Walk<T, Edge> walk(Pass<T>(solve, matrix, number).x, matrix, level * Edge, column, n, solve.k, lane);
        if (walk.lanes_are_rows) row = cuda::column_of(solved[level], lane);
        walk.each([&](int step, T& element) { element = row.at[step]; });
      }
      __syncthreads();  // shared memory is free, and a second pass can read X
    }
  }
}

// A block has about Threads threads, and takes up to Rounds sets of tiles in turn.
template <class T, int Passes, int Edge, int Threads, int Rounds = 1>
struct tiled : cuda::Family {
  static_assert(Threads <= kMostTiledThreads, "the kernel is compiled for smaller blocks");

  static bool supports(const int64_t* dims) {
    if (!is_nonempty(dims) || dims[1] > 8 * Edge) return false;
    const Tiling tiling = tiling_for(dims);
    return shared_bytes(tiling) <= cuda::kMostShared &&
           ceil_div(dims[0], tiling.matrices) <= cuda::kMostBlocks / tiling.strips;
  }

  static int run(const tuner::Call& call) {
    const Tiling tiling = tiling_for(call.dims);
    const int threads = round_up(tiling.matrices * tiling.tiles * tiling.side * Edge, kWarp);
    cuda::Launcher launcher(tiled_kernel<T, Edge, Passes>, threads, shared_bytes(tiling), call.stream);
    return launcher(ceil_div(call.dims[0], tiling.matrices) * tiling.strips, {Solve<T>(call), tiling});
  }

 private:
  static Tiling tiling_for(const int64_t* dims) {
    const int side = ceil_div(dims[1], Edge), room = Threads / (side * Edge);
    const int64_t all_tiles = ceil_div(dims[2], Edge);
    const int tiles = lesser(room > 1 ? room : 1, all_tiles);
    Tiling tiling{side, tiles, 1, Rounds, ceil_div(all_tiles, tiles * Rounds)};
    tiling.matrices = cuda::problems_per_block(Threads, tiles * side * Edge, shared_bytes(tiling));
    return tiling;
  }

  static size_t shared_bytes(const Tiling& tiling) {
    return tiling.matrices * tiling.squares_per_matrix() * sizeof(Square<T, Edge>);
  }
};

}  // namespace triangular
