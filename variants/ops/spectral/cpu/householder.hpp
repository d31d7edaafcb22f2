// The family `householder`, which gives each matrix to one thread, with vectors along its rows.
#pragma once
#include "solvers.hpp"

namespace spectral::cpu {

template <class Scalar, int Lanes>
class WholeQr {
  using Rows = cpu::Rows<Scalar, Lanes>;

 public:
  static bool supports(int64_t, int64_t) { return true; }

  WholeQr(Arena& arena, int64_t m, int64_t n)
      : reflectors_(arena, m, n), r_(arena, lesser(m, n), n), slab_(arena, m, widest_slab(r_.rows)) {}

  int64_t pieces() const { return 1; }
  int64_t own_bytes() const { return 0; }
  Matrix<Scalar> r() const { return r_.from(); }

  void factor(Matrix<const Scalar> a, bool, tuner::Team&) const {
    reflectors_.clear();
    copy<Lanes>(a, reflectors_.v.from(), slab_.rows, r_.columns);
    reflectors_.factor(r());
  }

  void store_q(Matrix<Scalar> q, int64_t columns, Matrix<Scalar> x, tuner::Team&) const {
    in_slabs(r_.rows, columns, x, [&](int64_t first, int64_t width, Matrix<Scalar> top, bool is_triangular) {
      const Rows slab(slab_.data, slab_.rows, width);
      slab.clear();
      for (int64_t j = 0; j < width; ++j) slab[first + j][j] = 1;
      if (top.data) copy<Lanes>(top, slab.from(), width, width);
      reflectors_.multiply(slab, is_triangular);
      copy<Lanes>(slab.from(), q.from(0, first), slab.rows, width);
    });
  }

 private:
  Reflectors<Scalar, Lanes> reflectors_;
  Rows r_, slab_;
};

}  // namespace spectral::cpu
