// The steps of each op, for a matrix in shared memory. A family brings only its way to factor.
#pragma once
#include "resident.cuh"

namespace lu {

// A few columns of X in a team's registers. Each solved element reaches the other lanes by a shuffle.
template <class Resident, int Columns>
struct Sides {
  using T = typename Resident::Scalar;
  static constexpr int kEdge = Resident::kEdge, kSlices = Resident::kSlices;

  // Solves with the lower triangle, or with the upper one.
  template <bool Lower>
  __device__ __forceinline__ void substitute(const Resident& r, bool is_unit) {
#pragma unroll
    for (int count = 0; count < kSlices; ++count) {
      const int s = Lower ? count : kSlices - 1 - count, own = s * kEdge + r.lane;
      const int rows = tuner::lesser(r.n - s * kEdge, kEdge);
      // The reciprocal of a subnormal number would overflow, so that is lifted first.
      const T diagonal = is_unit || own >= r.n ? T{1} : r.at(own, own);
      const T lift = size_of(diagonal) < kLeastPivot<T> ? T{0x1p60} : T{1}, inverse = 1 / (diagonal * lift);
#pragma unroll 1
      for (int step = 0; step < rows; ++step) {
        const int source = Lower ? step : rows - 1 - step, j = s * kEdge + source;
        T solved[Columns];
#pragma unroll
        for (int c = 0; c < Columns; ++c) solved[c] = __shfl_sync(kAllLanes, x[s][c] * lift * inverse, source, kEdge);
#pragma unroll
        for (int t = Lower ? s : 0; t < (Lower ? kSlices : s + 1); ++t) {
          if (const int i = t * kEdge + r.lane; Lower ? j < i && i < r.n : i < j) {
            const T element = r.at(i, j);
#pragma unroll
            for (int c = 0; c < Columns; ++c) x[t][c] = cuda::multiply_add(-element, solved[c], x[t][c]);
          }
        }
      }
#pragma unroll
      for (int c = 0; c < Columns; ++c) x[s][c] = x[s][c] * lift * inverse;
    }
  }

  // A transposed matrix was copied in as Uᵀ and Lᵀ, and its rows are exchanged after the solves and not before.
  template <Op Kind>
  __device__ __forceinline__ void solve(const Resident& r, const Problem<T>& problem, int64_t first) {
    const bool transposed = Kind == Op::lu_solve && problem.transposed;
#pragma unroll
    for (int c = 0; c < Columns; ++c) {
      const T* const b =
          Kind == Op::inv ? nullptr : problem.b.column(r.matrix, tuner::lesser(first + c, problem.k - 1));
#pragma unroll
      for (int s = 0; s < kSlices; ++s) {
        const int i = s * kEdge + r.lane, source = transposed || i >= r.n ? i : r.sources()[i];
        x[s][c] = i >= r.n ? T{0} : Kind == Op::inv ? T(source == first + c) : b[source * problem.b.row_stride];
      }
    }
    substitute<true>(r, !transposed);
    substitute<false>(r, transposed);
#pragma unroll
    for (int c = 0; c < Columns; ++c) {
      if (!r.writes || first + c >= problem.k) break;
      T* const column = problem.x.column(r.matrix, first + c);
#pragma unroll
      for (int s = 0; s < kSlices; ++s) {
        if (const int i = s * kEdge + r.lane; i < r.n) column[transposed ? r.sources()[i] : i] = x[s][c];
      }
    }
  }

  T x[kSlices][Columns];
};

// Every thread of the matrix calls it. `factor` leaves L, U and the pivots in shared memory, and meets last.
template <Op Kind, class Resident, class T, class Factor>
__device__ __forceinline__ void run_steps(const Resident& r, const Problem<T>& problem, Factor factor) {
  constexpr int kColumns = 4, kLastTeam = Resident::kTeams - 1;  // which has the fewest columns to solve
  copy_in(r, problem.a[r.matrix], Kind == Op::lu_solve && problem.transposed);
  if (Kind == Op::lu_solve && r.team == kLastTeam) take_pivots(r, problem);
  r.meet();
  if constexpr (Kind != Op::lu_solve) {
    factor();
    if (problem.factors && r.writes) copy_out(r, problem);
  }
  if constexpr (Kind != Op::lu_factor) {
    if (int source = r.thread(); source < r.n) {
      for (int j = r.n; j--;) source = source == j ? r.pivots()[j] : source == r.pivots()[j] ? j : source;
      r.sources()[r.thread()] = source;
    }
    r.meet();
    if (Kind != Op::inv && problem.k == 1) {
      if (r.team == 0) Sides<Resident, 1>().template solve<Kind>(r, problem, 0);
    } else {
#pragma unroll 1
      for (int64_t first = r.team * kColumns; first < problem.k; first += Resident::kTeams * kColumns) {
        Sides<Resident, kColumns>().template solve<Kind>(r, problem, first);
      }
    }
  }
  if (Kind != Op::lu_solve && r.team == kLastTeam) report(r, problem);
}

template <Op Kind>
constexpr bool fits(const int64_t* dims, int largest) {
  const bool has_columns = Kind == Op::lu_factor || Kind == Op::inv || dims[2] > 0;
  return 0 < dims[0] && dims[0] <= cuda::kMostBlocks && 0 < dims[1] && dims[1] <= largest && has_columns;
}

}  // namespace lu
