// `pcr`: cyclic reduction in parallel, with a thread to two rows.
//
// A step eliminates the even rows, which leaves a system of half the size. The first steps take a launch each and go
// through the workspace. Once a system fits in a block, the rest use shared memory. The eliminated rows are then found
// by substitution. To reduce every row to the end would save that, but its residuals grow with the condition number.
//
// All this is stable only for a dominant matrix. The last row learns whether the matrix is one, and if it is not, one
// thread for each right-hand side solves the system with pivoting.
#pragma once
#include "tridiagonal/pivoting.h"
#include "tuner/cuda/launch.cuh"

namespace tridiagonal {

namespace cuda = tuner::cuda;

// The equation lower · x[i − d] + x[i] + upper · x[i + d] = rhs. A row beyond the ends of a system is all zeros.
template <int Fuse, class Scalar>
struct Row {
  // `doubt` sums +∞ for each row of the matrix that is not dominant, and −∞ for each such column, so NaN means both.
  enum { kBefore, kAfter, kDoubt, kSides, kNumbers = kSides + Fuse };
  static constexpr Scalar kInfinity = std::numeric_limits<Scalar>::infinity();
  Scalar at[kNumbers];

  // In memory, number k of a row lies next to number k of the following row.
  static __device__ __forceinline__ Row load(const Scalar* from, int pitch) {
    Row row;
#pragma unroll
    for (int k = 0; k < kNumbers; ++k) row.at[k] = from[k * pitch];
    return row;
  }

  __device__ __forceinline__ void store(Scalar* to, int pitch) const {
#pragma unroll
    for (int k = 0; k < kNumbers; ++k) to[k * pitch] = at[k];
  }

  __device__ __forceinline__ Row reduced(const Row& before, const Row& after) const {
    const Scalar lower = at[kBefore], upper = at[kAfter],
                 pivot = 1 - lower * before.at[kAfter] - upper * after.at[kBefore];
    const Scalar scale = 1 / (pivot > 0 ? pivot : 0);  // rounding can cost a weakly dominant matrix its positive pivots
    Row row{{-lower * before.at[kBefore] * scale, -upper * after.at[kAfter] * scale,
             at[kDoubt] + before.at[kDoubt] + after.at[kDoubt]}};
    row.at[kDoubt] += 0 * pivot;  // NaN if anything has overflowed
#pragma unroll
    for (int k = kSides; k < kNumbers; ++k) row.at[k] = (at[k] - lower * before.at[k] - upper * after.at[k]) * scale;
    return row;
  }

  // Of the last row that is left: whether the reduction can be trusted.
  __device__ __forceinline__ bool is_sound() const {
    bool sound = at[kDoubt] == at[kDoubt];
#pragma unroll
    for (int k = kSides; k < kNumbers; ++k) sound &= is_finite<Scalar>(at[k]);
    return sound;
  }
};

// Level 0 is the inputs, and level k has the n >> k rows that are left after k steps.
template <int Fuse, class Scalar>
struct Levels {
  using Equation = Row<Fuse, Scalar>;
  static constexpr int kPitch = 32;

  Systems<Fuse, Scalar> systems;
  Scalar* workspace;  // [row / kPitch][number][row % kPitch]; each item has n rows, for its levels from 1 on
  int level;          // the highest that exists
  int left;           // steps that a block takes: that level has at most 2^left rows

  __device__ __forceinline__ Scalar input(int k, Item item, int64_t i) const {
    return systems.input(k).data[systems.start(k, item) + i * systems.input(k).step];
  }

  __device__ __forceinline__ Equation input_row(Item item, int64_t i) const {
    const bool has_before = i > 0, has_after = i + 1 < systems.n;
    const Scalar diagonal = input(kDiagonal, item, i);
    const Scalar lower = has_before ? input(kLower, item, i) : 0, above = has_before ? input(kUpper, item, i - 1) : 0;
    const Scalar upper = has_after ? input(kUpper, item, i) : 0, below = has_after ? input(kLower, item, i + 1) : 0;
    // A diagonal that was computed as the sum of the others may fall short by a few roundings.
    const Scalar most = magnitude(diagonal) * (1 + 4 * std::numeric_limits<Scalar>::epsilon());
    const Scalar doubt = (magnitude(lower) + magnitude(upper) <= most ? 0 : Equation::kInfinity) -
                         (magnitude(above) + magnitude(below) <= most ? 0 : Equation::kInfinity);
    Equation row{{lower / diagonal, upper / diagonal, doubt}};
#pragma unroll
    for (int f = 0; f < Fuse; ++f) row.at[Equation::kSides + f] = input(kRhs + f, item, i) / diagonal;
    return row;
  }

  __device__ __forceinline__ Scalar* place(uint32_t index, int of_level, int64_t i) const {
    const uint64_t row = index * systems.n + (systems.n - (systems.n >> (of_level - 1))) + i;
    return workspace + row / kPitch * (kPitch * Equation::kNumbers) + row % kPitch;
  }

  __device__ __forceinline__ Equation row(uint32_t index, Item item, int of_level, int64_t i) const {
    if (i >= systems.n >> of_level) return {};
    return of_level ? Equation::load(place(index, of_level, i), kPitch) : input_row(item, i);
  }

  __device__ __forceinline__ void put(Item item, int f, int64_t i, Scalar x) const {
    systems.x[systems.solution(f, item) + i] = x;
  }

  __device__ __forceinline__ void divide(Item item, int64_t i) const {
#pragma unroll
    for (int f = 0; f < Fuse; ++f) put(item, f, i, input(kRhs + f, item, i) / input(kDiagonal, item, i));
  }

  // Solves for one right-hand side, which is kept in its solution's place. `room(i)` holds one more number for each
  // row.
  template <class Index, class Room>
  __device__ __forceinline__ void pivot(Item item, int f, Index n, Room room) const {
    if (item.chunk * Fuse + f >= systems.rhs) return;  // it repeats another
    Scalar* const x = systems.x + systems.solution(f, item);
    const Scalar* const rhs = systems.input(kRhs).data + systems.start(kRhs + f, item);
    solve_with_pivoting<1>(
        n, [&](int k, Index i) { return k < kRhs ? input(k, item, i) : rhs[i * systems.input(kRhs).step]; },
        [&](int k, Index i, Scalar value) { (k ? x[i] : *room(i)) = value; },
        [&](int k, Index i) { return k ? x[i] : *room(i); }, [&](int, Index i, Scalar value) { x[i] = value; });
  }
};

constexpr int kLevelThreads = 128;  // in a block of the two kernels whose threads work alone

// Makes the next level, with a thread for each of its rows.
template <int Fuse, class Scalar>
__global__ void __launch_bounds__(kLevelThreads) halve_kernel(const Levels<Fuse, Scalar> levels) {
  const int64_t rows = levels.systems.n >> (levels.level + 1);
  const uint32_t blocks = ceil_div(rows, kLevelThreads), index = blockIdx.x / blocks;
  const int64_t i = int64_t{blockIdx.x % blocks} * kLevelThreads + threadIdx.x;
  if (i >= rows || levels.systems.is_diagonal()) return;
  const Item item = levels.systems.item(index);
  const auto row = [&](int64_t at) { return levels.row(index, item, levels.level, at); };
  row(2 * i + 1).reduced(row(2 * i), row(2 * i + 2)).store(levels.place(index, levels.level + 1, i), levels.kPitch);
}

template <int Threads, int Fuse, class Scalar>
using SharedRows = Scalar[Row<Fuse, Scalar>::kNumbers][2 * Threads];

// From sm_100 on, ptxas would set itself a limit on registers, and spill. Zero names no number of blocks.
#if __CUDA_ARCH__ >= 1000
constexpr int kLeastBlocks = 1;
#else
constexpr int kLeastBlocks = 0;
#endif

// Solves the highest level. A block takes as many systems as fit, side by side in slots of 2^left rows.
template <int Threads, int Fuse, class Scalar>
__global__ void __launch_bounds__(Threads, kLeastBlocks) solve_kernel(const Levels<Fuse, Scalar> levels) {
  using Equation = Row<Fuse, Scalar>;
  constexpr int kRows = 2 * Threads;
  const Systems<Fuse, Scalar>& systems = levels.systems;
  const int last = (1 << levels.left) - 1, thread = threadIdx.x;
  // The rows are shuffled so that no stride that is a power of two meets a bank twice.
  const auto shared = [](int r) {
    return cuda::shared_memory<SharedRows<Threads, Fuse, Scalar>>()[0] + (r ^ ((r >> 5 ^ r >> 10) & 31));
  };
  const auto load = [&](int r) { return Equation::load(shared(r), kRows); };
  // A thread reads and writes two rows of one system, half a slot apart.
  const uint32_t index = (int64_t{blockIdx.x} * Threads + thread) >> (levels.left - 1);
  const Item item = systems.item(index);
  const int slot = 2 * thread & ~last, own = thread & last / 2, half = last / 2 + 1;
  const int rows = index < systems.items ? systems.n >> levels.level : 0;
  if (systems.is_diagonal()) {
    for (int i = own; i < rows && !levels.level; i += half) levels.divide(item, i);
    return;
  }
#pragma unroll
  for (int e = 0; e < 2; ++e)
    (rows ? levels.row(index, item, levels.level, own + e * half) : Equation{})
        .store(shared(slot + own + e * half), kRows);

  for (int distance = 1; distance <= last; distance *= 2) {
    __syncthreads();  // the rows of this step are there
    if (const int r = 2 * distance * (thread + 1) - 1; r < kRows)
      load(r).reduced(load(r - distance), (r & last) < last ? load(r + distance) : Equation{}).store(shared(r), kRows);
  }
  for (int distance = half; distance; distance /= 2) {
    __syncthreads();  // both neighbours are solved
    if (const int r = distance * (2 * thread + 1) - 1; r < kRows) {
      const Scalar lower = shared(r)[Equation::kBefore * kRows], upper = shared(r)[Equation::kAfter * kRows];
#pragma unroll
      for (int k = Equation::kSides * kRows; k < Equation::kNumbers * kRows; k += kRows)
        shared(r)[k] = shared(r)[k] - lower * ((r & last) >= distance ? shared(r - distance)[k] : 0) -
                       upper * shared(r + distance)[k];
    }
  }
  const bool sound = load(slot + last).is_sound();
  __syncthreads();  // every row is solved, and pivoting may take the place of a system that is not sound

  for (int i = own; i < rows && (sound || levels.level); i += half) {
#pragma unroll
    for (int f = 0; f < Fuse; ++f) {
      const Scalar x = shared(slot + i)[(Equation::kSides + f) * kRows];
      if (levels.level) {
        levels.place(index, levels.level, i)[(Equation::kSides + f) * levels.kPitch] = x;
      } else {
        levels.put(item, f, i, x);
      }
    }
  }
  if (rows && levels.level && own == 0) levels.place(index, levels.level, 0)[Equation::kDoubt * levels.kPitch] = sound;
  if (rows && !levels.level && !sound && own < Fuse)
    levels.pivot(item, own, rows, [&](int i) { return shared(slot + i) + own * kRows; });
}

// Finds x from the solved highest level, with a thread for each even row and the odd one after it. The thread halves
// the gap between two known unknowns, level by level. Threads that pass through the same row get the same bits for it.
template <int Fuse, class Scalar>
__global__ void __launch_bounds__(kLevelThreads, 1) substitute_kernel(const Levels<Fuse, Scalar> levels) {
  using Equation = Row<Fuse, Scalar>;
  const int64_t n = levels.systems.n;
  const uint32_t blocks = ceil_div(n, 2 * kLevelThreads), index = blockIdx.x / blocks;
  const int64_t i = 2 * (int64_t{blockIdx.x % blocks} * kLevelThreads + threadIdx.x);
  if (i >= n) return;
  const Item item = levels.systems.item(index);
  if (levels.systems.is_diagonal()) {
    for (int64_t each = i; each < lesser(i + 2, n); ++each) levels.divide(item, each);
    return;
  }
  const auto solved = [&](int k, int64_t row) { return levels.place(index, levels.level, row)[k * levels.kPitch]; };
  if (!solved(Equation::kDoubt, 0)) {  // which now says whether the reduction was sound
    if (const int64_t f = i / 2; f < Fuse)
      levels.pivot(item, f, n,
                   [&](int64_t row) { return levels.place(index, 1, row) + (Equation::kSides + f) * levels.kPitch; });
    return;
  }
  Scalar before[Fuse], after[Fuse];
  const int64_t gap = i >> levels.level;
#pragma unroll
  for (int f = 0; f < Fuse; ++f) {
    before[f] = gap ? solved(Equation::kSides + f, gap - 1) : 0;
    after[f] = gap < n >> levels.level ? solved(Equation::kSides + f, gap) : 0;
  }
#pragma unroll 1
  for (int level = levels.level - 1; level >= 0; --level) {
    const Equation row = levels.row(index, item, level, i >> level & ~int64_t{1});
#pragma unroll
    for (int f = 0; f < Fuse; ++f) {
      const Scalar x =
          row.at[Equation::kSides + f] - row.at[Equation::kBefore] * before[f] - row.at[Equation::kAfter] * after[f];
      if (level == 0 || i >> level & 1) {
        before[f] = x;
      } else {
        after[f] = x;
      }
    }
  }
#pragma unroll
  for (int f = 0; f < Fuse; ++f) {
    levels.put(item, f, i, before[f]);
    if (i + 1 < n) levels.put(item, f, i + 1, after[f]);
  }
}

template <int Threads, int Fuse, class Scalar>
struct Pcr : cuda::Family {
  using Problem = Systems<Fuse, Scalar>;

  static bool supports(const int64_t* dims) {
    return Problem::fit(dims) && Problem::count(dims) * ceil_div(dims[1], 2 * kLevelThreads) <= cuda::kMostBlocks;
  }

  static int64_t workspace(const int64_t* dims, int) {
    if (dims[1] <= 2 * Threads) return 0;
    return tuner::round_up(Problem::count(dims) * dims[1], Levels<Fuse, Scalar>::kPitch) * sizeof(Row<Fuse, Scalar>);
  }

  static int run(const tuner::Call& call) {
    Levels<Fuse, Scalar> levels{Problem(call), static_cast<Scalar*>(call.workspace), 0, 1};
    const int64_t n = levels.systems.n, items = levels.systems.items;
    cuda::Launcher halve(halve_kernel<Fuse, Scalar>, kLevelThreads, 0, call.stream);
    for (; n >> levels.level > 2 * Threads; ++levels.level)
      if (const cudaError_t status = halve(items * ceil_div(n >> (levels.level + 1), kLevelThreads), levels))
        return status;
    // A slot has a thread for each right-hand side, in case they must pivot.
    while (1 << levels.left < n >> levels.level || 1 << levels.left < 2 * Fuse) ++levels.left;
    cuda::Launcher solve(solve_kernel<Threads, Fuse, Scalar>, Threads, sizeof(SharedRows<Threads, Fuse, Scalar>),
                         call.stream);
    if (const cudaError_t status = solve(ceil_div(items << levels.left, 2 * Threads), levels); status || !levels.level)
      return status;
    cuda::Launcher substitute(substitute_kernel<Fuse, Scalar>, kLevelThreads, 0, call.stream);
    return substitute(items * ceil_div(n, 2 * kLevelThreads), levels);
  }
};

}  // namespace tridiagonal
