// How the CPU families see a call, and how they copy a part of an operand whose layout does not suit them.
#pragma once
#include "tuner/cpu/ragged.h"
#include "tuner/cpu/threads.h"
#include "tuner/product.h"

namespace matmul {

using tuner::ceil_div, tuner::lesser, tuner::Matrix, tuner::round_up;
namespace simd = tuner::simd;

constexpr int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }

template <class Scalar>
struct Operands : tuner::Product<Scalar> {
  // A dimension of size 1 gets a stride of 1, so that it counts as contiguous.
  explicit Operands(const tuner::Call& call) : tuner::Product<Scalar>(call) {
    auto &a = this->a.first, &b = this->b.first, &c = this->c.first;
    if (this->m == 1) a.row_stride = 1;
    if (this->k == 1) a.column_stride = b.row_stride = 1;
    if (this->n == 1) b.column_stride = 1;
    if (this->n == 1 && c.data) c.column_stride = 1;
    a_end = end_of(this->a, this->m, this->k), b_end = end_of(this->b, this->k, this->n);
    // malloc maps so large a result afresh. A smaller one is in its heap, which huge pages make slow to grow.
    const int64_t bytes = this->batch * this->m * this->n * sizeof(Scalar);
    if (bytes >= 32 << 20) tuner::ask_for_huge_pages(this->d, bytes);
  }

  // A vector may reach past the end of a row, into lanes that are never stored, but not past these.
  const Scalar *a_end, *b_end;

 private:
  const Scalar* end_of(tuner::Matrices<const Scalar> all, int64_t rows, int64_t columns) const {
    return all[this->batch - 1].at(rows - 1, columns - 1) + 1;
  }
};

// As many float32 flops as take the time of one product, with its share of the memory traffic.
template <class Scalar>
double effort(const int64_t* dims) {
  const double m = dims[1], n = dims[2], k = dims[3];
  return sizeof(Scalar) * (m * n * k / 2 + 3 * (m * k + k * n + m * n));
}

// The most pieces that are each worth a thread.
inline int64_t most_pieces(double flops) { return greater(1, lesser(flops / tuner::Schedule::kSmallestJob, 1e6)); }

// Copies rows × columns elements to rows that are `stride` apart. It writes whole vectors.
template <int Lanes, class Scalar>
TUNER_WHOLE void pack(Matrix<const Scalar> from, int64_t rows, int64_t columns, Scalar* to, int64_t stride) {
  using Vector = simd::Vector<Lanes, Scalar>;
  if (from.column_stride == 1) {
    const int64_t last = (columns - 1) / Lanes * Lanes;
    const simd::FirstLanes<Lanes, Scalar> rest(columns - last);
    for (int64_t i = 0; i < rows; ++i, to += stride) {
      for (int64_t j = 0; j < last; j += Lanes) simd::store(to + j, simd::load<Lanes>(from.at(i, j)));
      simd::store(to + last, rest.load(from.at(i, last)));
    }
    return;
  }
  for (int64_t j = 0; j < columns; j += Lanes) {
    const Scalar* sources[Lanes];
    for (int lane = 0; lane < Lanes; ++lane) sources[lane] = from.at(0, lesser(j + lane, columns - 1));
    const bool by_fours = from.row_stride == 1 && rows >= 4;
    for (int64_t next = 0; by_fours && next < rows; next += 4) {
      const int64_t i = lesser(next, rows - 4);  // the last four may start early
      Vector four[4];
      simd::load_transposed<Lanes>(four, [&](int lane) { return sources[lane] + i; });
      TUNER_UNROLL
      for (int e = 0; e < 4; ++e) simd::store(to + (i + e) * stride + j, four[e]);
    }
    for (int64_t i = 0; !by_fours && i < rows; ++i) {
      Vector row = {};
      TUNER_UNROLL
      for (int lane = 0; lane < Lanes; ++lane) row[lane] = sources[lane][i * from.row_stride];
      simd::store(to + i * stride + j, row);
    }
  }
}

// The widest tile of so many rows that leaves registers for a row of B and an element of A. Each narrower one is
// compiled too, so there is a limit.
constexpr int most_vectors(int rows, int limit = 4) { return lesser(limit, (simd::kRegisters - 1) / (rows + 1)); }

// Calls visit(std::integral_constant) with the least of 1, 2, … Most that is at least `count`.
template <int Most, class Visit>
TUNER_INLINE void with_count(int64_t count, Visit visit) {
  if constexpr (Most > 1)
    if (count < Most) return with_count<Most - 1>(count, visit);
  visit(std::integral_constant<int, Most>());
}

// The same for Most, half of that, a quarter, … 1.
template <int Most, class Visit>
TUNER_INLINE void with_halves(int64_t count, Visit visit) {
  if constexpr (Most > 1)
    if (count <= Most / 2) return with_halves<Most / 2>(count, visit);
  visit(std::integral_constant<int, Most>());
}

}  // namespace matmul
