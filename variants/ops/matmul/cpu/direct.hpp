// `direct`: skinny and middling products, whose operands are read where they lie. Vectors run along whichever of n, m
// and k the layout makes cheapest, and only an operand that is contiguous in none of the useful directions is packed.
#pragma once
#include "blocks.hpp"
#include "dots.hpp"
#include "grid.hpp"

namespace matmul {

// A wide B under few rows is read in Streams rows at a time, which the CPU's prefetcher must be able to follow.
template <class Scalar, int Rows, int Streams>
class Direct : public tuner::CpuFamily {
  using Loops = Blocks<Scalar, Rows, most_vectors(Rows, Rows < 4 ? 8 : 4)>;
  static constexpr int kLanes = Loops::kLanes, kWidth = Loops::kWidth, kFew = Dots<Scalar>::kFew, kDepth = 128;
  static constexpr int kColumns = round_up(2048 / int(sizeof(Scalar)), kWidth), kStreamedColumns = 4 * kColumns;

 public:
  static bool supports(const int64_t*) { return true; }

  static int64_t workspace(const int64_t* dims, int threads) { return job(dims).workspace(threads); }

  static int run(const tuner::Call& call) {
    const Batch<Scalar> given = Batch<Scalar>::of(Operands<Scalar>(call));
    const Method method = cheapest(given);
    const Batch<Scalar> batch = method.transposes ? given.transposed() : given;
    const tuner::Job all = job(call.dims);
    const int64_t m = batch.first.m, n = batch.first.n, slices = count_slices(call.dims);
    const Grid shared(m, n, slices, lesser(call.threads, all.pieces), Rows, kWidth);
    all.run(call, [&](tuner::Team& team) {
      Scalar* const scratch = reinterpret_cast<Scalar*>(team.own_memory());
      const Matrix<Scalar> sums = {scratch + packed_size(call.dims), sums_stride(call.dims), 1};
      Loops loops(blocking(batch.first), nullptr, scratch, m <= kFew ? sums : Matrix<Scalar>{});
      const auto multiply = [&](const Part<Scalar>& part) {
        method.uses_dots ? Dots<Scalar>::multiply(part, scratch) : loops.multiply(part);
      };
      team.each_problem([&](int64_t matrix) __attribute__((flatten)) {
        if (slices == 1 && !team.is_shared()) return multiply(batch.window(matrix, 0, 0, m, n));
        in_pieces(batch, matrix, team.is_shared() ? shared : Grid(m, n, slices), slices, team, multiply);
      });
    });
    return tuner::kOk;
  }

 private:
  struct Method {
    bool uses_dots, transposes;
  };

  template <class Multiply>
  TUNER_WHOLE static void in_pieces(const Batch<Scalar>& batch, int64_t matrix, const Grid& grid, int64_t slices,
                                    tuner::Team& team, Multiply multiply) {
    const int64_t m = batch.first.m, n = batch.first.n, k = batch.first.k,
                  depth = round_up(ceil_div(k, slices), kLanes);
    Scalar* const partial = reinterpret_cast<Scalar*>(team.problem_memory());
    grid.each_piece(team, [&](int64_t i, int64_t j, int64_t first) {
      for (int64_t slice = first; slice < lesser(slices, first + grid.slices); ++slice) {
        Part<Scalar> part = batch.window(matrix, i, j, grid.rows, grid.columns);
        const int64_t p = slice * depth;
        part.a = part.a.from(0, p), part.b = part.b.from(p, 0), part.k = lesser(depth, k - p);
        if (slices > 1) part.epilogue = {Matrix<Scalar>{partial + slice * m * n, n, 1}.from(i, j)};
        multiply(part);
      }
    });
    if (slices > 1) team.each_piece(1, [&](int64_t) { add_up(partial, slices, batch.window(matrix, 0, 0, m, n)); });
  }

  static Method cheapest(const Batch<Scalar>& batch) {
    const Part<Scalar> part = batch.first, transposed = batch.transposed().first;
    Method best = {false, false};
    double least = cycles(part, false);
    for (const Method other : {Method{false, true}, Method{true, false}, Method{true, true}}) {
      const Part<Scalar>& seen = other.transposes ? transposed : part;
      if (seen.m > kFew || (other.uses_dots && seen.b.row_stride != 1)) continue;
      if (const double estimate = cycles(seen, other.uses_dots); estimate < least) least = estimate, best = other;
    }
    return best;
  }

  // A rough count, for a core that does two loads and two products a cycle.
  static double cycles(const Part<Scalar>& part, bool uses_dots) {
    const auto packing = [](Matrix<const Scalar> from, double rows, int64_t columns) {
      return from.column_stride == 1
                 ? 0
                 : rows * ceil_div(columns, kLanes) * (from.row_stride == 1 && rows >= 4 ? 4 : kLanes);
    };
    const double m = part.m, n = part.n, k = part.k, vectors = ceil_div(part.n, kLanes);
    const double scattering = part.epilogue.d.column_stride == 1 ? 0 : 2 * m * n;
    if (uses_dots)
      return n * ((0.5 * m + 0.25) * ceil_div(part.k, kLanes) + 3 * m) + scattering + packing(part.a, m, part.k);
    const double step = m * vectors < 8 ? 4 : (m + 1) * (vectors + 0.25) / 2;  // few sums wait for each other
    return k * step + packing(part.b, k, part.n) + scattering;
  }

  static Blocking blocking(const Part<Scalar>& part) {
    const bool packs_b = part.b.column_stride != 1;
    const bool streams = !packs_b && part.m <= kFew && part.n * sizeof(Scalar) >= 1024;
    return {streams ? Streams : kDepth, streams ? kStreamedColumns : kColumns, false, packs_b, streams};
  }

  // A long k is cut into slices, whose sums are kept apart. Their number depends on the shape alone, so the threads
  // change no bit of the result. No slice is empty.
  static int64_t count_slices(const int64_t* dims) {
    int64_t slices = 1;
    while (slices < 32 && dims[3] >= 2 * slices * 1024 && 2 * slices * dims[1] * dims[2] <= 1 << 20) slices *= 2;
    return slices;
  }

  TUNER_WHOLE static void add_up(const Scalar* partial, int64_t slices, const Part<Scalar>& whole) {
    for (int64_t i = 0; i < whole.m; ++i)
      for (int64_t j = 0; j < whole.n; j += kLanes) {
        const int64_t width = lesser(kLanes, whole.n - j);
        const simd::FirstLanes<kLanes, Scalar> lanes(width);
        tuner::Microtile<simd::Vector<kLanes, Scalar>, 1, 1> sum;
        for (int64_t slice = 0; slice < slices; ++slice)
          sum.x[0][0] += lanes.load(partial + (slice * whole.m + i) * whole.n + j);
        whole.epilogue.finish(sum, i, j, 1, width);
      }
  }

  // The sizes of scratch memory allow for every method, because they cannot depend on the strides.
  static int64_t most_columns(const int64_t* dims, int limit) {
    return lesser(limit, round_up(dims[2] <= kFew && dims[1] > dims[2] ? dims[1] : dims[2], kWidth));
  }

  static int64_t most_rows(const int64_t* dims) {
    return greater(dims[1] <= kFew ? dims[1] : 0, dims[2] <= kFew ? dims[2] : 0);
  }

  static int64_t packed_size(const int64_t* dims) {
    return greater(lesser(dims[3], kDepth) * most_columns(dims, kColumns),
                   most_rows(dims) * Dots<Scalar>::row_size(dims[3]));
  }

  static int64_t sums_stride(const int64_t* dims) { return most_columns(dims, kStreamedColumns) + kLanes; }

  static tuner::Job job(const int64_t* dims) {
    constexpr int64_t kBytes = sizeof(Scalar);
    const int64_t slices = count_slices(dims), own = packed_size(dims) + most_rows(dims) * sums_stride(dims);
    tuner::Job job{dims[0], dims[0] * effort<Scalar>(dims), own * kBytes,
                   slices > 1 ? slices * dims[1] * dims[2] * kBytes : 0, most_pieces(effort<Scalar>(dims))};
    job.may_use_stack = true, job.runs = 1;
    return job;
  }
};

}  // namespace matmul
