// What both CUDA families do with a matrix in shared memory: copy it in, factor a panel of it, and report on it.
// A team is Edge adjacent lanes of a warp. A matrix has one team, or all the warps of a block.
#pragma once
#include "lu/problem.h"
#include "tuner/cuda/floats.cuh"
#include "tuner/cuda/launch.cuh"
#include "tuner/cuda/warps.cuh"

namespace lu {

namespace cuda = tuner::cuda;
using cuda::kAllLanes, cuda::kWarp;

// A lane works on rows lane + Edge·s, for each s below Slices.
template <class T, int Edge, int Slices, int Teams>
struct Resident {
  using Scalar = T;
  static constexpr int kEdge = Edge, kSlices = Slices, kTeams = Teams;

  // The elements, and then `pivots` and `sources`. An odd pitch keeps both rows and columns free of bank conflicts.
  static constexpr int bytes(int n) { return tuner::round_up(n * (n | 1) * int{sizeof(T)} + 8 * n, 16); }

  __device__ T& at(int i, int j) const { return elements[j * (n | 1) + i]; }
  __device__ int* pivots() const { return reinterpret_cast<int*>(elements + n * (n | 1)); }  // counted from 0
  __device__ int* sources() const { return pivots() + n; }  // which row of A each row of P·A is
  __device__ int thread() const { return team * Edge + lane; }
  __device__ static void meet() { Teams == 1 ? __syncwarp() : __syncthreads(); }

  T* elements;
  int n, team, lane;
  int64_t matrix;
  bool writes;  // Teams past the batch go along with their warp on its last matrix, and write nothing.
};

template <class T>
__device__ __forceinline__ T size_of(T x) {
  return x < 0 ? -x : x;
}

// Gives every lane of a team the same result, provided that `combine` commutes.
template <int Edge, class Value, class Combine>
__device__ __forceinline__ Value reduce(Value value, Combine combine) {
#pragma unroll
  for (int step = Edge / 2; step; step /= 2) value = combine(value, __shfl_xor_sync(kAllLanes, value, step));
  return value;
}

// Adjacent lanes read along the smaller stride, and each has several loads under way.
template <class Resident, class T>
__device__ __forceinline__ void copy_in(const Resident& r, tuner::Matrix<const T> a, bool transposes) {
  constexpr int kLines = 8 / Resident::kSlices;
  const bool by_rows = size_of(a.column_stride) < size_of(a.row_stride);
  const int64_t along = by_rows ? a.column_stride : a.row_stride, across = by_rows ? a.row_stride : a.column_stride;
#pragma unroll 1
  for (int first = r.team * kLines; first < r.n; first += Resident::kTeams * kLines) {
    T held[8];
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const int i = r.lane + e / kLines * Resident::kEdge, j = first + e % kLines;
      held[e] = i < r.n && j < r.n ? a.data[i * along + j * across] : T{0};
    }
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const int i = r.lane + e / kLines * Resident::kEdge, j = first + e % kLines;
      if (i < r.n && j < r.n) (by_rows == transposes ? r.at(i, j) : r.at(j, i)) = held[e];
    }
  }
}

// A team's best row for the next pivot.
template <class T, int Width>
struct alignas(16) Candidate {
  T line[Width], size;
  int position;
};

template <class T>
__device__ __forceinline__ bool beats(T size, int position, T other_size, int other_position) {
  return size > other_size || (size == other_size && position < other_position);
}

// Factors the Width columns from `first` on. Each thread keeps one row of them in registers, and a swap only changes
// its position. Steps use the two sets of slots in turn, so one meeting a step is enough. The caller must meet next.
template <class Resident, class T, int Width, int Voters>
__device__ __forceinline__ void factor_panel(const Resident& r, int first, Candidate<T, Width> (&slots)[2][Voters]) {
  int position = r.thread();
  const bool has_row = first <= position && position < r.n;
  T row[Width];
#pragma unroll
  for (int e = 0; e < Width; ++e) row[e] = has_row && first + e < r.n ? r.at(position, first + e) : T{0};
#pragma unroll
  for (int e = 0; e < Width; ++e) {
    const int c = first + e;
    if (c >= r.n) break;
    if (r.team < Voters) {
      // NaN counts as infinite, because the lanes must agree on an order.
      T size = position < c || position >= r.n ? T{-1} : row[e] == row[e] ? size_of(row[e]) : T{INFINITY};
      int best = position;
#pragma unroll
      for (int step = Resident::kEdge / 2; step; step /= 2) {
        const T other_size = __shfl_xor_sync(kAllLanes, size, step);
        const int other = __shfl_xor_sync(kAllLanes, best, step);
        if (beats(other_size, other, size, best)) size = other_size, best = other;
      }
      if (best == position) {
        Candidate<T, Width>& own = slots[e % 2][r.team];
        own.size = size, own.position = position;
#pragma unroll
        for (int f = e; f < Width; ++f) own.line[f] = row[f];
      }
    }
    r.meet();
    const Candidate<T, Width>* pivot = slots[e % 2];
#pragma unroll
    for (int voter = 1; voter < Voters; ++voter) {
      const Candidate<T, Width>& other = slots[e % 2][voter];
      if (beats(other.size, other.position, pivot->size, pivot->position)) pivot = &other;
    }
    const int swapped = pivot->position;
    if (r.thread() == 0) r.pivots()[c] = swapped;
    position = position == swapped ? c : position == c ? swapped : position;
    if (const T diagonal = pivot->line[e]; c < position && position < r.n && diagonal != 0) {
      row[e] /= diagonal;
#pragma unroll
      for (int f = e + 1; f < Width; ++f) row[f] = cuda::multiply_add(-row[e], pivot->line[f], row[f]);
    }
  }
#pragma unroll
  for (int e = 0; e < Width; ++e) {
    if (has_row && first + e < r.n) r.at(position, first + e) = row[e];
  }
}

// Copies `lu_solve`'s pivots in, and writes its `info`. One team calls it.
template <class Resident, class T>
__device__ __forceinline__ void take_pivots(const Resident& r, const Problem<T>& problem) {
  int are_valid = true;
  for (int i = r.lane; i < r.n; i += Resident::kEdge) {
    const int given = *problem.given_pivots.at(r.matrix, i);
    const bool is_valid = 1 <= given && given <= r.n;
    r.pivots()[i] = is_valid ? given - 1 : i, are_valid &= is_valid;
  }
  are_valid = reduce<Resident::kEdge>(are_valid, [](int a, int b) { return a & b; });
  if (r.lane == 0 && r.writes) problem.info[r.matrix] = are_valid ? 0 : kDoubtful;
}

// Writes `info` and any determinant. One team calls it.
template <class Resident, class T>
__device__ __forceinline__ void report(const Resident& r, const Problem<T>& problem) {
  constexpr int kEdge = Resident::kEdge;
  int first_zero = r.n, sure = true, sign = 1;
  T product = 1, logarithm = 0;
  for (int j = r.lane; j < r.n; j += kEdge) {
    const T pivot = r.at(j, j);
    T largest = 0;
    for (int i = 0; problem.checked && i < j; ++i) largest = fmax(largest, size_of(r.at(i, j)));
    sure &= is_sure<T>(size_of(pivot), largest) && size_of(pivot) < T{INFINITY};
    if (pivot == 0) first_zero = tuner::lesser(first_zero, j);
    sign *= ((pivot > 0) - (pivot < 0)) * (r.pivots()[j] == j ? 1 : -1);
    product *= r.pivots()[j] == j ? pivot : -pivot;
    if (problem.log_det) logarithm += log(size_of(pivot));
  }
  first_zero = reduce<kEdge>(first_zero, [](int a, int b) { return tuner::lesser(a, b); });
  sure = reduce<kEdge>(sure, [](int a, int b) { return a & b; });
  if (problem.det) product = reduce<kEdge>(product, [](T a, T b) { return a * b; });
  if (problem.log_det) {
    sign = reduce<kEdge>(sign, [](int a, int b) { return a * b; });
    logarithm = reduce<kEdge>(logarithm, [](T a, T b) { return a + b; });
  }
  if (r.lane != 0 || !r.writes) return;
  problem.info[r.matrix] = problem.info_of(first_zero < r.n ? first_zero + 1 : 0, sure, true);
  if (problem.det) problem.det[r.matrix] = first_zero < r.n ? T{0} : product;
  if (problem.log_det) problem.sign[r.matrix] = sign, problem.log_det[r.matrix] = logarithm;
}

template <class Resident, class T>
__device__ __forceinline__ void copy_out(const Resident& r, const Problem<T>& problem) {
  T* const factors = problem.factors + r.matrix * r.n * r.n;
  for (int j = r.team; j < r.n; j += Resident::kTeams) {
    for (int i = r.lane; i < r.n; i += Resident::kEdge) factors[j * r.n + i] = r.at(i, j);
  }
  if (r.thread() < r.n) problem.pivots[r.matrix * r.n + r.thread()] = r.pivots()[r.thread()] + 1;
}

}  // namespace lu
