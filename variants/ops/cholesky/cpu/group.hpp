// The working copy of Lanes matrices, one to each lane of a vector, and the passes that fill and empty it.
#pragma once
#include "batch.hpp"
#include "tuner/cpu/lanes.h"

namespace cholesky {

// Column-major, as L is, with zeros above the diagonal. So the way out is one long transposition.
template <class Scalar, int Lanes>
class Group {
  using Gather = tuner::lanes::Gather<Scalar, Lanes>;
  static constexpr auto kLower = tuner::lanes::Part::lower;

 public:
  using Vector = simd::Vector<Lanes, Scalar>;

  // The elements, a spare one for numbers that are not wanted, the inverses of the diagonal, and the plan for reading.
  static int64_t bytes(int64_t n) {
    return round_up((n * pitch_of(n) + 1 + n) * sizeof(Vector) + Gather::bytes(n, n, kLower), 64);
  }

  Group(const Batch<Scalar>& batch, void* memory)
      : n(batch.n),
        pitch(pitch_of(n)),
        elements(static_cast<Vector*>(memory)),
        inverses(elements + n * pitch + 1),
        batch_(batch),
        gather_(inverses + n, batch.input(0), n, n, kLower, {elements, 1, pitch}, elements + n * pitch) {
    for (int64_t j = 0; j < n; ++j)
      for (int64_t i = 0; i < j; ++i) elements[j * pitch + i] = Vector{};
  }

  // Lanes past the batch repeat its last matrix.
  void read(int64_t first) const {
    gather_.read([&](int lane) { return batch_.input(lesser(first + lane, batch_.size - 1)).data; });
  }

  // Four matrices at a time, each in address order.
  void write(int64_t first) const {
    const int64_t n = this->n, size = n * n, pad = pitch - n, lanes = lesser(Lanes, batch_.size - first);
    const Scalar* const from = reinterpret_cast<const Scalar*>(elements);
    int lane = 0;
    for (; lane + 4 <= lanes && size >= Lanes; lane += 4) {
      Scalar* const to = batch_.factor(first + lane);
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

  const Batch<Scalar>& batch_;
  const Gather gather_;
};

}  // namespace cholesky
