// `interleaved`: one matrix to each SIMD lane, so the arithmetic is that of scalar code, with no shuffle,
// broadcast or padding. It is left-looking, in register tiles of Rows × Columns elements.
#pragma once
#include <math.h>

#include "group.hpp"
#include "lone.hpp"
#include "rounding.hpp"

namespace cholesky {

template <class Scalar, int Lanes, int Rows, int Columns, bool Prefetch>
class Interleaved : public tuner::CpuFamily {
  using Vector = simd::Vector<Lanes, Scalar>;
  static constexpr int kOnStack = 1 << 14;  // bytes: a copy this small needs no workspace

 public:
  static bool supports(const int64_t* dims) { return dims[0] >= 1 && dims[1] >= 1 && dims[1] <= 256; }

  static int64_t workspace(const int64_t* dims, int threads) {
    const int64_t bytes = copy_bytes(dims[1]);
    return bytes <= kOnStack ? 0 : team(dims, threads) * bytes;
  }

  static int run(const tuner::Call& call) {
    const Batch<Scalar> batch(call);
    const int64_t lone = batch.size % Lanes <= Lanes / 4 ? batch.size % Lanes : 0;
    const int64_t groups = ceil_div(batch.size - lone, Lanes), bytes = copy_bytes(batch.n);
    tuner::lanes::share_groups(groups, team(call.dims, call.threads), [&](int member, auto take) {
      alignas(64) char local[kOnStack];
      char* const memory = bytes <= kOnStack ? local : static_cast<char*>(call.workspace) + member * bytes;
      if (member == 0)
        for (int64_t matrix = batch.size - lone; matrix < batch.size; ++matrix) Lone<Scalar, Lanes, Columns>::factor(batch, matrix, memory);
      if (groups == 0) return;
      Interleaved own(batch, memory);
      take([&](int64_t group) { own.factor(group * Lanes); });
    });
    return tuner::kOk;
  }

 private:
  static int64_t copy_bytes(int64_t n) {
    const int64_t group = Group<Scalar, Lanes>::bytes(n), lone = Lone<Scalar, Lanes, Columns>::bytes(n);
    return group > lone ? group : lone;
  }

  static int team(const int64_t* dims, int threads) {
    return tuner::lanes::team_size<Lanes>(dims[0], dims[1] * dims[1], threads);
  }

  Interleaved(const Batch<Scalar>& batch, void* memory) : batch_(batch), group_(batch, memory) {}

  // A failed pivot turns the rest of its own lane into NaN.
  TUNER_WHOLE void factor(int64_t first) {
    const int64_t n = group_.n;
    group_.read(first);
    if (Prefetch) look_ahead(first);
    failed_ = simd::Integers<Lanes, Scalar>{};
    // What does not fill a tile goes where the sums are shortest: to the left.
    int64_t j = 0;
    for (; j < n % Columns; ++j) columns<1>(j);
    for (; j < n; j += Columns) columns<Columns>(j);
    group_.write(first);
    for (int lane = 0; lane < lesser(Lanes, batch_.size - first); ++lane) batch_.info(first + lane) = failed_[lane];
  }

  // The innermost loop sweeps this group's part of L, and the next one's of A as if it were dense. A burst of
  // prefetches would stall as the loads themselves do.
  void look_ahead(int64_t first) {
    const int64_t n = group_.n, turns = 1 + n * n * n / (6 * Rows * Columns);
    input_ = reinterpret_cast<uintptr_t>(batch_.input(lesser(first + Lanes, batch_.size - 1)).data);
    output_ = reinterpret_cast<uintptr_t>(batch_.factor(first));
    step_ = lesser(64, n * n * sizeof(Vector) / turns);
  }

  template <int Width>
  TUNER_INLINE void columns(int64_t j) {
    tile<Width, Width, true>(j, j);
    int64_t i = j + Width;
    for (; i + Rows <= group_.n; i += Rows) {
      tile<Rows, Width, false>(i, j);
    }
    rest<Rows - 1, Width>(i, j);
  }

  template <int Height, int Width>
  TUNER_INLINE void rest(int64_t i, int64_t j) {
    if constexpr (Height > 0) i + Height == group_.n ? tile<Height, Width, false>(i, j) : rest<Height - 1, Width>(i, j);
  }

  // Finishes the tile at (i, j). The products with its own columns come last, one by one.
  template <int Height, int Width, bool Diagonal>
  TUNER_INLINE void tile(int64_t i, int64_t j) {
    const int64_t pitch = group_.pitch;
    Vector* const left = group_.elements + j * pitch;
    Vector* const inverses = group_.inverses + j;
    Vector x[Width][Height], squares[Width] = {};
    const auto each = [&](auto visit) {
      Vector* stored = left + i;
      TUNER_UNROLL
      for (int c = 0; c < Width; ++c, stored += pitch) {
        stored = simd::afresh(stored);
        TUNER_UNROLL
        for (int r = Diagonal ? c : 0; r < Height; ++r) visit(x[c][r], stored[r]);
      }
    };
    // Until a pivot is known, the place of its inverse keeps A's own element.
    if constexpr (Diagonal) {
      TUNER_UNROLL
      for (int c = 0; c < Width; ++c) inverses[c] = left[c * pitch + j + c];
    }
    each([](Vector& value, Vector& kept) { value = kept; });
    int64_t k = lesser(j, end_of_run(0));
    subtract<Diagonal>(x, squares, i, j, 0, k);
    while (k < j) {
      const int64_t end = lesser(j, end_of_run(k));
      each([](Vector& value, Vector& kept) { kept = value, value = Vector{}; });
      subtract<Diagonal>(x, squares, i, j, k, end);
      each([](Vector& value, Vector& kept) { value += kept; });
      k = end;
    }
    Vector* stored = left + i;
    TUNER_UNROLL
    for (int c = 0; c < Width; ++c, stored += pitch) {
      stored = simd::afresh(stored);
      TUNER_UNROLL
      for (int r = Diagonal ? c : 0; r < Height; ++r) {
        Vector& value = x[c][r];
        TUNER_UNROLL
        for (int k = 0; k < c; ++k) value -= x[k][r] * (Diagonal ? x[k][c % Height] : left[k * pitch + j + c]);
        if (Diagonal && r == c) {
          TUNER_UNROLL
          for (int k = 0; k < c; ++k) squares[c] += x[k][r] * x[k][r];
          value = larger_pivot(value, inverses[c], squares[c]);
          failed_ = failed_ != 0 || value > 0 ? failed_ : static_cast<typename simd::Types<Lanes, Scalar>::Integer>(j + c + 1);
          value = simd::root(value);
          inverses[c] = 1 / value;
        } else {
          value *= inverses[c];
        }
        stored[r] = value;
      }
    }
  }

  // Subtracts the products of columns [first, last) from the tile at (i, j). One on the diagonal adds to its rows' squares.
  template <bool Diagonal, int Height, int Width>
  TUNER_INLINE void subtract(Vector (&x)[Width][Height], Vector (&squares)[Width], int64_t i, int64_t j, int64_t first, int64_t last) {
    const int64_t pitch = group_.pitch;
    uintptr_t input = input_, output = output_;
    const uintptr_t step = step_;
    for (const Vector *column = group_.elements + first * pitch, *end = group_.elements + last * pitch; column != end; column += pitch) {
      if (Prefetch) {
        __builtin_prefetch(reinterpret_cast<void*>(input += step), 0, 2);
        __builtin_prefetch(reinterpret_cast<void*>(output += step), 0, 2);
      }
      Vector pivots[Width];
      TUNER_UNROLL
      for (int c = 0; c < Width; ++c) pivots[c] = column[j + c];
      TUNER_UNROLL
      for (int r = 0; r < Height; ++r) {
        Vector own = Diagonal ? pivots[r % Width] : column[i + r];
        simd::keep_in_register(own);
        if constexpr (Diagonal) squares[r] += own * own;
        TUNER_UNROLL
        for (int c = 0; c < Width; ++c)
          if (!Diagonal || c <= r) x[c][r] -= own * pivots[c];
      }
    }
    if (Prefetch) input_ = input, output_ = output;
  }

  const Batch<Scalar>& batch_;
  const Group<Scalar, Lanes> group_;
  simd::Integers<Lanes, Scalar> failed_;
  uintptr_t input_ = 0, output_ = 0, step_ = 0;
};

}  // namespace cholesky
