// The working copy of Lanes matrices, one to each lane of a vector, and the passes that fill and empty it.
#pragma once
#include "batch.hpp"

namespace cholesky {

// Column-major, as L is, with zeros above the diagonal. So the way out is one long transposition.
template <int Lanes>
class Group {
 public:
  using Vector = simd::Vector<Lanes>;

  // Four adjacent floats of A, and the elements that they become.
  struct Quad {
    int64_t from;
    int32_t to[4];
  };

  // The elements, a spare one for floats that are not wanted, the inverses of the diagonal, and the quads.
  static int64_t bytes(int64_t n) { return round_up((n * pitch_of(n) + 1 + n) * sizeof(Vector) + n * (n / 8 + 2) * sizeof(Quad), 64); }

  Group(const Batch& batch, void* memory)
      : n(batch.n),
        pitch(pitch_of(n)),
        elements(static_cast<Vector*>(memory)),
        inverses(elements + n * pitch + 1),
        batch_(batch),
        quads_(reinterpret_cast<Quad*>(inverses + n)) {
    for (int64_t j = 0; j < n; ++j)
      for (int64_t i = 0; i < j; ++i) elements[j * pitch + i] = Vector{};
    plan(batch.input(0));
  }

  // Lanes past the batch repeat its last matrix.
  void read(int64_t first) const {
    const float* matrices[Lanes];
    for (int lane = 0; lane < Lanes; ++lane) matrices[lane] = batch_.input(lesser(first + lane, batch_.size - 1)).data;
    Vector* const to = elements;
    for (const Quad *quad = quads_, *end = quad + count_; quad < end; ++quad) {
      const Quad own = *quad;
      Vector four[4];
      simd::load_transposed<Lanes>(four, [&](int lane) { return matrices[lane] + own.from; });
      TUNER_UNROLL
      for (int e = 0; e < 4; ++e) to[own.to[e]] = four[e];
    }
    if (count_) return;
    const Input a = batch_.input(0);
    for (int lane = 0; lane < Lanes; ++lane)
      for (int64_t i = 0; i < n; ++i)
        for (int64_t j = 0; j <= i; ++j) to[j * pitch + i][lane] = matrices[lane][a.at(i, j) - a.data];
  }

  // Four matrices at a time, each in address order.
  void write(int64_t first) const {
    const int64_t n = this->n, size = n * n, pad = pitch - n, lanes = lesser(Lanes, batch_.size - first);
    const float* const from = reinterpret_cast<const float*>(elements);
    int lane = 0;
    for (; lane + 4 <= lanes && size >= Lanes; lane += 4) {
      float* const to = batch_.factor(first + lane);
      const auto move = [&](int64_t at, int64_t element, bool zero) {
        Vector four[4] = {};
        if (!zero) simd::load_transposed<Lanes>(four, [&](int e) { return from + (element + e) * Lanes + lane; });
        TUNER_UNROLL
        for (int matrix = 0; matrix < 4; ++matrix) simd::store(to + matrix * size + at, four[matrix]);
      };
      for (int64_t at = 0, i = 0, j = 0; at + Lanes <= size; at += Lanes) {
        move(at, at + j * pad, i + Lanes <= j);
        for (i += Lanes; i >= n; i -= n) ++j;
      }
      if (size % Lanes) move(size - Lanes, size - Lanes, false);
    }
    for (; lane < lanes; ++lane)
      for (int64_t j = 0; j < n; ++j)
        for (int64_t i = 0; i < n; ++i) batch_.factor(first + lane)[j * n + i] = elements[j * pitch + i][lane];
  }

  const int64_t n, pitch;
  Vector *const elements, *const inverses;

 private:
  // A row's elements must not fall into one cache set. Padding is possible where no vector of L spans two columns.
  static int64_t pitch_of(int64_t n) { return n % Lanes ? n : n + 2; }

  // Covers the lower triangle with quads in address order, none past its last element. Odd strides get none.
  void plan(const Input& a) {
    const bool by_rows = a.column_stride == 1;
    const int64_t stride = by_rows ? a.row_stride : a.column_stride, span = (n - 1) * stride + n;
    if ((!by_rows && a.row_stride != 1) || stride < n || span < 4) return;
    const int32_t spare = n * pitch;
    for (int64_t line = 0, end = 0; line < n; ++line)
      for (int64_t e = by_rows ? 0 : line; e < (by_rows ? line + 1 : n); ++e) {
        const int64_t at = line * stride + e;
        if (at >= end) quads_[count_++] = {(end = lesser(at + 4, span)) - 4, {spare, spare, spare, spare}};
        quads_[count_ - 1].to[at + 4 - end] = by_rows ? e * pitch + line : line * pitch + e;
      }
  }

  const Batch& batch_;
  Quad* const quads_;
  int64_t count_ = 0;
};

}  // namespace cholesky
