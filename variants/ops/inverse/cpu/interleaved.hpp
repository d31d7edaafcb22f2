// `interleaved`: one matrix to each SIMD lane, for many small matrices. packed.hpp explains the two methods.
#pragma once
#include "tuner/cpu/lane_tiles.h"

namespace inverse {

namespace lanes = tuner::lanes;

// With Backward it is cholesky_backward, and otherwise cholesky_inverse.
template <class Scalar, bool Backward, int Lanes, int Rows, int Columns, int Prefetch>
class Interleaved : public tuner::CpuFamily {
  using Vector = tuner::simd::Vector<Lanes, Scalar>;
  using Copy = tuner::Matrix<Vector>;
  using Gather = lanes::Gather<Scalar, Lanes>;
  static constexpr auto kLower = lanes::Part::lower;

 public:
  static bool supports(const int64_t* dims) { return dims[0] >= 1 && dims[1] >= 1 && dims[1] <= 128; }

  static int64_t workspace(const int64_t* dims, int threads) { return job(dims).workspace(threads); }

  static int run(const tuner::Call& call) {
    const int64_t batch = call.dims[0], n = call.dims[1];
    tuner::ask_for_huge_pages(call.buffers[1 + Backward], batch * n * n * sizeof(Scalar));
    job(call.dims).run(call, [&](tuner::Team& team) {
      Interleaved own(call, team.own_memory());
      team.each_problem([&](int64_t group) { own.compute(group * Lanes); });
    });
    return tuner::kOk;
  }

 private:
  static tuner::Job job(const int64_t* dims) {
    return lanes::job<Lanes>(dims[0], 2 * dims[1] * dims[1], bytes(dims[1]));
  }

  // Two plans for reading, a spare vector, and two copies.
  static int64_t plan_bytes(int64_t n) { return Gather::bytes(n, n, kLower); }
  static int64_t bytes(int64_t n) {
    return 2 * plan_bytes(n) + tuner::round_up((1 + 2 * n * lanes::pitch_for(n)) * sizeof(Vector), 64);
  }

  Interleaved(const tuner::Call& call, char* memory)
      : batch_(call.dims[0]),
        n_(call.dims[1]),
        factors_(call.buffers[0], call.strides),
        gradients_(call.buffers[Backward], call.strides + 3 * Backward),
        results_(static_cast<Scalar*>(call.buffers[1 + Backward])),
        spare_(reinterpret_cast<Vector*>(memory + 2 * plan_bytes(n_))),
        first_{spare_ + 1, lanes::pitch_for(n_), 1},
        second_{first_.at(n_, 0), lanes::pitch_for(n_), 1},
        read_factor_(memory, factors_[0], n_, n_, kLower, first_.reversed(n_).transposed(), spare_),
        read_gradient_(memory + plan_bytes(n_), gradients_[0], Backward * n_, Backward * n_, kLower,
                       second_.transposed(), spare_) {}

  // Lanes past the batch repeat its last matrix.
  TUNER_WHOLE void compute(int64_t first) {
    const int64_t n = n_, size = n * n * sizeof(Vector), steps = n * n * n / (3 * Rows * Columns);
    const auto matrix = [=](int64_t lane) { return tuner::lesser(first + lane, batch_ - 1); };
    read_factor_.read([&](int lane) { return factors_[matrix(lane)].data; });
    if (Backward) read_gradient_.read([&](int lane) { return gradients_[matrix(lane)].data; });
    sweep_.aim(0, results_ + first * n * n, size, steps);
    sweep_.aim(1, factors_[matrix(Lanes)].data, size, steps);
    if constexpr (Backward) sweep_.aim(2, gradients_[matrix(Lanes)].data, size, steps);
    lanes::invert_diagonal(first_, n, false);
    Backward ? differentiate() : invert();
    lanes::scatter<Lanes>((Backward ? second_ : first_).data, n, n, first_.row_stride, n,
                          [&](int lane) { return results_ + matrix(lane) * n * n; });
  }

  // The first copy holds Lᵀ reversed. Its inverse, Wᵀ reversed, goes to the second, and Wᵀ·W then takes its place.
  TUNER_INLINE void invert() {
    const int64_t n = n_, pitch = first_.row_stride;
    const Copy lower{first_.data, pitch, 1}, w{second_.data, pitch, 1}, x = lower.reversed(n);
    lanes::in_pieces<Columns>(0, n, [&](auto columns, int64_t left) {
      lanes::trsm<Rows, columns>(
          lower, w, left, left, left, n, sweep_, [](int64_t i, int64_t j) { return Vector{} + Scalar(i == j); },
          [&](int64_t i, int64_t j, Vector value) { *w.at(i, j) = value; });
    });
    // The same pieces again, so that a tile reads only the zeros above the diagonal that were written.
    lanes::in_pieces<Columns>(0, n, [&](auto rows, int64_t top) {
      using Height = decltype(rows);  // g++ 8 cannot use an outer lambda's parameter as a constant
      lanes::in_pieces<Columns>(0, top + rows, [&](auto columns, int64_t left) {
        tuner::Microtile<Vector, Height::value, columns> tile;
        tile.template gemm<tuner::Sign::plus>(w.from(top, 0), w.from(left, 0).transposed(), left + columns, sweep_);
        tile.for_each(
            [&](Vector& value, int r, int c) { *x.at(top + r, left + c) = *x.at(left + c, top + r) = value; });
      });
    });
  }

  // The first copy holds Lᵀ reversed. The second holds Gᵀ, and becomes S.
  TUNER_INLINE void differentiate() {
    const int64_t n = n_, pitch = first_.row_stride;
    const Copy lower{first_.data, pitch, 1}, s = Copy{second_.data, pitch, 1}.reversed(n);
    const auto given = [&](int64_t i, int64_t j) { return *s.at(i, j) * Scalar(0.5); };
    const auto solved = [&](int64_t i, int64_t j, Vector value) { *s.at(i, j) = *s.at(j, i) = value; };
    lanes::in_pieces<Columns>(0, n, [&](auto columns, int64_t left) {
      tuner::Microtile<Vector, columns, columns> square;
      square.template gemm<tuner::Sign::plus>(lower.from(left, 0), s.from(0, left), left, sweep_);
      square.for_each([&](Vector& value, int r, int c) {
        if (c > r) return;
        value = given(left + r, left + c) - value;
        TUNER_UNROLL
        for (int k = 0; k < r; ++k) value -= *lower.at(left + r, left + k) * (k >= c ? square.x[k][c] : square.x[c][k]);
        value *= *lower.at(left + r, left + r);
        solved(left + r, left + c, value);
      });
      lanes::trsm<Rows, columns>(lower, s, left, 0, left + columns, n, sweep_, given, solved);
    });
  }

  const int64_t batch_, n_;
  const tuner::Matrices<const Scalar> factors_, gradients_;
  Scalar* const results_;
  Vector* const spare_;
  const Copy first_, second_;
  const Gather read_factor_, read_gradient_;
  tuner::Sweep<2 + Backward, Prefetch> sweep_;
};

}  // namespace inverse
