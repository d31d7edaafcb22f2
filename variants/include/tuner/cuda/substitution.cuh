// Forward substitution against a lower-triangular square. A lane holds one right-hand side in registers, as a row,
// and reads the rows of the square as broadcasts from shared memory.
#pragma once
#include "tuner/cuda/pivot.cuh"
#include "tuner/cuda/square.cuh"

namespace tuner::cuda {

// Applies a row's solved columns [since, until) to its Rank columns from `first` on. Columns take their
// updates as late as the chain allows: taken early, ptxas puts them off and spills what it has loaded.
template <int Rank, class T, int Edge>
__device__ __forceinline__ void eliminate(Scalars<T, Edge>& row, const Square<T, Edge>& diagonal, int first, int since,
                                          int until) {
#pragma unroll
  for (int k = 0; k < Edge; k += Rank) {
    if (k < since || k >= until || first >= Edge) continue;
#pragma unroll
    for (int c = 0; c < Rank; ++c) {
      const Scalars<T, Rank> other = load<Rank>(&diagonal.at[first + c][k]);
#pragma unroll
      for (int e = 0; e < Rank; ++e) row.at[first + c] = multiply_add(-row.at[k + e], other.at[e], row.at[first + c]);
    }
  }
}

// row = row · diagonal⁻ᵀ, by substitution: an explicit inverse would lose accuracy. It uses the elements below the
// square's diagonal, and the inverses in its padding. It calls visit(solved) on each four columns as they are solved.
// With Lifted, those are the inverses of the lifted elements. All Edge lanes of a square must call it.
template <bool Lifted = false, class T, int Edge, class Visit>
__device__ __forceinline__ void solve_row(Scalars<T, Edge>& row, const Square<T, Edge>& diagonal, Visit visit) {
#pragma unroll
  for (int first = 0; first < Edge; first += 4) {
    Pivot<T, 4> pivot;
    Scalars<T, 4> solved;
    // Without these, ptxas would load the whole triangle ahead, and spill.
    if (Edge == kWarp && (sizeof(T) == 4 ? first >= 16 && first % 8 == 0 : first >= 8)) __syncwarp();
    eliminate<4>(row, diagonal, first, 0, first);
    pivot.inverse = diagonal.inverses(first);
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      solved.at[c] = row.at[first + c];
      if (c > 0) pivot.below[c] = load<4>(&diagonal.at[first + c][first]);
    }
    Lifted ? pivot.substitute_lifted(solved, diagonal.lifts(first)) : pivot.substitute(solved);
    visit(solved);
#pragma unroll
    for (int c = 0; c < 4; ++c) row.at[first + c] = solved.at[c];
  }
}

}  // namespace tuner::cuda
