// Works on Lanes matrices at once, one to each lane of a vector. Such a *group* is copied into a matrix of vectors, on
// which the arithmetic is that of scalar code, with no shuffle, broadcast or padding. This header moves groups in and
// out.
#pragma once
#include "tuner/cpu/memory.h"
#include "tuner/cpu/simd.h"
#include "tuner/cpu/threads.h"
#include "tuner/matrices.h"

namespace tuner::lanes {

enum class Part { all, lower, upper };

// Copies one part of each matrix of a group. The plan is made once, and serves every group of a call.
template <class Scalar, int Lanes>
class Gather {
  using Vector = simd::Vector<Lanes, Scalar>;

  // Four adjacent numbers of a matrix, and the places of the copy that they go to.
  struct Quad {
    int64_t from;
    int32_t to[4];
  };

 public:
  static int64_t bytes(int64_t rows, int64_t columns, Part part) {
    return round_up((rows * columns / (part == Part::all ? 4 : 8) + 2 * (rows > columns ? rows : columns)) *
                        sizeof(Quad),
                    64);
  }

  // Only the strides of `from` count. Numbers that a load brings along and are not wanted go to `spare`.
  Gather(void* memory, Matrix<const Scalar> from, int64_t rows, int64_t columns, Part part, Matrix<Vector> to,
         Vector* spare)
      : quads_(static_cast<Quad*>(memory)), from_(from), to_(to), rows_(rows), columns_(columns), part_(part) {
    // The quads run in address order, and none reaches past the matrix's last element. Odd strides get none.
    const bool by_rows = columns > 1 && (from.column_stride == 1 || rows == 1);
    const int64_t lines = by_rows ? rows : columns, length = by_rows ? columns : rows;
    const int64_t stride = lines == 1 ? length
                           : by_rows  ? from.row_stride
                                      : from.column_stride,
                  span = (lines - 1) * stride + length;
    if ((by_rows ? from.column_stride : from.row_stride) != 1 || stride < length || span < 4) return;
    const int32_t nowhere = spare - to.data;
    const bool starts_at_diagonal = part == (by_rows ? Part::upper : Part::lower),
               ends_at_diagonal = part != Part::all && !starts_at_diagonal;
    for (int64_t line = 0, end = 0; line < lines; ++line)
      for (int64_t e = starts_at_diagonal ? line : 0; e < (ends_at_diagonal ? line + 1 : length); ++e) {
        const int64_t at = line * stride + e;
        if (at >= end) quads_[count_++] = {(end = lesser(at + 4, span)) - 4, {nowhere, nowhere, nowhere, nowhere}};
        quads_[count_ - 1].to[at + 4 - end] = (by_rows ? to.at(line, e) : to.at(e, line)) - to.data;
      }
  }

  // `start(lane)` is the first element of that lane's matrix.
  template <class Start>
  TUNER_INLINE void read(Start start) const {
    const Scalar* matrices[Lanes];
    for (int lane = 0; lane < Lanes; ++lane) matrices[lane] = start(lane);
    Vector* const to = to_.data;
    for (const Quad *quad = quads_, *end = quad + count_; quad < end; ++quad) {
      const Quad own = *quad;
      Vector four[4];
      simd::load_transposed<Lanes>(four, [&](int lane) { return matrices[lane] + own.from; });
      TUNER_UNROLL
      for (int e = 0; e < 4; ++e) to[own.to[e]] = four[e];
    }
    if (count_) return;
    for (int64_t i = 0; i < rows_; ++i)
      for (int64_t j = part_ == Part::upper ? i : 0; j < (part_ == Part::lower ? i + 1 : columns_); ++j)
        for (int lane = 0; lane < Lanes; ++lane)
          (*to_.at(i, j))[lane] = matrices[lane][i * from_.row_stride + j * from_.column_stride];
  }

 private:
  Quad* const quads_;
  int64_t count_ = 0;
  const Matrix<const Scalar> from_;
  const Matrix<Vector> to_;
  const int64_t rows_, columns_;
  const Part part_;
};

// Writes `count` adjacent vectors to `count` adjacent numbers of each of four lanes' matrices, Width numbers to a
// store.
template <int Lanes, int Width = Lanes, class Scalar>
TUNER_INLINE void scatter_four(const Scalar* from, int64_t count, Scalar* const (&to)[4], int64_t offset) {
  if (count >= Width) {
    for (int64_t next = 0; next < count; next += Width) {
      const int64_t at = lesser(next, count - Width);
      simd::Vector<Width, Scalar> four[4];
      simd::load_transposed<Width>(four, [&](int e) { return from + (at + e) * Lanes; });
      TUNER_UNROLL
      for (int matrix = 0; matrix < 4; ++matrix) simd::store(to[matrix] + offset + at, four[matrix]);
    }
  } else if constexpr (Width > simd::kNarrowest<Scalar>) {
    scatter_four<Lanes, Width / 2>(from, count, to, offset);
  } else {
    for (int64_t at = 0; at < count; ++at)
      for (int matrix = 0; matrix < 4; ++matrix) to[matrix][offset + at] = from[at * Lanes + matrix];
  }
}

// Writes `lines` runs of `length` vectors, `pitch` apart, to runs of numbers that are `stride` apart from
// `start(lane)`.
template <int Lanes, class Vector, class Start>
TUNER_INLINE void scatter(const Vector* from, int64_t lines, int64_t length, int64_t pitch, int64_t stride,
                          Start start) {
  using Scalar = std::decay_t<decltype(*start(0))>;
  if (pitch == length && stride == length) length *= lines, lines = 1;
  for (int lane = 0; lane < Lanes; lane += Lanes < 4 ? 1 : 4) {
    if constexpr (Lanes < 4) {
      for (int64_t line = 0; line < lines; ++line)
        for (int64_t e = 0; e < length; ++e) start(lane)[line * stride + e] = from[line * pitch + e][lane];
    } else {
      Scalar* const to[] = {start(lane), start(lane + 1), start(lane + 2), start(lane + 3)};
      for (int64_t line = 0; line < lines; ++line)
        scatter_four<Lanes>(reinterpret_cast<const Scalar*>(from + line * pitch) + lane, length, to, line * stride);
    }
  }
}

// The vectors from one line of a copy to the next. Lines whose length is a round number would share few cache sets.
constexpr int64_t pitch_for(int64_t length) { return length % 16 ? length : length + 1; }

// The job whose problems are the groups of a batch. `elements` counts those of one matrix, which set the pace.
template <int Lanes>
Job job(int64_t batch, int64_t elements, int64_t own_bytes) {
  Job job{ceil_div(batch, Lanes), 16.0 * batch * elements, own_bytes};
  job.runs = 8;
  return job;
}

}  // namespace tuner::lanes
