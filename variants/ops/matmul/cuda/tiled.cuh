// `tiled`: one kernel packs the operands, and a second streams them through an engine, a block to each tile.
//
// Tensor cores cannot give every sum the accuracy of float32, nor keep an infinity through a split. So a block computes
// again, by direct.cuh, each 32 × 32 square that has a sum below its floor: see pack.cuh.
#pragma once
#include "direct.cuh"
#include "pack.cuh"
#include "tuner/cuda/gemm/loader.cuh"

namespace matmul {

template <class T, int Span>
struct TiledWork {
  Product<T> product;
  Operands<T, Span> operands;
};

template <class T, int Span, int Chunks, int Stages, class Engine, class Access>
class EngineTile {
  static_assert(std::is_same_v<typename Engine::Scalar, T>, "this engine does not work in this precision");
  static constexpr int kSquare = 32, kEdge = Span / kSquare;
  using Exact = DirectTile<T, kSquare, kSquare, 2 * Span>;

 public:
  using Format = typename Engine::Format;
  using Work = TiledWork<T, Span>;
  static constexpr int kBlock = 2 * Span, kStep = Chunks * Format::kDepth;
  static constexpr int kMostBlocks = Span > 64 ? 1 : sizeof(T) == 4 ? 3 : 2;  // that leave a thread its registers

  // spaces.py counts these bytes.
  struct Shared {
    union {
      gemm::Stage<Span> stages[Stages][Chunks];
      Panel<T, Span, Span> sums;
      std::conditional_t<kIsScaled<Format>, typename Exact::Shared, char> again;
    };
    Scale scales[2][Span];  // of the tile's rows, and of its columns
    alignas(128) cuda::Arrival arrivals[Chunks][gemm::access::kMostStages];
    typename Engine::Shared engine;
  };

  __device__ __forceinline__ static void multiply(const Work& work) {
    const Part part = work.operands.cut.template part<Span, Span>(blockIdx.x);
    if constexpr (kIsScaled<Format>) read_scales(work.operands, part);
    sum_products(work.operands, part);
    if constexpr (kIsScaled<Format>) {
      uint32_t doubts = 0;  // a bit for each square
      write_part<Span, Span, kBlock>(work.product, part, [&](int r, int c) {
        const Scale of_row = shared().scales[0][r], of_column = shared().scales[1][c];
        const float sum = shared().sums.at[r][c], root = of_row.root * of_column.root;
        if (!(fabsf(sum) >= of_row.floor + of_column.floor)) doubts |= 1u << (r / kSquare * kEdge + c / kSquare);
        return sum * root * root;
      });
      if (__syncthreads_or(doubts)) multiply_again(work.product, part, doubts);
    } else {
      write_part<Span, Span, kBlock>(work.product, part, [&](int r, int c) { return shared().sums.at[r][c]; });
    }
  }

 private:
  __device__ __forceinline__ static Shared& shared() { return cuda::shared_memory<Shared>(); }

  __device__ __forceinline__ static void read_scales(const Operands<T, Span>& operands, const Part& part) {
    const int side = threadIdx.x / Span, own = threadIdx.x % Span;
    const int64_t tile = side ? operands.b.tile(part.matrix, part.j) : operands.a.tile(part.matrix, part.i);
    const Scale* const scales = side ? operands.b.scales : operands.a.scales;
    shared().scales[side][own] = scales[(tile * operands.cut.slices + part.slice) * Span + own];
  }

  // Leaves the sums in shared memory, from where whole rows can be written.
  __device__ __forceinline__ static void sum_products(const Operands<T, Span>& operands, const Part& part) {
    const auto run = [&](const Packed<T, Span>& operand, int row) {
      return operand.chunks + operand.tile(part.matrix, row) * operands.chunks + part.first / Format::kDepth;
    };
    const int steps = ceil_div(part.depth, kStep);
    gemm::Deepened<Access, Chunks> access(shared().arrivals, steps);
    Engine engine;
    typename Engine::Sums sums;
    engine.open(shared().engine);
    __syncthreads();  // the arrivals are ready
    const auto consume = [&](const gemm::Stage<Span>(&stage)[Chunks]) {
#pragma unroll 1
      for (int c = 0; c < Chunks; ++c) engine.multiply(sums, stage[c].rows, stage[c].columns);
    };
    gemm::stream<Engine::kReadsAsync, Engine::kHoldsStage>(access, shared().stages, run(operands.a, part.i),
                                                           run(operands.b, part.j), steps, consume);
    engine.drain(sums);
    __syncthreads();  // every warp has used the stages
    engine.finish(sums);
    engine.each(sums, [&](int down, int across, int r, int c, const T* adjacent) {
      Scalars<T, Engine::kAdjacent> together;
#pragma unroll
      for (int e = 0; e < Engine::kAdjacent; ++e) together.at[e] = adjacent[e];
      cuda::store(&shared().sums.at[down * kSquare + r][across * kSquare + c], together);
    });
    engine.close();
    __syncthreads();  // the sums are whole
  }

  __device__ __forceinline__ static void multiply_again(const Product<T>& product, const Part& tile, uint32_t doubts) {
#pragma unroll 1
    for (int square = 0; square < kEdge * kEdge; ++square) {
      if (!__syncthreads_or(doubts >> square & 1)) continue;  // which also frees the shared memory
      Part part = tile;
      part.i += square / kEdge * kSquare, part.j += square % kEdge * kSquare;
      Exact::multiply(product, part, shared().again);
    }
  }
};

template <class Tile>
__global__ void __launch_bounds__(Tile::kBlock, Tile::kMostBlocks) tiled_kernel(typename Tile::Work work) {
  Tile::multiply(work);
}

// The workspace has the chunks of A and of B, then the scales of both, and then the slices' sums.
template <class T, int Span, int Chunks, int Stages, bool Split, template <class, int, bool> class EngineOf,
          template <int> class AccessOf, int SplitTo>
struct tiled : cuda::Family {
  static bool supports(const int64_t* dims) {
    if (!has_int_sizes(dims)) return false;
    const Cut cut = cut_of(dims);
    return cut.fits_grid(dims[0]) && packed_tiles(dims, cut) <= cuda::kMostBlocks / (Span / kBand) / cut.slices &&
           packed_tiles(dims, cut) * chunks(cut) < int64_t{1} << 40;  // more than any GPU holds, and far from overflow
  }

  static int64_t workspace(const int64_t* dims, int) {
    const Cut cut = cut_of(dims);
    const int64_t each_tile = chunks(cut) * sizeof(gemm::Chunk<Span>) + cut.slices * Span * sizeof(Scale);
    return kLine + packed_tiles(dims, cut) * each_tile + slices_bytes<T>(dims, cut);
  }

  static int run(const tuner::Call& call) {
    const Product<T> whole(call);
    const Cut cut = cut_of(call.dims);
    const int64_t of_a = whole.a.stride ? whole.batch : 1, of_b = whole.b.stride ? whole.batch : 1;  // matrices
    const int64_t tiles_of_a = of_a * cut.down, tiles = tiles_of_a + of_b * cut.across;
    auto* const packed =
        reinterpret_cast<gemm::Chunk<Span>*>(round_up(reinterpret_cast<uintptr_t>(call.workspace), kLine));
    auto* const scales = reinterpret_cast<Scale*>(packed + tiles * chunks(cut));
    const Packed<T, Span> a{whole.a.first, whole.a.stride, int(whole.m), cut.down, packed, scales};
    const Packed<T, Span> b{whole.b.first.transposed(),
                            whole.b.stride,
                            int(whole.n),
                            cut.across,
                            packed + tiles_of_a * chunks(cut),
                            scales + tiles_of_a * cut.slices * Span};
    const Operands<T, Span> operands{a, b, cut, chunks(cut), unsigned(of_a * a.bands() * cut.slices)};

    cuda::Launcher pack(pack_kernel<T, Span, Format, Tile::kStep>, kThreads, sizeof(Band<T>), call.stream);
    if (const cudaError_t status = pack(operands.blocks_of_a + of_b * b.bands() * cut.slices, operands)) return status;
    cuda::Launcher multiply(tiled_kernel<Tile>, Tile::kBlock, sizeof(typename Tile::Shared), call.stream);
    return multiply_in_slices<T>(call, cut, scales + tiles * cut.slices * Span, [&](const Product<T>& product) {
      return multiply(cut.blocks(product.batch), {product, operands});
    });
  }

 private:
  using Tile = EngineTile<T, Span, Chunks, Stages, gemm::engine::Lifted<EngineOf<T, Span, Split>>, AccessOf<Span>>;
  using Format = typename Tile::Format;
  static constexpr int kLine = 128;  // of the cache; each row of a chunk is one

  static Cut cut_of(const int64_t* dims) { return {dims, Span, Span, kBandDepth / 2, SplitTo}; }
  static int64_t packed_tiles(const int64_t* dims, const Cut& cut) { return dims[0] * (cut.down + cut.across); }
  static int chunks(const Cut& cut) { return ceil_div(cut.k, Tile::kStep) * Chunks; }  // of a tile
};

}  // namespace matmul
