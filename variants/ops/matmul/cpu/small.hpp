// `small`: products whose B is small. One function loops over matrices and tiles, with no blocks and no calls.
#pragma once
#include "dots.hpp"

namespace matmul {

template <class Scalar, int Rows, int Prefetch>
class Small : public tuner::CpuFamily {
  static constexpr int kLanes = simd::kWidest<Scalar>, kVectors = most_vectors(Rows);
  static_assert(kVectors > 1, "a panel of one vector is taken to be the only one");
  static constexpr int64_t kLargest = 128;  // of n and k. A longer sum would need runs, to stay accurate.

 public:
  static bool supports(const int64_t* dims) { return dims[2] <= kLargest && dims[3] <= kLargest; }

  static int64_t workspace(const int64_t* dims, int threads) { return job(dims, threads).workspace(threads); }

  static int run(const tuner::Call& call) {
    return share(call, Operands<Scalar>(call), [](auto&&... arguments) { multiply(arguments...); });
  }

  // Calls work(operands, first matrix, end, scratch memory) for each thread's share of the batch, or of the rows.
  template <class Work>
  static int share(const tuner::Call& call, const Operands<Scalar>& product, Work work) {
    const tuner::Job shares = job(call.dims, call.threads);
    shares.run(call, [&](tuner::Team& team) {
      Scalar* const scratch = reinterpret_cast<Scalar*>(team.own_memory());
      team.each_problem([&](int64_t share) {
        if (shares.problems == 1) return work(product, 0, product.batch, scratch);
        const int64_t all = units(call.dims), first = all * share / shares.problems,
                      end = all * (share + 1) / shares.problems;
        if (product.batch > 1) return work(product, first, end, scratch);
        Operands<Scalar> rows = product;
        rows.a.first = rows.a.first.from(first * Rows, 0), rows.c.first = rows.c.first.from(first * Rows, 0);
        rows.d += first * Rows * rows.n, rows.m = lesser(end * Rows, rows.m) - first * Rows;
        work(rows, 0, 1, scratch);
      });
    });
    return tuner::kOk;
  }

  static void multiply(const Operands<Scalar>& product, int64_t first, int64_t end, Scalar* scratch) {
    constexpr int kNarrowest = simd::kNarrowest<Scalar>;
    if constexpr (Rows == 1)
      if (product.m * product.n == 1 && product.a.first.column_stride == 1 && product.b.first.row_stride == 1)
        return Dots<Scalar>::of_vectors(product, first, end);
    // A wider vector than a row needs would cross more cache lines.
    if (product.n <= kNarrowest) return multiply<kNarrowest, 1>(product, first, end, scratch);
    if constexpr (kLanes > 2 * kNarrowest)
      if (product.n <= 2 * kNarrowest) return multiply<2 * kNarrowest, 1>(product, first, end, scratch);
    const int64_t all = ceil_div(product.n, kLanes);
    with_count<kVectors>(ceil_div(all, ceil_div(all, kVectors)),
                         [&](auto vectors) { multiply<kLanes, vectors>(product, first, end, scratch); });
  }

 private:
  static int64_t units(const int64_t* dims) { return dims[0] > 1 ? dims[0] : ceil_div(dims[1], Rows); }

  // A problem of the job is a thread's whole share.
  static tuner::Job job(const int64_t* dims, int threads) {
    const double flops = dims[0] * effort<Scalar>(dims);
    tuner::Job job{lesser(lesser(units(dims), threads), most_pieces(flops)), flops,
                   int64_t(dims[3] * round_up(dims[2], kLanes) * sizeof(Scalar))};
    job.may_use_stack = true;
    return job;
  }

  template <int Lanes, int Vectors>
  TUNER_WHOLE static void multiply(const Operands<Scalar>& product, int64_t first, int64_t end, Scalar* scratch) {
    constexpr int kWidth = Lanes * Vectors;
    const int64_t m = product.m, n = product.n, k = product.k, padded = round_up(n, Lanes);
    const simd::FirstLanes<Lanes, Scalar> all(Lanes), rest(n - (padded - Lanes));
    const bool is_plain = product.alpha == 1 && product.beta == 0;
    const int64_t reach = (k - 1) * product.b.first.row_stride + padded,
                  steps = ceil_div(m, Rows) * ceil_div(n, kWidth) * k;
    const Scalar* in_scratch = nullptr;  // a shared B is packed once
    Scalar* d = product.result(first).data;
    for (int64_t matrix = first; matrix < end; ++matrix, d += m * n) {
      const Matrix<const Scalar> a = product.a[matrix];
      Matrix<const Scalar> b = product.b[matrix];
      tuner::Sweep<3, Prefetch> sweep;
      sweep.aim(0, a.data + product.a.stride, m * k * sizeof(Scalar), steps);
      sweep.aim(1, b.data + product.b.stride, k * n * sizeof(Scalar), steps);
      sweep.aim(2, d + m * n, m * n * sizeof(Scalar), steps);
      if (__builtin_expect(b.column_stride != 1 || product.b_end - b.data < reach, false)) {
        if (in_scratch != b.data) pack<Lanes>(b, k, n, scratch, padded);
        in_scratch = b.data, b = {scratch, padded, 1};
      }
      // The last panel starts early enough to be as wide as the others.
      for (int64_t j = 0;; j = lesser(j + kWidth, padded - kWidth)) {
        const bool is_last = Vectors == 1 || j + kWidth == padded;
        for (int64_t i = 0; i < m; i += Rows) {
          tuner::Microtile<simd::Vector<Lanes, Scalar>, Rows, Vectors> tile;
          const int64_t height = lesser(Rows, m - i);
          tile.template gemm<tuner::Sign::plus>(a.from(i, 0), Matrix<const Scalar>{b.data + j, b.row_stride, 1}, k,
                                                sweep, height);
          if (__builtin_expect(is_plain, true))
            Epilogue<Scalar>::store(tile, d + i * n + j, n, height, is_last ? rest : all);
          else Epilogue<Scalar>::of(product, matrix).finish(tile, i, j, height, lesser(kWidth, n - j));
        }
        if (is_last) break;
      }
    }
  }
};

}  // namespace matmul
