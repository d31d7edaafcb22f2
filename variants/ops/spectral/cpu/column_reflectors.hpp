// Recursive Householder QR of a tall matrix that fits in a cache, with vectors down its columns. Nearly all of its
// work, and of the product with its Q, is in two kinds of product on the gemm microkernel.
#pragma once
#include "reflectors.hpp"

namespace spectral::cpu {

// Calls visit(width, first) for pieces that add up to the range. `width` is a constant: Widest, its half, and so on.
template <int Widest, class Visit>
TUNER_INLINE void in_pieces(int64_t first, int64_t end, Visit visit) {
  for (; end - first >= Widest; first += Widest) visit(std::integral_constant<int, Widest>(), first);
  if constexpr (Widest > 1) in_pieces<Widest / 2>(first, end, visit);
}

// Q = H₀·H₁·… = I − V·T·Vᵀ. T is never formed, because multiplying by it is a substitution in VᵀV.
template <class Scalar, int Lanes>
class ColumnReflectors {
  using Rows = cpu::Rows<Scalar, Lanes>;  // each of whose rows holds a column here, except in Y and VᵀV
  using Vector = typename Rows::Vector;
  static constexpr int kTileRows = sizeof(Vector) == 64 ? 6 : 4, kTileVectors = sizeof(Vector) == 64 ? 4 : 3;
  static constexpr int kStrip = kTileVectors * Lanes, kBand = 4 * kStrip;  // in elements of a column

 public:
  // What one thread needs to work on up to so many columns.
  struct Scratch {
    Scratch(Arena& arena, int64_t n, int64_t columns)
        : y(arena, n, columns), top(arena, columns, n), band(arena, columns, kBand), scales(arena.take<Scalar>(n)) {}
    Rows y, top, band;
    Scalar* scales;
  };

  ColumnReflectors(Arena& arena, int64_t m, int64_t n)
      : m_(m),
        n_(n),
        v_(arena.take<Scalar>(n * Rows::stride_for(round_up(m, kStrip))), n, round_up(m, kStrip)),
        gram_(arena, n, n) {}

  int64_t height() const { return m_; }
  Matrix<Scalar> matrix() const { return v_.from().transposed(); }

  // Factors what has been stored in `matrix`, and stores the n × n column-major R.
  void factor(Matrix<Scalar> r, bool for_q, const Scratch& scratch) const {
    scratch.y.clear();
    for (int64_t j = 0; j < n_; ++j) {
      memset(v_[j] + m_, 0, (v_.columns - m_) * sizeof(Scalar));
      // Scaling a column changes neither Q nor any rounding.
      scratch.scales[j] = Rows(v_[j], v_.columns / Lanes, Lanes).normalise();
    }
    factor(0, n_, r, for_q, scratch);
  }

  // Stores Q·C. C has the rows of `top` above zeros, if there is one. It also has a 1 in row `diagonal` + j of each
  // column j, unless that is one of top's rows. If C is upper triangular, so is the Y of Q·C = C − V·Y.
  __attribute__((noinline)) void multiply(Matrix<Scalar> top, int64_t diagonal, bool is_triangular, Matrix<Scalar> to,
                                          int64_t columns, const Scratch& scratch) const {
    const Rows y = scratch.y, band = scratch.band;
    const auto has_one = [&](int64_t j) { return diagonal + j >= (top.data ? n_ : 0) && diagonal + j < m_; };
    y.clear();
    if (top.data) {
      scratch.top.clear();
      copy<Lanes>(top, scratch.top.from().transposed(), n_, columns);
      project(0, n_, scratch.top, 0, columns, ceil_div(n_, Lanes), y.from());
    }
    for (int64_t j = 0; j < columns; ++j)
      for (int64_t i = 0; has_one(j) && i < n_; ++i) y[i][j] += v_[i][diagonal + j];
    substitute(y[n_ - 1], -y.stride, gram_.from().transposed().reversed(n_), n_, columns);
    for (int64_t row = 0; row < m_; row += kBand) {
      const int64_t rows = lesser(kBand, m_ - row);
      subtract<true>(v_.from(0, row), n_, y, band.from(), columns, rows, is_triangular);
      for (int64_t j = 0; j < columns; ++j) {
        for (int64_t i = row; top.data && i < lesser(n_, row + rows); i += Lanes)
          simd::store(band[j] + i - row, band.load(j, i - row) + scratch.top.load(j, i));
        if (has_one(j) && diagonal + j >= row && diagonal + j < row + rows) band[j][diagonal + j - row] += 1;
      }
      copy<Lanes>(band.from().transposed(), to.from(row, 0), rows, columns);
    }
  }

 private:
  // The products of the two halves' vectors are needed only if all of these reflections are to be applied together.
  void factor(int64_t first, int64_t end, Matrix<Scalar> r, bool is_applied, const Scratch& scratch) const {
    if (end - first == 1) return reflect(first, r.at(0, first), 1 / scratch.scales[first]);
    const int64_t half = (end - first + 1) / 2, middle = first + (half > 4 ? round_up(half - 2, 4) : half);
    const int64_t vectors = ceil_div(m_, Lanes), top = first - first % kStrip;
    factor(first, middle, r, true, scratch);
    project(first, middle, v_, middle, end, vectors, scratch.y.from());
    substitute(scratch.y.data, scratch.y.stride, gram_.from(first, first), middle - first, end - middle);
    subtract<false>(v_.from(first, top), middle - first, scratch.y, v_.from(middle, top), end - middle, m_ - top,
                    false);
    factor(middle, end, r, is_applied, scratch);
    if (is_applied) project(middle, end, v_, first, middle, vectors, gram_.from(middle, first));
  }

  // Moves column j of R out of the matrix, and leaves the vector of its reflection.
  __attribute__((noinline)) void reflect(int64_t j, Scalar* r, Scalar unscale) const {
    Scalar *const v = v_[j], first = v[j];
    for (int64_t i = 0; i < j; ++i) r[i] = v[i] * unscale;
    memset(v, 0, (j + 1) * sizeof(Scalar)), memset(r + j, 0, (n_ - j) * sizeof(Scalar));
    const Reflection<Scalar> h(first, dot<Lanes>(v, v, v_.columns));
    multiply_by<Lanes>(h.to_v, v, v_.columns);
    v[j] = 1, r[j] = h.beta * unscale, gram_[j][j] = h.tau;
  }

  // Stores Vᵀ·C, for a range of the columns of each. Only the first so many vectors of a column count.
  TUNER_WHOLE void project(int64_t first, int64_t end, Rows c, int64_t c_first, int64_t c_end, int64_t vectors,
                           Matrix<Scalar> to) const {
    const int64_t top = first / Lanes;
    const auto from_top = [&](Rows x, int64_t column) {
      return Matrix<const Vector>{reinterpret_cast<const Vector*>(x[column]) + top, x.stride / Lanes, 1};
    };
    in_pieces<kTileRows>(first, end, [&](auto rows, int64_t i) {
      in_pieces<kTileVectors>(c_first, c_end, [&](auto columns, int64_t j) {
        tuner::Microtile<Vector, decltype(rows)::value, decltype(columns)::value> tile;
        tile.template gemm<tuner::Sign::plus>(from_top(v_, i), from_top(c, j).transposed(), vectors - top);
        tile.for_each(
            [&](Vector& x, int r, int s) { *to.at(i - first + r, j - c_first + s) = sum_of<Lanes, Scalar>(x); });
      });
    });
  }

  // Forward substitution in the rows of Y, which turns Vᵀ·C into the multiple of each v that C loses.
  static TUNER_WHOLE void substitute(Scalar* first_row, int64_t stride, Matrix<Scalar> gram, int64_t count,
                                     int64_t columns) {
    in_strips<Lanes, 4>(0, columns, [&](auto vectors, int64_t column) {
      const Matrix<Scalar> y{first_row + column, stride, 1};
      for (int64_t i = 0; i < count; ++i) {
        tuner::Microtile<Vector, 1, decltype(vectors)::value> row;
        row.template gemm<tuner::Sign::minus>(gram.from(i, 0), y, i);
        row.for_each_in(y.from(i, 0),
                        [&](Vector& x, Scalar* at) { simd::store(at, (simd::load<Lanes>(at) + x) * *gram.at(i, i)); });
      }
    });
  }

  // C −= V·Y, or else C = −V·Y. Both V and C are transposed, and `count` is the number of V's columns.
  template <bool FromZero>
  static TUNER_WHOLE void subtract(Matrix<Scalar> v, int64_t count, Rows y, Matrix<Scalar> c, int64_t columns,
                                   int64_t rows, bool is_triangular) {
    for (int64_t row = 0; row < rows; row += kStrip) {
      in_pieces<kTileRows>(0, columns, [&](auto width, int64_t j) {
        tuner::Microtile<Vector, decltype(width)::value, kTileVectors> tile;
        tile.template gemm<tuner::Sign::minus>(y.from(0, j).transposed(), Matrix<Scalar>{v.data + row, v.row_stride, 1},
                                               is_triangular ? j + width : count);
        tile.for_each_in(Matrix<Scalar>{c.at(j, 0) + row, c.row_stride, 1},
                         [](Vector& x, Scalar* at) { simd::store(at, FromZero ? x : simd::load<Lanes>(at) + x); });
      });
    }
  }

  int64_t m_, n_;
  Rows v_;
  Rows gram_;  // the lower triangle of VᵀV, with each τ on the diagonal
};

}  // namespace spectral::cpu
