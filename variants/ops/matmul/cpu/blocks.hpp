// BLIS's five loops round the microkernel, for one thread. A vector's lanes are adjacent columns of B and D.
#pragma once
#include "parts.hpp"

namespace matmul {

// How the loops are cut. It follows from a whole product, because the depth decides the rounding.
struct Blocking {
  int64_t depth, columns;  // of a block of B
  bool packs_a, packs_b;
  bool streams;  // B is read once, from far away, in `depth` rows side by side
};

template <class Scalar, int Rows, int Vectors>
class Blocks {
 public:
  static constexpr int kLanes = simd::kWidest<Scalar>, kWidth = Vectors * kLanes;
  static constexpr int kStrips = 16;  // of Rows rows, in a packed block of A

  // `sums` is where runs of k add up, for one block of columns. Without it, they add up in D.
  Blocks(Blocking blocking, Scalar* packed_a, Scalar* packed_b, Matrix<Scalar> sums = {})
      : blocking_(blocking), packed_a_(packed_a), packed_b_(packed_b), sums_(sums) {}

  // With a line to spare, so that strips begin in different cache sets.
  static int64_t strip_size(int64_t depth) { return depth * Rows + kLine; }

  void multiply(const Part<Scalar>& part) {
    for (int64_t j = 0; j < part.n; j += blocking_.columns) {
      const int64_t columns = lesser(blocking_.columns, part.n - j);
      for (int64_t p = 0; p < part.k; p += blocking_.depth) {
        const int64_t depth = lesser(blocking_.depth, part.k - p);
        const Matrix<const Scalar> b = part.b.from(p, j);
        const Matrix<Scalar> sums = sums_.data ? sums_ : part.epilogue.d.from(0, j);
        const Epilogue<Scalar> run = part.epilogue.from(0, j).for_run(p == 0, p + depth == part.k, sums);
        multiply_block(part.a.from(0, p), b, part.m, columns, depth, run, pack_b(b, depth, columns, part.b_end));
      }
    }
  }

 private:
  static constexpr int kLine = tuner::kLineBytes / sizeof(Scalar);

  // Packs B from some column on, and returns that column. Even where B is used in place, its last panel may be too near
  // the end.
  int64_t pack_b(Matrix<const Scalar> b, int64_t depth, int64_t columns, const Scalar* end) {
    const bool overruns = end - b.at(depth - 1, 0) < round_up(columns, kLanes);
    if (!blocking_.packs_b && !overruns) return columns;
    const int64_t first = blocking_.packs_b ? 0 : (columns - 1) / kWidth * kWidth;
    if (held_.data == b.data && held_.depth == depth && held_.columns == columns) return first;
    held_ = {b.data, depth, columns};
    // Contiguous rows are read in address order, across all whole panels.
    const int64_t by_rows = b.column_stride == 1 ? (columns - first) / kWidth * kWidth : 0;
    for (int64_t p = 0; p < depth; ++p)
      for (int64_t j = 0; j < by_rows; j += kWidth) {
        prefetch<Vectors>(b.at(p, first + j), 4 * b.row_stride);
        TUNER_UNROLL
        for (int e = 0; e < kWidth; e += kLanes)
          simd::store(packed_b_ + j * depth + p * kWidth + e, simd::load<kLanes>(b.at(p, first + j + e)));
      }
    for (int64_t j = first + by_rows; j < columns; j += kWidth)
      pack<kLanes>(b.from(0, j), depth, lesser(kWidth, columns - j), packed_b_ + (j - first) * depth, kWidth);
    return first;
  }

  // A's columns are contiguous, and so far apart that the CPU's prefetcher does not follow them.
  TUNER_WHOLE void pack_a(Matrix<const Scalar> a, int64_t rows, int64_t depth) const {
    for (int64_t p = 0; p < depth; ++p) {
      const Scalar* const column = a.at(0, p);
      for (int64_t i = 0; i < rows + kLine - 1; i += kLine) prefetch<1>(column, 8 * a.column_stride + i);
      Scalar* to = packed_a_ + p * Rows;
      int64_t i = 0;
      for (; i + Rows <= rows; i += Rows, to += strip_size(depth)) memcpy(to, column + i, sizeof(Scalar[Rows]));
      for (; i < rows; ++i) *to++ = column[i];
    }
  }

  // A strip of A stays in the L1 cache while the panels of B pass by.
  void multiply_block(Matrix<const Scalar> a, Matrix<const Scalar> b, int64_t m, int64_t n, int64_t k,
                      const Epilogue<Scalar>& epilogue, int64_t first_packed) const {
    for (int64_t i = 0; i < m; i += Rows) {
      Matrix<const Scalar> strip = a.from(i, 0);
      if (blocking_.packs_a) {
        const int64_t number = i / Rows % kStrips;
        if (number == 0) pack_a(strip, lesser(kStrips * Rows, m - i), k);
        strip = {packed_a_ + number * strip_size(k), 1, Rows};
      }
      const int64_t height = lesser(Rows, m - i);
      with_halves<Rows>(height, [&](auto rows) {
        for (int64_t j = 0; j < n; j += kWidth) {
          const int64_t width = lesser(kWidth, n - j);
          // Each tile fetches a row of the next strip.
          if (const int64_t row = i + Rows + j / kWidth;
              blocking_.packs_b && strip.column_stride == 1 && j < Rows * kWidth && row < m)
            for (int64_t p = 0; p < k; p += kLine) tuner::prefetch<tuner::kIntoL2>(uintptr_t(a.at(row, p)));
          const bool is_packed = j >= first_packed;
          const Scalar* const panel = is_packed ? packed_b_ + (j - first_packed) * k : b.at(0, j);
          with_count<Vectors>(ceil_div(width, kLanes), [&](auto vectors) {
            this->template tile<decltype(rows)::value, vectors>(strip, panel, is_packed ? kWidth : b.row_stride, k,
                                                                epilogue, i, j, height, width);
          });
        }
      });
    }
  }

  template <int Height, int Count>
  TUNER_WHOLE void tile(const Matrix<const Scalar>& a, const Scalar* b, int64_t b_stride, int64_t depth,
                        const Epilogue<Scalar>& epilogue, int64_t i, int64_t j, int64_t height, int64_t width) const {
    if (blocking_.packs_b) {
      TUNER_UNROLL
      for (int r = 0; r < Height; ++r) prefetch<Count>(epilogue.d.at(i, j), r * epilogue.d.row_stride);
    }
    int64_t ahead = blocking_.streams ? 2 * kWidth : 8 * b_stride;
    tuner::Microtile<simd::Vector<kLanes, Scalar>, Height, Count> sums;
    sums.template gemm<tuner::Sign::plus>(a, Matrix<const Scalar>{b, b_stride, 1}, depth, {}, height,
                                          [&](const Scalar*) TUNER_INLINE_LAMBDA {
                                            prefetch<Count>(b, ahead);
                                            ahead += b_stride;
                                          });
    epilogue.finish(sums, i, j, height, width);
  }

  // So many vectors, at a distance that may lead out of the operand.
  template <int Count>
  TUNER_INLINE static void prefetch(const Scalar* from, int64_t ahead) {
    TUNER_UNROLL
    for (int byte = 0; byte < Count * simd::kWidestBytes; byte += tuner::kLineBytes)
      tuner::prefetch<tuner::kIntoL1>(uintptr_t(from) + ahead * sizeof(Scalar) + byte);
  }

  const Blocking blocking_;
  Scalar *const packed_a_, *const packed_b_;
  const Matrix<Scalar> sums_;
  struct {
    const Scalar* data;
    int64_t depth, columns;
  } held_ = {};  // the block of B that is packed, so that a shared B is packed once
};

}  // namespace matmul
