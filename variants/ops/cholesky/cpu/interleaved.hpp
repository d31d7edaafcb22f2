// `interleaved`: one matrix to each SIMD lane, so the arithmetic is that of scalar code, with no shuffle,
// broadcast or padding. It is left-looking, in microtiles of Rows × Columns elements.
#pragma once
#include <math.h>

#include "group.hpp"
#include "lone.hpp"
#include "rounding.hpp"

namespace cholesky {

template <class Scalar, int Lanes, int Rows, int Columns, bool Prefetch>
class Interleaved : public tuner::CpuFamily {
  using Vector = simd::Vector<Lanes, Scalar>;
  using Copy = tuner::Matrix<Vector>;
  using Sweep = tuner::Sweep<2, Prefetch ? tuner::kIntoL2 : tuner::kNoPrefetch>;

 public:
  static bool supports(const int64_t* dims) { return dims[0] >= 1 && dims[1] >= 1 && dims[1] <= 256; }

  static int64_t workspace(const int64_t* dims, int threads) { return job(dims).workspace(threads); }

  // A last group that would be mostly empty goes matrix by matrix. No group follows it, so it may overwrite the copy.
  static int run(const tuner::Call& call) {
    const Batch<Scalar> batch(call);
    job(call.dims).run(call, [&](tuner::Team& team) {
      const auto is_lone = [&](int64_t group) { return batch.size - group * Lanes <= Lanes / 4; };
      const auto one_by_one = [&](int64_t group) {
        for (int64_t matrix = group * Lanes; matrix < batch.size; ++matrix)
          Lone<Scalar, Lanes, Columns>::potrf(batch, matrix, team.own_memory());
      };
      if (is_lone(0)) return team.each_problem(one_by_one);
      Interleaved own(batch, team.own_memory());
      team.each_problem([&](int64_t group) { is_lone(group) ? one_by_one(group) : own.potrf(group * Lanes); });
    });
    return tuner::kOk;
  }

 private:
  static tuner::Job job(const int64_t* dims) {
    const int64_t n = dims[1], group = Group<Scalar, Lanes>::bytes(n), lone = Lone<Scalar, Lanes, Columns>::bytes(n);
    tuner::Job job = tuner::lanes::job<Lanes>(dims[0], n * n, group > lone ? group : lone);
    job.may_use_stack = true;
    return job;
  }

  Interleaved(const Batch<Scalar>& batch, void* memory) : batch_(batch), group_(batch, memory) {}

  // A failed pivot turns the rest of its own lane into NaN.
  TUNER_WHOLE void potrf(int64_t first) {
    const int64_t n = group_.n;
    group_.read(first);
    // The innermost loop sweeps the next group's part of A as if it were dense, and this one's of L.
    const int64_t bytes = n * n * sizeof(Vector), steps = n * n * n / (6 * Rows * Columns);
    Sweep sweep;  // not a member, which each tile would load and store
    sweep.aim(0, batch_.input(lesser(first + Lanes, batch_.size - 1)).data, bytes, steps);
    sweep.aim(1, batch_.factor(first), bytes, steps);
    failed_ = simd::Integers<Lanes, Scalar>{};
    // What does not fill a tile goes where the sums are shortest: to the left.
    int64_t j = 0;
    for (; j < n % Columns; ++j) columns<1>(j, sweep);
    for (; j < n; j += Columns) columns<Columns>(j, sweep);
    group_.write(first);
    for (int lane = 0; lane < lesser(Lanes, batch_.size - first); ++lane) batch_.info(first + lane) = failed_[lane];
  }

  template <int Width>
  TUNER_INLINE void columns(int64_t j, Sweep& sweep) {
    diagonal_tile<Width>(j, sweep);
    int64_t i = j + Width;
    for (; i + Rows <= group_.n; i += Rows) tile_below<Rows, Width>(i, j, sweep);
    rest<Rows - 1, Width>(i, j, sweep);
  }

  template <int Height, int Width>
  TUNER_INLINE void rest(int64_t i, int64_t j, Sweep& sweep) {
    if constexpr (Height > 0)
      i + Height == group_.n ? tile_below<Height, Width>(i, j, sweep) : rest<Height - 1, Width>(i, j, sweep);
  }

  // syrk, and then potrf, of the tile at (j, j).
  template <int Width>
  TUNER_INLINE void diagonal_tile(int64_t j, Sweep& sweep) {
    const Copy l = copy();
    Vector *const inverses = group_.inverses + j, squares[Width] = {};
    // Until a pivot is known, the place of its inverse keeps A's own element.
    TUNER_UNROLL
    for (int c = 0; c < Width; ++c) inverses[c] = *l.at(j + c, j + c);
    auto tile = updated<Width, Width, true>(j, j, sweep, [&](const Vector* column) TUNER_INLINE_LAMBDA {
      TUNER_UNROLL
      for (int r = 0; r < Width; ++r) squares[r] += column[r] * column[r];
    });
    auto& x = tile.x;
    for_each<Width, Width, true>(l.from(j, j), [&](Vector* stored, int r, int c) TUNER_INLINE_LAMBDA {
      Vector& value = x[r][c];
      TUNER_UNROLL
      for (int k = 0; k < c; ++k) value -= x[r][k] * x[c][k];
      if (r == c) {
        TUNER_UNROLL
        for (int k = 0; k < c; ++k) squares[c] += x[r][k] * x[r][k];
        value = larger_pivot(value, inverses[c], squares[c]);
        failed_ =
            failed_ != 0 || value > 0 ? failed_ : static_cast<typename simd::Types<Lanes, Scalar>::Integer>(j + c + 1);
        value = simd::root(value);
        inverses[c] = 1 / value;
      } else {
        value *= inverses[c];
      }
      *stored = value;
    });
  }

  // gemm, and then trsm, of the tile at (i, j). To solve it from the right is to solve its transpose from the left.
  template <int Height, int Width>
  TUNER_INLINE void tile_below(int64_t i, int64_t j, Sweep& sweep) {
    const Copy l = copy();
    const Vector* const inverses = group_.inverses + j;
    auto transpose = updated<Height, Width, false>(i, j, sweep, tuner::Nothing()).transposed();
    transpose.template trsm<Sign::minus>(l.from(j, j), [&](int c) TUNER_INLINE_LAMBDA {
      Vector* const stored = simd::afresh(l.at(i, j + c));
      transpose.for_each_in_row(c, [&](Vector& value, int r) { stored[r] = value *= inverses[c]; });
    });
  }

  // The tile at (i, j), less the products of the columns to its left. `also` is as in gemm.
  template <int Height, int Width, bool Diagonal, class Also>
  TUNER_INLINE Microtile<Vector, Height, Width> updated(int64_t i, int64_t j, Sweep& sweep, Also also) {
    const Copy l = copy();
    Microtile<Vector, Height, Width> tile;
    const auto each = [&](auto visit) TUNER_INLINE_LAMBDA {
      const auto each_place = [&](Vector* stored, int r, int c) TUNER_INLINE_LAMBDA { visit(tile.x[r][c], stored); };
      for_each<Height, Width, Diagonal>(l.from(i, j), each_place);
    };
    subtract_in_runs<Vector>(0, j, each, [&](int64_t k, int64_t end) TUNER_INLINE_LAMBDA {
      tile.template gemm<Sign::minus>(l.from(i, k), l.from(j, k).transposed(), end - k, sweep, Height, also);
    });
    return tile;
  }

  // Calls visit(place, row, column) for a tile's elements in the lower triangle, column by column.
  template <int Height, int Width, bool Diagonal, class Visit>
  TUNER_INLINE static void for_each(Copy stored, Visit visit) {
    TUNER_UNROLL
    for (int c = 0; c < Width; ++c, stored.data += stored.column_stride) {
      stored.data = simd::afresh(stored.data);
      TUNER_UNROLL
      for (int r = Diagonal ? c : 0; r < Height; ++r) visit(stored.data + r, r, c);
    }
  }

  Copy copy() const { return {group_.elements, 1, group_.pitch}; }

  const Batch<Scalar>& batch_;
  const Group<Scalar, Lanes> group_;
  simd::Integers<Lanes, Scalar> failed_;
};

}  // namespace cholesky
