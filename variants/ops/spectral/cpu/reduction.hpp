// Reduces a square matrix to tridiagonal or bidiagonal form by reflections from both sides. It is small enough for a
// cache, so there are no blocks: one pass applies a step's update, and sums the product that the next step needs.
#pragma once
#include "reflectors.hpp"

namespace spectral::cpu {

// The reflections from one side, and later their product.
template <class Scalar, int Lanes>
struct Basis {
  Basis(Arena& arena, int64_t n) : vectors(arena, n, n), taus(arena.take<Scalar>(n)) {}

  // Row j has a vector from its element j on. This makes it that of a reflection, and returns β.
  Scalar reflect(int64_t j) const {
    Scalar *const v = vectors[j], first = v[j];
    const int64_t from = j - j % Lanes, end = round_up(vectors.columns, Lanes);
    simd::store(v + from, simd::is_before<Lanes, Scalar>(j - from + 1) ? 0 : vectors.load(j, from));
    const Reflection<Scalar> h(first, dot<Lanes>(v + from, v + from, end - from));
    for (int64_t i = from; i < end; i += Lanes) {
      const auto is_first = simd::lane_numbers<Lanes, Scalar>() == int(j - i);
      simd::store(v + i, is_first ? 1 : vectors.load(j, i) * h.to_v);
    }
    taus[j] = h.tau;
    return h.beta;
  }

  Rows<Scalar, Lanes> vectors;  // each in a row
  Scalar* taus;
};

template <class Scalar, int Lanes>
class Reduction {
  using Rows = cpu::Rows<Scalar, Lanes>;
  using Basis = cpu::Basis<Scalar, Lanes>;
  using Vector = typename Rows::Vector;
  static constexpr int kStrip = sizeof(Vector) == 64 ? 4 : 3;

 public:
  Reduction(Arena& arena, int64_t n) : n_(n), end_(round_up(n, Lanes)), work_(arena, n, n), sums_(arena, 4, n) {}

  // Each of these two stores the diagonal in d, and the one beside it in e. They are of A times the power of two that
  // it returns. A is Q·T·Qᵀ, or else left·B·rightᵀ.
  Scalar tridiagonalise(Matrix<const Scalar> lower, const Basis& q, double* d, double* e) const {
    const Rows a = work_.v;
    a.clear(), q.vectors.clear();
    copy<Lanes>(lower, q.vectors.from(), n_, n_);
    copy<Lanes>(lower.transposed(), a.from(), n_, n_);
    for (int64_t i = 0; i < n_; ++i) {
      for (int64_t j = 0; j < i; j += Lanes)
        simd::store(a[i] + j, simd::is_before<Lanes, Scalar>(i - j) ? q.vectors.load(i, j) : a.load(i, j));
    }
    const Scalar scale = a.normalise();
    q.vectors.clear(), sums_.clear(), q.taus[0] = 0;
    Scalar *w = sums_[0], *next_w = sums_[1];
    // A − v·wᵀ − w·vᵀ is pending at the start of each step.
    for (int64_t j = 0;; ++j, std::swap(w, next_w)) {
      const Scalar* const v = q.vectors[j];
      d[j] = a[j][j] - 2 * v[j] * w[j];
      if (j + 1 == n_) return scale;
      const int64_t from = (j + 1) - (j + 1) % Lanes;
      Scalar* const next = q.vectors[j + 1];
      combine(next, from, a[j], v[j], w, w[j], v);
      e[j] = q.reflect(j + 1);
      const Scalar tau = q.taus[j + 1];
      update(j + 1, from, {v, w, w, v}, next, tau, next_w);
      combine(next_w, from, next_w, tau / 2 * dot<Lanes>(next_w + from, next + from, end_ - from), next, 0, next);
    }
  }

  Scalar bidiagonalise(Matrix<const Scalar> square, const Basis& left, const Basis& right, double* d, double* e) const {
    const Rows a = work_.v;
    a.clear();
    copy<Lanes>(square, a.from(), n_, n_);
    const Scalar scale = a.normalise();
    left.vectors.clear(), right.vectors.clear(), sums_.clear(), right.taus[0] = 0;
    Scalar *w = sums_[0], *next_w = sums_[1], *const x = sums_[2];
    const Scalar* u = sums_[3];
    // A − u·wᵀ − x·vᵀ is pending at the start of each step.
    for (int64_t j = 0;; ++j, std::swap(w, next_w)) {
      const Scalar* const v = right.vectors[j];
      Scalar* const next_u = left.vectors[j];
      for (int64_t i = j; i < n_; ++i) next_u[i] = a[i][j];
      combine(next_u, j - j % Lanes, next_u, w[j], u, v[j], x);
      d[j] = left.reflect(j);
      if (j + 1 == n_) return scale;
      const int64_t from = (j + 1) - (j + 1) % Lanes;
      update(j, from, {u, w, x, v}, next_u, left.taus[j], next_w);
      Scalar* const next_v = right.vectors[j + 1];
      combine(next_v, from, a[j], 1, next_w, 0, next_w);
      e[j] = right.reflect(j + 1);
      const Scalar tau = right.taus[j + 1], overlap = dot<Lanes>(next_w + from, next_v + from, end_ - from);
      multiply(j + 1, from, next_v, x);
      for (int64_t i = from; i < end_; i += Lanes)
        simd::store(x + i, tau * (simd::load<Lanes>(x + i) - overlap * simd::load<Lanes>(next_u + i)));
      u = next_u;
    }
  }

  // Replaces the reflections with the columns of their product, each in a row.
  void accumulate(const Basis& basis) const {
    const Rows rows = basis.vectors;
    work_.clear();
    copy<Lanes>(rows.from().transposed(), work_.v.from(), n_, n_);
    rows.clear();
    for (int64_t j = 0; j < n_; ++j) work_.tau(j) = basis.taus[j], rows[j][j] = 1;
    work_.prepare();
    work_.multiply(rows, true);
    copy<Lanes>(rows.from().transposed(), work_.v.from(), n_, n_);
    copy<Lanes>(work_.v.from(), rows.from(), n_, n_);
  }

  // A matrix that is free between the calls above.
  Rows spare() const { return work_.v; }

 private:
  struct RankTwo {
    const Scalar *column, *row, *other_column, *other_row;
  };

  // to = x − b·y − c·z
  TUNER_INLINE void combine(Scalar* to, int64_t from, const Scalar* x, Scalar b, const Scalar* y, Scalar c,
                            const Scalar* z) const {
    for (int64_t i = from; i < end_; i += Lanes)
      simd::store(to + i, simd::load<Lanes>(x + i) - b * simd::load<Lanes>(y + i) - c * simd::load<Lanes>(z + i));
  }

  // Subtracts the pending update from the rows from `top` on, and stores τ·uᵀ·A in w.
  TUNER_WHOLE void update(int64_t top, int64_t from, RankTwo pending, const Scalar* u, Scalar tau, Scalar* w) const {
    const Rows a = work_.v;
    in_strips<Lanes, kStrip>(from, n_, [&](auto vectors, int64_t first) {
      constexpr int kVectors = decltype(vectors)::value;
      Vector row[kVectors], other_row[kVectors], sums[kVectors] = {};
      TUNER_UNROLL
      for (int c = 0; c < kVectors; ++c) {
        row[c] = simd::load<Lanes>(pending.row + first + c * Lanes);
        other_row[c] = simd::load<Lanes>(pending.other_row + first + c * Lanes);
      }
      for (int64_t i = top; i < a.rows; ++i) {
        const Scalar left = pending.column[i], other_left = pending.other_column[i], weight = u[i];
        TUNER_UNROLL
        for (int c = 0; c < kVectors; ++c) {
          const Vector x = a.load(i, first + c * Lanes) - left * row[c] - other_left * other_row[c];
          simd::store(a[i] + first + c * Lanes, x);
          sums[c] += weight * x;
        }
      }
      TUNER_UNROLL
      for (int c = 0; c < kVectors; ++c) simd::store(w + first + c * Lanes, tau * sums[c]);
    });
  }

  // x = A·v, in the rows from `top` on.
  TUNER_WHOLE void multiply(int64_t top, int64_t from, const Scalar* v, Scalar* x) const {
    constexpr int kTogether = lesser(Lanes, 4);
    const Rows a = work_.v;
    for (int64_t i = top - top % kTogether; i < a.rows; i += kTogether) {
      Vector sums[kTogether] = {};
      for (int64_t j = from; j < a.columns; j += Lanes) {
        TUNER_UNROLL
        for (int r = 0; r < kTogether; ++r) sums[r] += a.load(i + r, j) * simd::load<Lanes>(v + j);
      }
      TUNER_UNROLL
      for (int r = 0; r < kTogether; ++r) x[i + r] = sum_of<Lanes, Scalar>(sums[r]);
    }
  }

  int64_t n_, end_;
  Reflectors<Scalar, Lanes> work_;
  Rows sums_;
};

}  // namespace spectral::cpu
