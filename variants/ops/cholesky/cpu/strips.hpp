// The working copy of one matrix, and its way in from A.
#pragma once
#include "batch.hpp"

namespace cholesky {

// The lower triangle cut into strips of Rows rows. A strip stores column after column, as far as its
// own diagonal square, so a product walks it front to back. Rows past n continue the identity.
// What lies above the diagonal in that square is scratch, and never reaches a lower element.
template <class Scalar, int Lanes, int Rows>
class Strips {
  using Vector = simd::Vector<Lanes, Scalar>;
  static_assert(Rows % Lanes == 0 && Rows % 4 == 0,
                "a strip is a whole number of vectors tall, and is filled in fours");

 public:
  Strips(Scalar* memory, int64_t n) : memory_(memory), n_(n) {}

  static int64_t size(int64_t n) { return start(ceil_div(n, Rows)); }

  Scalar* column(int64_t strip, int64_t j) const { return memory_ + start(strip) + j * Rows; }
  Scalar* element(int64_t i, int64_t j) const { return column(uint64_t(i) / Rows, j) + uint64_t(i) % Rows; }

  // Copies columns [first, last) of a strip's first `vectors` vectors from A, in whole fours.
  TUNER_WHOLE void fill(const Input<Scalar> a, int64_t strip, int vectors, int64_t first, int64_t last) const {
    for (int64_t v = 0, i = strip * Rows; v < vectors; ++v, i += Lanes) {
      Scalar* to = column(strip, first) + v * Lanes;
      int64_t j = first;
      const auto each_four = [&](int64_t end, auto get) {
        for (; j < end; j += 4, to += 4 * Rows) {
          Vector four[4] = {};
          get(four);
          TUNER_UNROLL
          for (int c = 0; c < 4; ++c) simd::store(to + c * Rows, four[c]);
        }
      };
      const int64_t wanted = lesser(last, i + Lanes), whole = lesser(wanted, n_ / 4 * 4), rows = n_ - i;
      if (a.column_stride == 1 && rows >= Lanes) {
        each_four(whole, [&](Vector(&four)[4]) {
          simd::load_transposed<Lanes>(four, [&](int r) { return a.data + (i + r) * a.row_stride + j; });
        });
      } else if (a.column_stride == 1) {
        each_four(whole, [&](Vector(&four)[4]) {
          simd::load_transposed<Lanes>(four, [&](int r) { return a.data + lesser(i + r, n_ - 1) * a.row_stride + j; });
          for (Vector& each : four) each = simd::is_before<Lanes, Scalar>(rows) ? each : 0;
        });
      } else if (a.row_stride == 1 && rows >= Lanes) {
        each_four(whole, [&](Vector(&four)[4]) {
          for (int c = 0; c < 4; ++c) four[c] = simd::load<Lanes>(a.at(i, j + c));
        });
      }
      const int64_t rest = j;
      each_four(last, [](Vector(&)[4]) {});
      for (int64_t r = i; r < i + Lanes; ++r) {
        Scalar* const row = column(strip, 0) + r - strip * Rows;
        if (r >= n_ && r >= first && r < last) row[r * Rows] = 1;
        for (int64_t c = rest; r < n_ && c <= r && c < last; ++c) row[c * Rows] = *a.at(r, c);
      }
    }
  }

 private:
  static int64_t start(int64_t strip) { return (strip * (strip + 1) >> 1) * Rows * Rows; }

  Scalar* memory_;
  int64_t n_;
};

}  // namespace cholesky
