// Applies sweeps of plane rotations to the rows of a matrix. They wait in a log, so that each strip of the matrix gets
// many sweeps while it is in the first cache.
#pragma once
#include "rows.hpp"

namespace spectral::cpu {

template <class Scalar, int Lanes>
class Rotations {
  using Vector = simd::Vector<Lanes, Scalar>;
  static constexpr int kFull = 768, kMostSweeps = 64;

 public:
  Rotations(Arena& arena, Rows<Scalar, Lanes> vectors)
      : vectors_(vectors),
        cosines_(arena.take<Scalar>(kFull + vectors.rows + Lanes)),
        sines_(arena.take<Scalar>(kFull + vectors.rows + Lanes)) {}

  // Notes a vector of the rotations of the sweep that is under way, from its rotation number `at` on.
  template <class Doubles>
  TUNER_INLINE void note(int at, Doubles cosines, Doubles sines) {
    narrow(cosines, cosines_ + used_ + at), narrow(sines, sines_ + used_ + at);
  }

  // The sweep's rotations are between rows first and first + 1, and so on as far as row `last`.
  void end_sweep(int first, int last) {
    sweeps_[count_++] = {first, last}, used_ += last - first;
    if (used_ >= kFull || count_ == kMostSweeps) apply();
  }

  TUNER_WHOLE void apply() {
    in_strips<Lanes, 4>(0, vectors_.columns, [&](auto vectors, int64_t column) {
      this->template apply_to_strip<decltype(vectors)::value>(column);
    });
    count_ = used_ = 0;
  }

 private:
  template <class Doubles>
  TUNER_INLINE static void narrow(Doubles values, Scalar* to) {
    constexpr int kCount = sizeof values / sizeof(double);
    double each[kCount];
    simd::store(each, values);
#pragma omp simd simdlen(kCount)
    for (int i = 0; i < kCount; ++i) to[i] = each[i];
  }

  template <int Vectors>
  void apply_to_strip(int64_t column) const {
    const int64_t stride = vectors_.stride;
    const Scalar *cosine = cosines_, *sine = sines_;
    for (int sweep = 0; sweep < count_; ++sweep) {
      Scalar* row = vectors_[sweeps_[sweep].first] + column;
      Vector carried[Vectors];
      TUNER_UNROLL
      for (int v = 0; v < Vectors; ++v) carried[v] = simd::load<Lanes>(row + v * Lanes);
      for (int left = sweeps_[sweep].last - sweeps_[sweep].first; left > 0; --left, row += stride) {
        const Scalar c = *cosine++, s = *sine++;
        TUNER_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          Vector next = simd::load<Lanes>(row + stride + v * Lanes);
          simd::keep_in_register(next);
          Vector kept = c * next;
          simd::keep_in_register(kept);  // so that the other product is the fused one, which shortens the chain
          simd::store(row + v * Lanes, c * carried[v] + s * next);
          carried[v] = kept - s * carried[v];
        }
      }
      TUNER_UNROLL
      for (int v = 0; v < Vectors; ++v) simd::store(row + v * Lanes, carried[v]);
    }
  }

  Rows<Scalar, Lanes> vectors_;
  Scalar *cosines_, *sines_;
  struct {
    int first, last;
  } sweeps_[kMostSweeps];
  int count_ = 0, used_ = 0;
};

}  // namespace spectral::cpu
