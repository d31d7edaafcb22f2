// `tiny`: matrices that fit in two vectors. The lanes are the elements of D, of several matrices if they fit, and
// shuffles bring each lane its factors. The shuffles' indices come from the strides, so all compact layouts are
// equally quick. It is meant for AVX-512, where any shuffle of two vectors is one instruction.
#pragma once
#include "small.hpp"

namespace matmul {

template <class Scalar>
class Tiny : public tuner::CpuFamily {
  static constexpr int kLanes = simd::kWidest<Scalar>, kWindow = 2 * kLanes, kDeepest = 8;
  using Vector = simd::Vector<kLanes, Scalar>;
  using Indices = simd::Integers<kLanes, Scalar>;
  using Others = Small<Scalar, 4, tuner::kNoPrefetch>;  // for a layout that is spread too widely

 public:
  static bool supports(const int64_t* dims) {
    const int64_t m = dims[1], n = dims[2], k = dims[3];
    return k <= kDeepest && m * k <= kWindow && k * n <= kWindow && m * n <= kWindow && Others::supports(dims);
  }

  static int64_t workspace(const int64_t* dims, int threads) { return Others::workspace(dims, threads); }

  static int run(const tuner::Call& call) {
    const Operands<Scalar> product(call);
    const int64_t group = matrices_at_once(product);
    return Others::share(call, product, [&](const Operands<Scalar>& part, int64_t first, int64_t end, Scalar* scratch) {
      if (group == 0) return Others::multiply(part, first, end, scratch);
      with_count<2>(ceil_div(group * part.m * part.n, kLanes), [&](auto vectors) {
        with_count<kDeepest>(product.k, [&](auto k) { multiply<vectors, k>(part, group, first, end); });
      });
    });
  }

 private:
  static int64_t span(Matrix<const Scalar> x, int64_t rows, int64_t columns) {
    return (rows - 1) * x.row_stride + (columns - 1) * x.column_stride + 1;
  }

  static int64_t matrices_at_once(const Operands<Scalar>& p) {
    const auto fitting = [](tuner::Matrices<const Scalar> all, int64_t rows, int64_t columns) -> int64_t {
      const int64_t spare = kWindow - span(all.first, rows, columns);
      return spare < 0 ? 0 : all.stride ? 1 + spare / all.stride : kWindow;
    };
    const int64_t inputs =
        lesser(lesser(fitting(p.a, p.m, p.k), fitting(p.b, p.k, p.n)), p.beta == 0 ? kWindow : fitting(p.c, p.m, p.n));
    return lesser(inputs, greater(1, kLanes / (p.m * p.n)));
  }

  // Two vectors of an operand, which hold a group of its matrices.
  struct Window {
    Vector low, high;

    TUNER_INLINE Vector operator[](Indices indices) const {
#ifndef __clang__
      return __builtin_shuffle(low, high, indices);
#elif defined(TUNER_HAS_MASKS) && defined(__AVX512F__)
      if constexpr (sizeof(Scalar) == 4)
        return Vector(_mm512_permutex2var_ps(__m512(low), __m512i(indices), __m512(high)));
      else return Vector(_mm512_permutex2var_pd(__m512d(low), __m512i(indices), __m512d(high)));
#else
      Vector picked = {};
      for (int lane = 0; lane < kLanes; ++lane)
        picked[lane] = (indices[lane] < kLanes ? low : high)[indices[lane] % kLanes];
      return picked;
#endif
    }
  };

  // The first elements of a window. Where there are none in its second half, that is not read.
  struct Extent {
    explicit Extent(int64_t count)
        : low(lesser(count, kLanes)), high(greater(count - kLanes, 0)), is_long(count > kLanes) {}
    TUNER_INLINE Window load(const Scalar* from) const {
      return {low.load(from), is_long ? high.load(from + kLanes) : Vector{}};
    }

    simd::FirstLanes<kLanes, Scalar> low, high;
    bool is_long;
  };

  template <int Vectors, int K>
  TUNER_WHOLE static void multiply(const Operands<Scalar>& p, int64_t group, int64_t first, int64_t end) {
    using Index = std::decay_t<decltype(Indices{}[0])>;
    Indices in_a[K][Vectors] = {}, in_b[K][Vectors] = {}, in_c[Vectors] = {};
    Index offsets[3][kWindow] = {};
    for (int64_t matrix = 0, e = 0; matrix < group; ++matrix)
      for (int64_t i = 0; i < p.m; ++i)
        for (int64_t j = 0; j < p.n; ++j, ++e) {
          offsets[0][e] = matrix * p.a.stride + i * p.a.first.row_stride;
          offsets[1][e] = matrix * p.b.stride + j * p.b.first.column_stride;
          offsets[2][e] = matrix * p.c.stride + i * p.c.first.row_stride + j * p.c.first.column_stride;
        }
    TUNER_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      in_c[v] = simd::load_as<Indices>(offsets[2] + v * kLanes);
      TUNER_UNROLL
      for (int q = 0; q < K; ++q) {
        in_a[q][v] = simd::load_as<Indices>(offsets[0] + v * kLanes) + Index(q * p.a.first.column_stride);
        in_b[q][v] = simd::load_as<Indices>(offsets[1] + v * kLanes) + Index(q * p.b.first.row_stride);
      }
    }
    const Scalar alpha = p.alpha, beta = p.beta;
    const int64_t size = p.m * p.n, a_stride = p.a.stride, b_stride = p.b.stride;
    const Scalar *const a_data = p.a.first.data, *const b_data = p.b.first.data;
    Scalar* const d = p.d;
    // Whole groups come first, and then one with the matrices that are left.
    for (; first < end; group = end - first) {
      const Extent of_a((group - 1) * a_stride + span(p.a.first, p.m, K)),
          of_b((group - 1) * b_stride + span(p.b.first, K, p.n));
      const Extent of_c(beta == 0 ? 0 : (group - 1) * p.c.stride + span(p.c.first, p.m, p.n)), of_d(group * size);
      for (; first + group <= end; first += group) {
        const Window a = of_a.load(a_data + first * a_stride), b = of_b.load(b_data + first * b_stride);
        TUNER_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          Vector sum = {};
          TUNER_UNROLL
          for (int q = 0; q < K; ++q) sum += a[in_a[q][v]] * b[in_b[q][v]];
          sum *= alpha;
          if (beta != 0) sum += beta * of_c.load(p.c[first].data)[in_c[v]];
          (v ? of_d.high : of_d.low).store(d + first * size + v * kLanes, sum);
        }
      }
    }
  }
};

}  // namespace matmul
