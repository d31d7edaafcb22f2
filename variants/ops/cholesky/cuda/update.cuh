// The tile update: a block subtracts products of solved tiles from its own Span × Span tile.
#pragma once
#include <type_traits>

#include "engines/engine.cuh"
#include "loader.cuh"
#include "sweep.cuh"
#include "tile.cuh"

namespace cholesky {

template <class T, int Span, int Stages, bool Split, template <class, int, bool> class EngineOf, template <int> class AccessOf>
class Update {
  using Engine = EngineOf<T, Span, Split>;
  static_assert(std::is_same_v<typename Engine::Scalar, T>, "this engine does not work in this precision");

 public:
  using Scalar = T;
  static constexpr int kSpan = Span, kEdge = Span / kWarp, kThreads = 2 * Span;
  static constexpr int kDepth = Engine::kDepth;
  static constexpr int kLeadingChunks = kLeading / kInChunkRow<T>;
  static constexpr bool kScaled = Engine::kScaled;
  using Operand = Chunk<Span>;
  using Sums = typename Engine::Sums;

  // tiles.py counts these bytes.
  struct Shared {
    union {
      Stage<Span> stages[Stages];
      Square<T> diagonal[triangle(kEdge)];  // for the solve, which follows the products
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

  __device__ __forceinline__ void open() {
    access_.open(shared().arrivals);
    engine_.open(shared().engine);
  }

  __device__ __forceinline__ void close() { engine_.close(); }

  // |L(i, j)| ≤ √A(i, i), so in a unit of about 2⁻¹⁴ · √A(i, i), row i fits in halves. The unit is a power of
  // two, and costs no bit. A row that overflows all the same has a pivot that fails.
  __device__ __forceinline__ static void find_units(const Tile<T>& tile, const View<T>& input, int size) {
    if constexpr (kScaled) {
      const int side = threadIdx.x / Span, own = threadIdx.x % Span, k = lesser((side ? tile.j : tile.i) + own, size - 1);
      const uint32_t exponent = __float_as_uint(input(k, k)) >> 23 & 255;
      shared().units[side][own] = __uint_as_float(((exponent + 129) / 2 - 14) << 23);
    }
  }

  // 1 over the unit of one of the tile's rows.
  __device__ __forceinline__ static float scale(int row) {
    return kScaled ? __uint_as_float((254u << 23) - __float_as_uint(shared().units[0][row])) : 1.0f;
  }

  __device__ __forceinline__ static T unscaled(T sum, int row, int column) {
    return kScaled ? sum * shared().units[0][row] * shared().units[1][column] : sum;
  }

  // Writes a solved tile as operands. Rows past the matrix are garbage, which feeds only sums past it.
  // A matrix's leading columns stay plain numbers, in the first of the chunks that they would have had.
  __device__ __forceinline__ static void pack(const Tile<T>& tile, Operand* to, bool leading) {
    if (leading) {
#pragma unroll
      for (int chunk = 0; chunk < kLeadingChunks; ++chunk) pack_chunk(tile, chunk * kInChunkRow<T>, to[chunk], plain_piece<T>);
    }
#pragma unroll 1
    for (int column = leading ? kLeading : 0; column < tile.across * kWarp; column += kDepth)
      pack_chunk(tile, column, to[column / kDepth], Engine::piece);
  }

  // Adds the products of columns [since, until), after a barrier of the caller's. It ends with one of its own.
  __device__ __forceinline__ void add(Sums& sums, const Operand* rows, const Operand* columns, int since, int until) {
    stream<Engine::kReadsAsync>(access_, shared().stages, rows + since / kDepth, columns + since / kDepth, (until - since) / kDepth,
                                [&](const Stage<Span>& stage) { engine_.multiply(sums, stage); });
  }

  // Subtracts the products of the matrix's leading columns, between barriers as `add` is.
  __device__ __forceinline__ void subtract_leading(const Tile<T>& tile, const Operand* rows, const Operand* columns) {
    stream<false>(access_, shared().stages, rows, columns, kLeadingChunks, [&](const Stage<Span>& stage) { subtract_leading(tile, stage); });
  }

  __device__ __forceinline__ static void subtract_leading(const Tile<T>& tile, const Stage<Span>& stage) {
#pragma unroll 1
    for (int half = warp_index(); half < 2 * tile.down * kEdge; half += kThreads / kWarp) {
      const int a = half / 2 / kEdge, b = half / 2 % kEdge;
      const Band<T, Span> rows{stage.rows, a * kWarp}, columns{stage.columns, b * kWarp};
      subtract_half<1, kInChunkRow<T>>(tile(a, b), rows, columns, half % 2, true);
    }
  }

  __device__ __forceinline__ void subtract(Sums& sums, const Tile<T>& tile) {
    // In a pass of its own, because after each store the units would be loaded again.
    if constexpr (kScaled) engine_.each(sums, [&](int a, int b, int r, int c, float& sum) { sum = unscaled(sum, a * kWarp + r, b * kWarp + c); });
    engine_.each(sums, [&](int a, int b, int r, int c, T sum) { tile(a, b).at[r][c] -= sum; });
  }

 private:
  template <class Format>
  __device__ __forceinline__ static void pack_chunk(const Tile<T>& tile, int column, Operand& to, Format piece) {
    const int r = threadIdx.x / 8, p = threadIdx.x % 8;
#pragma unroll
    for (int first = 0; first < Span; first += kThreads / 8) {
      const T* from = &tile(first / kWarp, column / kWarp).at[first % kWarp + r][column % kWarp];
      to(first + r, p) = piece(from, p, scale(first + r));
    }
  }

  Engine engine_;
  AccessOf<Span> access_;
};

}  // namespace cholesky
