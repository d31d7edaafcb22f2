// The tile update: a block subtracts products of solved tiles from its own Span × Span tile. With Merged, it also has
// room for the diagonal tile to the right of its own: see merged.cuh.
#pragma once
#include <cstddef>
#include <type_traits>

#include "square_product.cuh"
#include "tile.cuh"
#include "tuner/cuda/gemm/engines/engine.cuh"
#include "tuner/cuda/gemm/loader.cuh"

namespace cholesky {

using namespace cuda::gemm;

// 32 rows of a chunk of plain numbers, as an operand of subtract_half.
template <class T, int Span>
struct Band {
  const Chunk<Span>& chunk;
  int first;

  __device__ __forceinline__ Scalars<T, 4> quad(int r, int k) const {
    // The swizzle repeats every eight rows.
    const auto from = [&](int column) {
      return numbers_in<T>((&chunk(r % 8, column / kInPiece<T>))[(first + r / 8 * 8) * 8]);
    };
    if constexpr (kInPiece<T> == 4) {
      return from(k);
    } else {
      const Scalars<T, 2> left = from(k), right = from(k + 2);
      return {{left.at[0], left.at[1], right.at[0], right.at[1]}};
    }
  }
};

template <class T, int Span, int Stages, bool Split, template <class, int, bool> class EngineOf,
          template <int> class AccessOf, bool Merged = false>
class Update {
  using Engine = EngineOf<T, Span, Split>;
  using Format = typename Engine::Format;
  static constexpr int kAdjacent = Engine::kAdjacent;
  static_assert(std::is_same_v<typename Engine::Scalar, T>, "this engine does not work in this precision");

 public:
  using Scalar = T;
  static constexpr int kSpan = Span, kEdge = Span / kWarp, kThreads = 2 * Span;
  static constexpr int kDepth = Format::kDepth;
  static constexpr int kLeadingChunks = kLeading / kInChunkRow<T>;
  static constexpr bool kScaled = Format::kScaled, kMerged = Merged;
  using Operand = Chunk<Span>;
  // For products of squares that have not been packed.
  using Product = std::conditional_t<std::is_base_of_v<ForTensorCores, Format>, BySplitTf32, ByMultiplyAdd>;
  using Sums = typename Engine::Sums;

  struct Carried {
    Square<T> diagonal[triangle(kEdge)];  // Shared's own
    Square<T> next[triangle(kEdge)];
    Operand solved[kWarp / kDepth];  // one column of the tile's squares
  };
  static_assert(offsetof(Carried, solved) % 1024 == 0, "a swizzle repeats every 1,024 bytes");

  // tiles.py counts these bytes.
  struct Shared {
    union {
      Stage<Span> stages[Stages];
      Square<T> diagonal[triangle(kEdge)];  // for the solve, which follows the products
      std::conditional_t<Merged, Carried, char> carried;
    };
    Square<T> tile[kEdge * kEdge];
    float units[2][Span];  // of the tile's rows, and of its columns
    alignas(64) cuda::Arrival arrivals[access::kMostStages];
    typename Engine::Shared engine;
    uint32_t mailbox;
  };

  // The most blocks that an SM holds, if each thread is to have the registers that it needs.
  static constexpr int kMostBlocks = Span > 64 ? 1 : sizeof(T) == 4 ? 3 : 2;

  __device__ __forceinline__ static Shared& shared() { return cuda::shared_memory<Shared>(); }

  // The tile at (i, j), `width` columns wide, of a matrix with `size` rows.
  __device__ __forceinline__ static Tile<T> tile(int i, int j, int size, int width = Span) {
    return {shared().tile, i, j, ceil_div(lesser(size - i, Span), kWarp), width / kWarp, kEdge};
  }

  __device__ __forceinline__ static Tile<T> diagonal(int size) {
    return {shared().diagonal, 0, 0, ceil_div(size, kWarp), ceil_div(size, kWarp), kEdge};
  }

  // The diagonal tile at (i, i), which a block carries beside its own.
  __device__ __forceinline__ static Tile<T> carried(int i, int size) {
    const int squares = ceil_div(lesser(size - i, Span), kWarp);
    return {shared().carried.next, i, i, squares, squares, kEdge};
  }

  __device__ __forceinline__ void open() {
    access_.open(shared().arrivals);
    engine_.open(shared().engine);
  }

  __device__ __forceinline__ void close() { engine_.close(); }

  // |L(i, j)| ≤ √A(i, i), so in a unit of about 2⁻¹⁴ · √A(i, i), row i fits in halves. The unit is a power of
  // two, and costs no bit. A row that overflows all the same has a pivot that fails.
  __device__ __forceinline__ static void find_units(const Tile<T>& tile, const Problem<T>& problem, int matrix) {
    if constexpr (kScaled) {
      const int side = threadIdx.x / Span, own = threadIdx.x % Span,
                k = lesser((side ? tile.j : tile.i) + own, problem.size - 1);
      const View<T> input = problem.input.matrix(matrix);
      const uint32_t exponent = exponent_of(input(k, k));
      const uint32_t of_unit =
          exponent < 255 ? (exponent + 129) / 2 - 14 : unit_of_infinite_row(input, k, problem.done);
      shared().units[side][own] = __uint_as_float(of_unit << 23);
    }
  }

  // 1 over the unit of one of the tile's rows.
  __device__ __forceinline__ static float scale(int row) {
    return kScaled ? __uint_as_float((254u << 23) - __float_as_uint(shared().units[0][row])) : 1.0f;
  }

  // The columns of a carried tile have the units of its rows.
  template <bool IsCarried = false>
  __device__ __forceinline__ static T unscaled(T sum, int row, int column) {
    return kScaled ? sum * shared().units[0][row] * shared().units[!IsCarried][column] : sum;
  }

  // Writes a solved tile as operands. Rows past the matrix are garbage, which feeds only sums past it.
  __device__ __forceinline__ static void pack(const Tile<T>& tile, Operand* to, bool leading) {
    if (leading) pack_leading(tile, to);
#pragma unroll 1
    for (int b = leading; b < tile.across; ++b) pack_column(tile, b, to);
  }

  // A matrix's leading columns stay plain numbers, in the first of the chunks that they would have had.
  __device__ __forceinline__ static void pack_leading(const Tile<T>& tile, Operand* to) {
    pack_chunks<PlainNumbers<T>>(tile, 0,
                                 [&](int chunk, int row, int p, const Piece& piece) { to[chunk](row, p) = piece; });
  }

  // Any other column of squares. With `carrying`, the block keeps a copy for add_carried.
  __device__ __forceinline__ static void pack_column(const Tile<T>& tile, int b, Operand* to, bool carrying = false) {
    pack_chunks<Format>(tile, b, [&](int chunk, int row, int p, const Piece& piece) {
      to[b * (kWarp / kDepth) + chunk](row, p) = piece;
      if constexpr (Merged) {
        if (carrying) shared().carried.solved[chunk](row, p) = piece;
      }
    });
  }

  // Each thread calls this after it has packed operands, or stored to the memory that the stages share, and before the
  // barrier that passes either on to a loader.
  __device__ __forceinline__ static void fence_for_loader() {
    if constexpr (AccessOf<Span>::kWritesAsync) cuda::fence_global_for_async(), cuda::fence_shared_for_async();
  }

  // Adds the products of columns [since, until), after a barrier of the caller's. It ends with one of its own.
  __device__ __forceinline__ void add(Sums& sums, const Operand* rows, const Operand* columns, int since, int until) {
    stream<Engine::kReadsAsync, Engine::kHoldsStage>(access_, shared().stages, rows + since / kDepth,
                                                     columns + since / kDepth, (until - since) / kDepth,
                                                     [&](const Stage<Span>& stage) {
                                                       engine_.multiply(sums, stage.rows, stage.columns);
                                                     });
    engine_.drain(sums);
    __syncthreads();  // every warp has used the stages
  }

  // Subtracts the products of the matrix's leading columns, between barriers as `add` is.
  __device__ __forceinline__ void subtract_leading(const Tile<T>& tile, const Operand* rows, const Operand* columns) {
    stream<false, false>(access_, shared().stages, rows, columns, kLeadingChunks,
                         [&](const Stage<Span>& stage) { subtract_leading(tile, stage); });
    __syncthreads();  // every warp has used the stages, and the tile is whole
  }

  __device__ __forceinline__ static void subtract_leading(const Tile<T>& tile, const Stage<Span>& stage) {
#pragma unroll 1
    for (int half = warp_index(); half < 2 * tile.down * kEdge; half += kThreads / kWarp) {
      const int a = half / 2 / kEdge, b = half / 2 % kEdge;
      const Band<T, Span> rows{stage.rows, a * kWarp}, columns{stage.columns, b * kWarp};
      subtract_half<1, kInChunkRow<T>>(tile(a, b), rows, columns, half % 2, true);
    }
  }

  // A carried tile has no squares above its diagonal.
  template <bool IsCarried = false>
  __device__ __forceinline__ void subtract(Sums& sums, const Tile<T>& tile) {
    if constexpr (!IsCarried) engine_.finish(sums);
    // In a pass of its own, because after each store the units would be loaded again.
    if constexpr (kScaled) {
      engine_.each(sums, [&](int a, int b, int r, int c, float* adjacent) {
#pragma unroll
        for (int e = 0; e < kAdjacent; ++e)
          adjacent[e] = unscaled<IsCarried>(adjacent[e], a * kWarp + r, b * kWarp + c + e);
      });
    }
    engine_.each(sums, [&](int a, int b, int r, int c, const T* adjacent) {
      if (IsCarried && a < b) return;
      T* const place = &(IsCarried ? tile.lower(a, b) : tile(a, b)).at[r][c];
      Scalars<T, kAdjacent> elements = cuda::load<kAdjacent>(place);
#pragma unroll
      for (int e = 0; e < kAdjacent; ++e) elements.at[e] -= adjacent[e];
      cuda::store(place, elements);
    });
  }

  // Adds the products of the column that was last packed with itself. The sums are then finished, and can still grow.
  __device__ __forceinline__ void add_carried(Sums& sums) {
    if constexpr (Engine::kReadsAsync) cuda::fence_shared_for_async();
#pragma unroll 1
    for (const Operand& chunk : shared().carried.solved) {
      __syncthreads();  // the column is packed
      engine_.multiply(sums, chunk, chunk);
    }
    engine_.drain(sums);
    engine_.finish(sums);
  }

 private:
  __device__ __forceinline__ static uint32_t exponent_of(float x) { return __float_as_uint(x) >> 23 & 255; }

  // An infinite A(k, k) bounds nothing. The length of row k of L is at least the largest |A(k, c)| / √A(c, c), and in a
  // unit of that size the row keeps all its digits. It overflows only if the columns before it are all but singular.
  __device__ __forceinline__ static uint32_t unit_of_infinite_row(const View<T>& input, int k, int done) {
    float largest = 0x1p-126f;
#pragma unroll 1
    for (int c = -done; c < k; ++c) largest = fmaxf(largest, fabsf(input(k, c)) * cuda::inverse_root(input(c, c)));
    return lesser(exponent_of(largest) + 1, 253u);
  }

  // Eight adjacent lanes take the same pieces of eight rows, which covers all banks in a square and in a chunk.
  template <class Packing, class Put>
  __device__ __forceinline__ static void pack_chunks(const Tile<T>& tile, int b, Put put) {
    constexpr int kChunks = kWarp / Packing::kDepth, kRows = kThreads / 4;
    const unsigned warp =
        Span > 64 ? warp_index() : threadIdx.x / kWarp;  // a wide tile has no register for the addresses
    const unsigned own = warp % (kThreads / kWarp) * 8 + threadIdx.x % 8, p = threadIdx.x / 8 % 4;
    TwoPieces held[kChunks][2];
#pragma unroll
    for (int e = 0; e < 2 * kChunks; ++e) {
      const unsigned row = Packing::tile_row(own % 8) + own / 8 * 8 + e % 2 * kRows;
      held[e / 2][e % 2] =
          Packing::pieces(&tile(row / kWarp, b).at[row % kWarp][e / 2 * Packing::kDepth], p, scale(row));
    }
#pragma unroll
    for (int e = 0; e < 2 * kChunks; ++e) {
      put(e / 2, own + e % 2 * kRows, p, held[e / 2][e % 2].left);
      put(e / 2, own + e % 2 * kRows, p + 4, held[e / 2][e % 2].right);
    }
  }

  Engine engine_;
  AccessOf<Span> access_;
};

}  // namespace cholesky
