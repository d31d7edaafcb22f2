// The operands of a product of tiles. A kernel writes them to its workspace once, already split, scaled and swizzled as
// its engine reads them, so that a loader only ever copies runs of bytes.
#pragma once
#include "tuner/cuda/descriptors.cuh"
#include "tuner/cuda/floats.cuh"

namespace tuner::cuda::gemm {

using Piece = Floats<4>;  // 16 bytes, whatever they hold

// Span rows of 128 bytes: as many columns of a tile as the engine packs into that.
template <int Span>
struct Chunk {
  Piece pieces[Span * 8];

  __device__ __forceinline__ Piece& operator()(int row, int p) { return pieces[cuda::swizzled(row, p)]; }
  __device__ __forceinline__ const Piece& operator()(int row, int p) const { return pieces[cuda::swizzled(row, p)]; }
};

// How many plain numbers a piece holds, and a row of a chunk.
template <class T>
constexpr int kInPiece = sizeof(Piece) / sizeof(T);
template <class T>
constexpr int kInChunkRow = 8 * kInPiece<T>;

template <class T>
__device__ __forceinline__ Scalars<T, kInPiece<T>> numbers_in(const Piece& piece) {
  return cuda::load<kInPiece<T>>(reinterpret_cast<const T*>(&piece));
}

// The sums gain rows · columnsᵀ.
template <int Span>
struct Stage {
  Chunk<Span> rows, columns;
};

}  // namespace tuner::cuda::gemm
