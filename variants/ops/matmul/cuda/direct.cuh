// `direct`: fused multiply-adds on operands that are read where they lie, for small and skinny products.
//
// A thread has 4 × 4 sums. A tile that needs fewer threads than the block has is given to several groups of them, which
// take turns along k. The smaller a tile is, the deeper its step, so a block always has as many loads in flight.
#pragma once
#include "panel.cuh"
#include "tuner/cuda/gemm/engines/fma.cuh"

namespace matmul {

template <class T, int Rows, int Columns, int Threads>
class DirectTile {
  static constexpr int kDown = Rows / 4, kAcross = Columns / 4, kGroups = Threads / (kDown * kAcross);
  static constexpr int kInPiece = gemm::kInPiece<T>;

 public:
  static constexpr int kDepth = 8 * Threads / (Rows > Columns ? Rows : Columns);
  static_assert(kGroups > 0 && kDepth % (kGroups * kInPiece) == 0, "the groups must share a step evenly");

  // So many blocks leave a thread its registers. A square tile holds the most numbers in flight.
  static constexpr int kMostBlocks = sizeof(T) == 4 && Rows != Columns ? 3 : 2;

  // spaces.py counts these bytes.
  struct Shared {
    Panel<T, Rows, kDepth> a;
    Panel<T, Columns, kDepth> b;
    T sums[kGroups][Rows][Columns + kAcross];  // padded, so that a warp's rows fall in different banks
    Part part;                                 // kept here while the sums need the registers
  };

  // The caller's barrier has freed the shared memory.
  __device__ __forceinline__ static void multiply(const Product<T>& product, const Part& part, Shared& shared) {
    PanelReader<T, Rows, kDepth, Threads> a(product.a[part.matrix].from(part.i, part.first), product.m - part.i,
                                            part.depth);
    PanelReader<T, Columns, kDepth, Threads> b(product.b[part.matrix].transposed().from(part.j, part.first),
                                               product.n - part.j, part.depth);
    // A thread's rows are kDown apart, and its columns kAcross.
    const int column = threadIdx.x % kAcross, row = threadIdx.x / kAcross % kDown,
              group = threadIdx.x / (kAcross * kDown);
    if (threadIdx.x == 0) shared.part = part;
    a.fetch(), b.fetch();
#pragma unroll 1
    for (int done = 0; done < part.depth;) {
      const bool is_first = done == 0;
      T run[16] = {};
#pragma unroll 1
      do {
        __syncthreads();  // the last panels are used up
        a.land(shared.a), b.land(shared.b);
        __syncthreads();  // these panels are whole
        a.fetch(), b.fetch();
        add_step(run, shared, row, column, group, lesser(part.depth - done, kDepth));
        done += kDepth;
      } while (done < part.depth && done % kRun != 0);
#pragma unroll
      for (int e = 0; e < 16; ++e) {
        T& sum = shared.sums[group][row + e / 4 * kDown][column + e % 4 * kAcross];
        sum = is_first ? run[e] : sum + run[e];
      }
    }
    __syncthreads();  // every group's sums are there
    write_part<Rows, Columns, Threads>(product, Part(shared.part), [&](int r, int c) {
      T sum = shared.sums[0][r][c];
#pragma unroll
      for (int other = 1; other < kGroups; ++other) sum += shared.sums[other][r][c];
      return sum;
    });
  }

 private:
  // A thread sums 128 products from zero, and then adds them to its sums in shared memory. A long sum therefore rounds
  // seldom at its full size, and takes no second set of registers.
  static constexpr int kRun = 128 * kGroups;
  static_assert(kRun % kDepth == 0, "a run is whole steps");

  __device__ __forceinline__ static void add_step(T (&sums)[16], const Shared& shared, int row, int column, int group,
                                                  int depth) {
#pragma unroll 1
    for (int k = group * kInPiece; k < depth; k += kGroups * kInPiece) {
      Scalars<T, kInPiece> b[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) b[j] = cuda::load<kInPiece>(&shared.b.at[column + j * kAcross][k]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto a = cuda::load<kInPiece>(&shared.a.at[row + i * kDown][k]);
#pragma unroll
        for (int j = 0; j < 4; ++j) gemm::engine::add_dot(sums[4 * i + j], a, b[j]);
      }
    }
  }
};

template <class T>
struct DirectWork {
  Product<T> product;
  Cut cut;
};

template <class T, int Rows, int Columns>
__global__ void __launch_bounds__(kThreads, DirectTile<T, Rows, Columns, kThreads>::kMostBlocks)
                                      direct_kernel(DirectWork<T> work) {
  using Tile = DirectTile<T, Rows, Columns, kThreads>;
  Tile::multiply(work.product, work.cut.template part<Rows, Columns>(blockIdx.x),
                 cuda::shared_memory<typename Tile::Shared>());
}

template <class T, int Rows, int Columns, int SplitTo>
struct direct : cuda::Family {
  static bool supports(const int64_t* dims) { return has_int_sizes(dims) && cut_of(dims).fits_grid(dims[0]); }

  static int64_t workspace(const int64_t* dims, int) { return slices_bytes<T>(dims, cut_of(dims)); }

  static int run(const tuner::Call& call) {
    const Cut cut = cut_of(call.dims);
    cuda::Launcher launcher(direct_kernel<T, Rows, Columns>, kThreads, sizeof(typename Tile::Shared), call.stream);
    return multiply_in_slices<T>(call, cut, call.workspace, [&](const Product<T>& product) {
      return launcher(cut.blocks(product.batch), {product, cut});
    });
  }

 private:
  using Tile = DirectTile<T, Rows, Columns, kThreads>;

  static Cut cut_of(const int64_t* dims) { return {dims, Rows, Columns, Tile::kDepth, SplitTo}; }
};

}  // namespace matmul
