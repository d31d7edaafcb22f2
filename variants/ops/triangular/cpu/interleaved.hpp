// `interleaved`: one system to each SIMD lane, for many small systems.
#pragma once
#include "systems.hpp"
#include "tuner/cpu/lane_tiles.h"

namespace triangular {

// With Twice, it solves with the triangle and then with its transpose.
template <class Scalar, bool Twice, int Lanes, int Rows, int Columns, int Prefetch>
class Interleaved : public tuner::CpuFamily {
  using Vector = tuner::simd::Vector<Lanes, Scalar>;
  using Copy = tuner::Matrix<Vector>;
  using Gather = tuner::lanes::Gather<Scalar, Lanes>;
  using Part = tuner::lanes::Part;

 public:
  static bool supports(const int64_t* dims) {
    return dims[0] >= 1 && dims[1] >= 1 && dims[2] >= 1 && dims[1] <= 128 && dims[1] * dims[2] <= 1 << 14;
  }

  static int64_t workspace(const int64_t* dims, int threads) { return job(dims).workspace(threads); }

  static int run(const tuner::Call& call) {
    const Systems<Scalar, Twice> solve(call);
    tuner::ask_for_huge_pages(solve.x.data, solve.batch * solve.n * solve.k * sizeof(Scalar));
    job(call.dims).run(call, [&](tuner::Team& team) {
      Interleaved own(solve, team.own_memory());
      team.each_problem([&](int64_t group) { own.solve_group(group * Lanes); });
    });
    redo_where_an_inverse_overflowed(solve);
    return tuner::kOk;
  }

 private:
  static tuner::Job job(const int64_t* dims) {
    return tuner::lanes::job<Lanes>(dims[0], dims[1] * (dims[1] + dims[2]), bytes(dims[1], dims[2]));
  }

  // The plans for reading A and B, and then the copies of both, each with room for padding, and a spare vector.
  static int64_t plan_bytes(int64_t n, int64_t k) {
    return Gather::bytes(n, n, Part::lower) + Gather::bytes(n, k, Part::all);
  }
  static int64_t bytes(int64_t n, int64_t k) {
    return plan_bytes(n, k) + tuner::round_up((n + 1) * (n + k + 1) * sizeof(Vector), 64);
  }

  Interleaved(const tuner::Solve<Scalar>& solve, char* memory)
      : solve_(solve),
        n_(solve.n),
        width_(solve.x.width),
        by_rows_(solve.x.row_stride != 1 && n_ > 1),
        spare_(reinterpret_cast<Vector*>(memory + plan_bytes(n_, solve.k))),
        a_{spare_ + 1, tuner::lanes::pitch_for(n_), 1},
        y_{a_.at(n_, 0), by_rows_ ? tuner::lanes::pitch_for(width_) : 1, by_rows_ ? 1 : tuner::lanes::pitch_for(n_)},
        read_a_(memory, solve.a[0], n_, n_, solve.upper ? Part::upper : Part::lower, solve.upper ? a_.reversed(n_) : a_,
                spare_),
        read_b_(memory + Gather::bytes(n_, n_, Part::lower), {nullptr, solve.b.row_stride, solve.b.column_stride}, n_,
                width_, Part::all, y_, spare_) {}

  // Lanes past the batch repeat its last system.
  TUNER_WHOLE void solve_group(int64_t first) {
    const auto system = [=](int64_t lane) { return tuner::lesser(first + lane, solve_.batch - 1); };
    read_a_.read([&](int lane) { return solve_.a[system(lane)].data; });
    tuner::lanes::invert_diagonal(a_, n_, solve_.unitriangular);
    const int64_t steps = (1 + Twice) * n_ * n_ / (2 * Rows) * (solve_.k / Columns + solve_.k % Columns),
                  sides = n_ * solve_.k * sizeof(Vector);
    sweep_.aim(0, solve_.a[system(Lanes)].data, n_ * n_ * sizeof(Vector), steps);
    sweep_.aim(1, solve_.b.column(system(Lanes), 0), sides, steps);
    sweep_.aim(2, solve_.x.column(first, 0), sides, steps);
    const Copy upside_down{y_.at(n_ - 1, 0), -y_.row_stride, y_.column_stride};
    for (int64_t left = 0; left < solve_.k; left += width_) {
      read_b_.read([&](int lane) { return solve_.b.column(system(lane), left); });
      trsm(a_, solve_.upper ? upside_down : y_);
      if (Twice) trsm(a_.transposed().reversed(n_), upside_down);
      const auto start = [&](int lane) { return solve_.x.column(system(lane), left); };
      by_rows_ ? tuner::lanes::scatter<Lanes>(y_.data, n_, width_, y_.row_stride, solve_.x.row_stride, start)
               : tuner::lanes::scatter<Lanes>(y_.data, width_, n_, y_.column_stride, solve_.x.column_stride, start);
    }
  }

  TUNER_WHOLE void trsm(const Copy lower, const Copy y) {
    tuner::lanes::in_pieces<Columns>(0, width_, [&](auto columns, int64_t left) {
      tuner::lanes::trsm<Rows, columns>(
          lower, y, left, 0, 0, n_, sweep_, [&](int64_t i, int64_t j) { return *y.at(i, j); },
          [&](int64_t i, int64_t j, Vector value) { *y.at(i, j) = value; });
    });
  }

  const tuner::Solve<Scalar>& solve_;
  const int64_t n_, width_;
  const bool by_rows_;  // whether X is row-major; its copy has the same order
  Vector* const spare_;
  const Copy a_, y_;  // the first is always lower
  const Gather read_a_, read_b_;
  tuner::Sweep<3, Prefetch> sweep_;
};

}  // namespace triangular
