// C = A · Bᵀ for one 64 × 64 tile, from the shared gemm headers alone. SPLIT, ENGINE and ACCESS are the test's.
#include "tuner/cuda/gemm/loader.cuh"

namespace gemm = tuner::cuda::gemm;
constexpr int kSpan = 64;
using Engine = gemm::engine::ENGINE<float, kSpan, SPLIT>;
using Access = gemm::access::ACCESS<kSpan>;
using Format = Engine::Format;
using Chunk = gemm::Chunk<kSpan>;

struct Shared {
  gemm::Stage<kSpan> stages[2];
  tuner::cuda::Arrival arrivals[gemm::access::kMostStages];
  Engine::Shared engine;
};

// A thread to each row, and a block to each chunk.
__global__ void pack(const float* matrix, Chunk* chunks, int depth) {
  const float* row = matrix + Format::tile_row(threadIdx.x) * depth + blockIdx.x * Format::kDepth;
  if (blockIdx.x >= depth / Format::kDepth) return;
  for (int p = 0; p < 4; ++p) {
    const gemm::TwoPieces both = Format::pieces(row, p, 1);
    chunks[blockIdx.x](threadIdx.x, p) = both.left, chunks[blockIdx.x](threadIdx.x, p + 4) = both.right;
  }
}

__global__ void multiply(const Chunk* a, const Chunk* b, float* c, int depth) {
  Shared& shared = tuner::cuda::shared_memory<Shared>();
  Engine engine;
  Access access;
  Engine::Sums sums;
  access.open(shared.arrivals);
  engine.open(shared.engine);
  __syncthreads();
  const auto consume = [&](const gemm::Stage<kSpan>& stage) { engine.multiply(sums, stage.rows, stage.columns); };
  gemm::stream<Engine::kReadsAsync, Engine::kHoldsStage>(access, shared.stages, a, b, depth / Format::kDepth, consume);
  engine.drain(sums);
  __syncthreads();
  engine.finish(sums);
  engine.each(sums, [&](int down, int across, int row, int column, const float* adjacent) {
    for (int e = 0; e < Engine::kAdjacent; ++e) c[(down * 32 + row) * kSpan + across * 32 + column + e] = adjacent[e];
  });
  engine.close();
}
