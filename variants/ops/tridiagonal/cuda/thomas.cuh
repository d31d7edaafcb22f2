// `thomas`: the Thomas algorithm with one thread for each item. A block is one warp, so it needs no block barrier.
//
// The warp moves Window rows of its 32 items at a time through shared memory, so that its loads and stores
// coalesce. The last Tile eliminated rows stay there for the back substitution. Earlier ones go to the workspace.
// A thread whose system turns out to need pivoting then solves it again, in the same memory.
#pragma once
#include "tridiagonal/pivoting.h"
#include "tuner/cuda/launch.cuh"

namespace tridiagonal {

namespace cuda = tuner::cuda;
constexpr int kWarp = 32;

template <int Tile, int Window, int Fuse, class Scalar>
struct Sweep {
  static_assert(Tile % Window == 0 && kWarp % Window == 0, "the window must divide both the tile and the warp");
  static constexpr int kInputs = Systems<Fuse, Scalar>::kInputs;

  // Indexed [item][row], with an odd pitch to avoid bank conflicts, both along the items and along the rows.
  struct Shared {
    int64_t starts[kInputs][kWarp], solutions[Fuse][kWarp];
    Scalar window[kUpper][kWarp][Window + 1];  // lower and diagonal
    Scalar tile[1 + Fuse][kWarp][Tile + 1];    // upper and the right-hand sides, which end as x
  };

  Systems<Fuse, Scalar> systems;
  Scalar* workspace;  // [row][1 + Fuse][item]

  __device__ __forceinline__ void run() const {
    Shared& shared = cuda::shared_memory<Shared>();
    const int lane = threadIdx.x, items = lesser(systems.items - blockIdx.x * kWarp, kWarp);
    // Lanes past the last item repeat it, and write nothing.
    const uint32_t index = blockIdx.x * kWarp + lesser(lane, items - 1);
    const Item item = systems.item(index);
#pragma unroll
    for (int k = 0; k < kInputs; ++k) shared.starts[k][lane] = systems.start(k, item);
#pragma unroll
    for (int f = 0; f < Fuse; ++f) shared.solutions[f][lane] = systems.solution(f, item);
    __syncwarp();  // every lane may use every start
    if (systems.is_diagonal()) return divide(shared, items);

    const int64_t last_tile = (systems.n - 1) / Tile * Tile;
    const auto stored = [&](int64_t row, int k) -> Scalar& {
      return workspace[(row * (1 + Fuse) + k) * systems.items + index];
    };
    Scalar carried[1 + Fuse] = {};
    bool stable = true;
#pragma unroll 1
    for (int64_t first = 0; first < systems.n; first += Window) {
      const int rows = lesser(systems.n - first, Window), column = first % Tile;
      read(shared, first, rows, column);
#pragma unroll 2
      for (int r = 0; r < rows; ++r) {
        const Scalar lower = first + r ? shared.window[kLower][lane][r] : 0;
        const Scalar diagonal = shared.window[kDiagonal][lane][r], pivot = diagonal - lower * carried[0];
        stable &= is_stable_step<Scalar>(lower, diagonal, carried[0]);
#pragma unroll
        for (int k = 0; k <= Fuse; ++k) {
          Scalar& value = shared.tile[k][lane][column + r];
          value = carried[k] = (k ? value - lower * carried[k] : value) / pivot;
          if (first < last_tile && lane < items) stored(first + r, k) = carried[k];
        }
      }
    }
#pragma unroll 1
    for (int64_t first = last_tile; first >= 0; first -= Tile) {
      const int rows = lesser(systems.n - first, Tile);
      if (first < last_tile && lane < items) {
#pragma unroll 8
        for (int r = 0; r < Tile; ++r)
#pragma unroll
          for (int k = 0; k <= Fuse; ++k) shared.tile[k][lane][r] = stored(first + r, k);
      }
      // The last row is x already.
#pragma unroll 4
      for (int r = rows - 1 - (first == last_tile); r >= 0; --r)
#pragma unroll
        for (int k = 1; k <= Fuse; ++k) carried[k] = shared.tile[k][lane][r] -= shared.tile[0][lane][r] * carried[k];
      write(shared, first, rows, items);
    }
#pragma unroll
    for (int k = 1; k <= Fuse; ++k) stable &= is_finite<Scalar>(carried[k]);  // any overflow reaches x[0]
    if (stable || lane >= items) return;
    // One right-hand side at a time. With all at once, ptxas gives the whole kernel up to twice the registers.
#pragma unroll 1
    for (int f = 0; f < Fuse; ++f)
      solve_with_pivoting<1>(
          systems.n,
          [&](int k, int64_t i) {
            return systems.input(k).data[shared.starts[k < kRhs ? k : kRhs + f][lane] + i * systems.input(k).step];
          },
          [&](int k, int64_t i, Scalar value) {
            if (i < last_tile) stored(i, k) = value;
            shared.tile[k][lane][i % Tile] = value;
          },
          [&](int k, int64_t i) {
            const Scalar on_chip = shared.tile[k][lane][i % Tile];
            return i < last_tile ? Scalar{stored(i, k)} : on_chip;
          },
          [&](int, int64_t i, Scalar x) { systems.x[shared.solutions[f][lane] + i] = x; });
  }

 private:
  // Adjacent lanes go along the rows, or across the items where n is not the fast axis. All loads are
  // issued before the first is used.
  __device__ __forceinline__ void read(Shared& shared, int64_t first, int rows, int column) const {
    const int lane = threadIdx.x;
    Scalar held[kInputs][Window];
    const auto each = [&](auto visit) {
#pragma unroll
      for (int k = 0; k < kInputs; ++k) {
        const bool along = systems.input(k).step == 1;
#pragma unroll
        for (int e = 0; e < Window; ++e)
          visit(held[k][e], k, along ? lane / Window * Window + e : lane, along ? lane % Window : e);
      }
    };
    each([&](Scalar& value, int k, int item, int r) {
      value = systems.input(k).data[shared.starts[k][item] + (first + lesser(r, rows - 1)) * systems.input(k).step];
    });
    __syncwarp();  // every lane is done with the window before
    each([&](Scalar value, int k, int item, int r) {
      (k < kUpper ? shared.window[k][item][r] : shared.tile[k - kUpper][item][column + r]) = value;
    });
    __syncwarp();  // the window is whole
  }

  __device__ __forceinline__ void write(const Shared& shared, int64_t first, int rows, int items) const {
    __syncwarp();  // the tile is solved
#pragma unroll 4
    for (int item = 0; item < items; ++item)
#pragma unroll
      for (int f = 0; f < Fuse; ++f)
#pragma unroll
        for (int r = 0; r < Tile; r += kWarp)
          if (const int row = r + threadIdx.x; row < rows)
            systems.x[shared.solutions[f][item] + first + row] = shared.tile[1 + f][item][row];
    __syncwarp();  // and may be replaced
  }

  __device__ __forceinline__ void divide(const Shared& shared, int items) const {
    const auto at = [&](int k, int item, int64_t row) {
      return systems.input(k).data[shared.starts[k][item] + row * systems.input(k).step];
    };
    for (int64_t row = threadIdx.x; row < systems.n; row += kWarp)
#pragma unroll 4
      for (int item = 0; item < items; ++item)
#pragma unroll
        for (int f = 0; f < Fuse; ++f)
          systems.x[shared.solutions[f][item] + row] = at(kRhs + f, item, row) / at(kDiagonal, item, row);
  }
};

// For sm_120, ptxas would by itself stop at 128 registers, and spill. Zero names no number of blocks.
#if __CUDA_ARCH__ >= 1200
constexpr int kLeastBlocks = 1;
#else
constexpr int kLeastBlocks = 0;
#endif

template <int Tile, int Window, int Fuse, class Scalar>
__global__ void __launch_bounds__(kWarp, kLeastBlocks) thomas_kernel(const Sweep<Tile, Window, Fuse, Scalar> sweep) {
  sweep.run();
}

template <int Tile, int Window, int Fuse, class Scalar>
struct Thomas : cuda::Family {
  using Work = Sweep<Tile, Window, Fuse, Scalar>;

  static bool supports(const int64_t* dims) { return Systems<Fuse, Scalar>::fit(dims); }

  static int64_t workspace(const int64_t* dims, int) {
    return (dims[1] - 1) / Tile * Tile * (1 + Fuse) * Systems<Fuse, Scalar>::count(dims) * sizeof(Scalar);
  }

  static int run(const tuner::Call& call) {
    cuda::Launcher launcher(thomas_kernel<Tile, Window, Fuse, Scalar>, kWarp, sizeof(typename Work::Shared),
                            call.stream);
    return launcher(ceil_div(Systems<Fuse, Scalar>::count(call.dims), kWarp),
                    Work{Systems<Fuse, Scalar>(call), static_cast<Scalar*>(call.workspace)});
  }
};

}  // namespace tridiagonal
