// Shifted QR iteration on a tridiagonal or a bidiagonal matrix, always in float64.
//
// In the textbook's sweep, each rotation waits for the square root and the division of the one before. But the cosines
// are the leading minors of T − shift, each divided by a norm, and both of those follow recurrences that only multiply
// and add. So a scalar loop runs the recurrences, and vectors then take all the roots and quotients side by side.
#pragma once
#include "rotations.hpp"

namespace spectral::cpu {

template <class Scalar, int Lanes>
class Iteration {
  using Rotations = cpu::Rotations<Scalar, Lanes>;
  static constexpr int kDoubles = Lanes * sizeof(Scalar) / sizeof(double);
  using Doubles = simd::Vector<kDoubles, double>;
  static constexpr int kSweepsPerValue = 30;  // as in LAPACK
  // The matrix is scaled to elements of at most 1, and one below this is noise. That bounds how fast a norm can shrink.
  static constexpr double kFloor = 0x1p-60;
  static constexpr double kBoost = 0x1p150;  // of the minors, whenever their norm has shrunk below 1

 public:
  Iteration(Arena& arena, int n)
      : n_(n), length_(round_up(n + kDoubles + 1, 8)), all_(arena.take<double>(10 * length_)) {}

  double* d() const { return array(0); }  // the diagonal, which becomes the values
  double* e() const { return array(1); }  // the elements beside it

  // Each returns false if the matrix is not finite or does not converge. The rotations may be null.
  bool diagonalise_symmetric(Rotations* vectors) const {
    return iterate(kEpsilon<Scalar> / 4, [&](int first, int last) { symmetric_sweep(first, last, vectors); });
  }

  bool diagonalise_bidiagonal(Rotations* left, Rotations* right) const {
    // In float64, the rounding of a squared shift keeps a cluster's e from falling much below ε.
    const double tolerance = kEpsilon<Scalar> / (sizeof(Scalar) == 4 ? 4 : 1);
    return iterate(tolerance, [&](int first, int last) { bidiagonal_sweep(first, last, left, right); });
  }

 private:
  // The rotation that turns (p, b) into (r, 0).
  struct Rotation {
    TUNER_INLINE Rotation(Doubles p, Doubles b) : r(b == 0 ? p : simd::root(p * p + b * b)), c(p / r), s(b / r) {}
    Doubles r, c, s;
  };

  // Each has room for one element before its first, and for a vector that starts at its last.
  double* array(int number) const { return all_ + number * length_ + 1; }
  TUNER_INLINE static Doubles load(const double* from) { return simd::load<kDoubles>(from); }
  TUNER_INLINE static void store_first(int count, double* to, Doubles x) {
    simd::store(to, simd::is_before<kDoubles, double>(count) ? x : load(to));
  }

  template <class Sweep>
  bool iterate(double tolerance, Sweep sweep) const {
    double *const d = this->d(), *const e = this->e(), largest = 0, zero_if_finite = 0;
    for (int i = n_; i < length_ - 1; ++i) d[i] = e[i - 1] = e[i] = 0;
    for (double* at = array(2) - 1; at < all_ + 10 * length_; ++at) *at = 1;  // idle lanes then meet no slow subnormals
    for (int i = 0; i < n_; ++i) {
      const double size = __builtin_fabs(d[i]) + __builtin_fabs(e[i]);
      largest = size > largest ? size : largest, zero_if_finite += size * 0;
    }
    if (zero_if_finite != 0) return false;
    const double scale = scales_for<2, double>(simd::Vector<2, double>{largest, largest})[0] * 0x1p-42;
    for (int i = 0; i < n_; ++i) d[i] *= scale, e[i] *= scale;
    for (int last = n_ - 1, sweeps_left = kSweepsPerValue * n_; last > 0;) {
      int first = last;
      while (first > 0 && !(__builtin_fabs(e[first - 1]) <=
                            tolerance * (__builtin_fabs(d[first - 1]) + __builtin_fabs(d[first])) + kFloor))
        --first;
      if (first > 0) e[first - 1] = 0;
      if (first == last) {
        --last;
      } else {
        if (sweeps_left-- == 0) return false;
        sweep(first, last);
      }
    }
    for (int i = 0; i < n_; ++i) d[i] /= scale, zero_if_finite += d[i] * 0;
    return zero_if_finite == 0;
  }

  // Wilkinson's: the eigenvalue of [a b; b c] that is nearer to c.
  static double shift_for(double a, double b, double c) {
    const double half = (a - c) / 2;
    return c - b * b / (half + __builtin_copysign(simd::root(half * half + b * b), half));
  }

  TUNER_WHOLE void symmetric_sweep(int first, int last, Rotations* vectors) const {
    double *const d = this->d(), *const e = this->e(), *const minors = array(2), *const norms = array(3);
    double *const pairs = array(4), *const radii = array(5), *const moved = array(6);
    const double shift = shift_for(d[last - 1], e[last - 1], d[last]);
    double before = kBoost, minor = (d[first] - shift) * kBoost, norm = kBoost * kBoost;  // the last is squared
    for (int i = first; i <= last; ++i) {
      if (__builtin_expect(norm < 1, 0)) before *= kBoost, minor *= kBoost, norm *= kBoost * kBoost;
      minors[i] = minor, norms[i] = norm, pairs[i] = before * minor;
      const double squared = e[i] * e[i], next = minor * (d[i + 1] - shift) - rounded(squared * before);
      norm = rounded(minor * minor) + squared * norm, before = minor, minor = next;
    }
    double* const sines = minors;
    for (int i = first; i <= last; i += kDoubles) {
      const Doubles inverse = 1 / simd::root(load(norms + i));
      const Rotation rotation(load(minors + i) * inverse, load(e + i));
      const Doubles gap = (load(d + i + 1) - shift) + load(pairs + i) * inverse * inverse;
      simd::store(moved + i, rotation.s * rotation.s * gap);  // from d[i + 1] to d[i]
      simd::store(radii + i, rotation.r), simd::store(sines + i, rotation.s);
      if (vectors) vectors->note(i - first, rotation.c, rotation.s);
    }
    moved[first - 1] = 0;
    for (int i = first; i < last; i += kDoubles) {
      store_first(last - i, d + i, load(d + i) + (load(moved + i) - load(moved + i - 1)));
      store_first(last - i, e + i, load(sines + i) * load(radii + i + 1));
    }
    d[last] -= moved[last - 1];
    if (vectors) vectors->end_sweep(first, last);
  }

  // The right rotations are those of a sweep on BᵀB, and the left ones those of a sweep on B·Bᵀ. One recurrence gives
  // the minors of both without forming either, and the new B follows by products and quotients alone.
  TUNER_WHOLE void bidiagonal_sweep(int first, int last, Rotations* left, Rotations* right) const {
    double *const d = this->d(), *const e = this->e(), *const minors = array(2), *const norms = array(3);
    double *const left_minors = array(4), *const left_norms = array(5), *const radii = array(6);
    // A zero on the diagonal, or a shift of zero, would let one side's norm vanish beside the other's.
    for (int i = first; i <= last; i += kDoubles) {
      const Doubles x = load(d + i);
      store_first(last + 1 - i, d + i, x * x < kFloor * kFloor ? Doubles{} + kFloor : x);
    }
    const double above = d[last - 1] * d[last - 1] + e[last - 1] * e[last - 1];
    const double shift = shift_for(above, e[last - 1] * d[last], d[last] * d[last]) + kFloor * kFloor;
    double minor = kBoost, left_minor = minor, norm = kBoost * kBoost, left_norm = norm;  // the norms are squared
    for (int i = first; i <= last; ++i) {
      if (__builtin_expect(norm < 1, 0)) {
        minor *= kBoost, left_minor *= kBoost, norm *= kBoost * kBoost, left_norm *= kBoost * kBoost;
      }
      const double d2 = d[i] * d[i], e2 = e[i] * e[i];
      minor = rounded(d2 * minor) - shift * left_minor, left_minor = minor + rounded(e2 * left_minor);
      minors[i] = minor, norms[i] = norm, left_minors[i] = left_minor, left_norms[i] = left_norm;
      norm = rounded(minor * minor) + d2 * e2 * norm;
      left_norm = rounded(left_minor * left_minor) + e2 * (d[i + 1] * d[i + 1]) * left_norm;
    }
    const double last_d = d[last] * simd::root(norms[last] / left_norms[last]);
    for (int i = first; i <= last; i += kDoubles) {
      const Doubles x = load(d + i), y = load(e + i);
      const Rotation of_right(load(minors + i) / simd::root(load(norms + i)), x * y);
      const Rotation of_left(load(left_minors + i) / simd::root(load(left_norms + i)), y * load(d + i + 1));
      store_first(last - i, d + i, x * of_left.r / of_right.r);
      store_first(last - i, e + i, y / of_left.r);
      simd::store(radii + i, of_right.r);
      if (left) left->note(i - first, of_left.c, of_left.s), right->note(i - first, of_right.c, of_right.s);
    }
    for (int i = first; i < last; i += kDoubles) store_first(last - i, e + i, load(e + i) * load(radii + i + 1));
    d[last] = last_d;
    if (left) left->end_sweep(first, last), right->end_sweep(first, last);
  }

  // A product that the compiler may not fuse with a sum, so that it fuses the one that the recurrence waits for.
  TUNER_INLINE static double rounded(double product) {
    simd::keep_in_register(product);
    return product;
  }

  int n_, length_;
  double* all_;
};

}  // namespace spectral::cpu
