// Householder reflections I − τ·v·vᵀ: blocked QR, and products with its Q on the gemm and trsm microkernels.
#pragma once
#include "rows.hpp"
#include "tuner/cpu/microkernel.h"

namespace spectral::cpu {

// The reflection that turns a vector into (β, 0, …), as LAPACK chooses it. The vector is scaled by `scales_for`.
template <class Scalar>
struct Reflection {
  // A smaller sum of squares has lost bits to underflow, and counts as zero.
  static constexpr Scalar kLeastSquares = sizeof(Scalar) == 4 ? 0x1p-100 : 0x1p-900;

  TUNER_INLINE Reflection(Scalar first, Scalar squares_of_rest) : beta(first) {
    if (squares_of_rest < kLeastSquares) return;
    const Scalar norm = simd::root(first * first + squares_of_rest);
    beta = __builtin_signbit(first) ? norm : -norm;
    tau = (beta - first) / beta, to_v = 1 / (first - beta);
  }

  Scalar beta, tau = 0, to_v = 0;  // the rest of the vector, times `to_v`, is the rest of v
};

// Q = H₀·H₁·…, where column j of `v` has the vector of Hⱼ, which starts with a 1 in row j.
template <class Scalar, int Lanes>
class Reflectors {
  using Rows = cpu::Rows<Scalar, Lanes>;
  using Vector = typename Rows::Vector;
  // A microtile has a row for each reflection of a block. Only CPUs with the widest vectors surely have 32 registers.
  static constexpr int kBlock = sizeof(Vector) == 64 ? 8 : lesser(Lanes, 4), kStrip = 3;
  static constexpr int kRun = 64;  // long sums go in runs of so many rows, or their rounding errors would pile up
  template <int Vectors>
  using Tile = tuner::Microtile<Vector, kBlock, Vectors>;

 public:
  Reflectors(Arena& arena, int64_t rows, int64_t columns)
      : v(arena, rows, columns), count_(lesser(rows, columns)), grams_(arena, count_, Lanes) {}

  // τ of reflection j. It lies on the diagonal of its block's VᵀV, which substitution does not need.
  Scalar& tau(int64_t j) const { return grams_[j][j % Lanes]; }
  void clear() const { v.clear(), grams_.clear(); }

  // Factors the matrix in `v`, and stores the first min(rows, columns) rows of `r`, which is as wide.
  __attribute__((noinline)) void factor(Matrix<Scalar> r) const {
    // Scaling a column changes neither Q nor any rounding. Row 0 of R holds the scales until their panel's turn.
    for (int64_t column = 0; column < v.columns; column += Lanes) {
      const Vector scales = scales_for<Lanes, Scalar>(v.largest_from(column));
      v.scale_from(column, scales);
      simd::store(r.at(0, column), scales);
    }
    for (int64_t panel = 0; panel < v.columns; panel += Lanes) {
      const Vector unscales = 1 / simd::load<Lanes>(r.at(0, panel));
      for (int64_t i = 0; i < count_; ++i)
        simd::store(r.at(i, panel), i < panel ? v.load(i, panel) * unscales : Vector{});
      if (panel >= count_) continue;
      factor_panel(panel, r, unscales);
      for (int64_t block = panel; block < lesser(panel + Lanes, count_); block += kBlock) {
        prepare(block);
        reflect(block, v, panel + Lanes, false);
      }
    }
  }

  // For reflections that `factor` did not make.
  void prepare() const {
    for (int64_t block = 0; block < count_; block += kBlock) prepare(block);
  }

  // C becomes Q·C. If C is upper triangular, the reflections leave the columns before their own as they are.
  void multiply(Rows c, bool is_triangular) const {
    for (int64_t block = round_up(count_, kBlock) - kBlock; block >= 0; block -= kBlock)
      reflect(block, c, is_triangular ? block - block % Lanes : 0, true);
  }

  Rows v;

 private:
  // A panel is one vector wide. One pass down it applies a reflection, and sums the products that the next one needs.
  void factor_panel(int64_t panel, Matrix<Scalar> r, Vector unscales) const {
    const auto lanes = simd::lane_numbers<Lanes, Scalar>();
    const int count = lesser(Lanes, count_ - panel);
    Vector products = update_below(panel, panel, Vector{}, 0, 0), to_v = {};
    for (int lane = 0; lane < count; ++lane) {
      const int64_t j = panel + lane;
      const Vector row = v.load(j, panel), zero = {};
      const Reflection<Scalar> h(v[j][j], simd::broadcast(products, lane)[0]);
      const Vector w = lanes > lane ? h.tau * (row + products * h.to_v) : zero;
      simd::store(r.at(j, panel), (lanes > lane ? row - w : lanes == lane ? zero + h.beta : zero) * unscales);
      simd::store(v[j] + panel, lanes < lane ? row * to_v : lanes == lane ? zero + 1 : zero);
      tau(j) = h.tau, to_v = lanes == lane ? zero + h.to_v : to_v;
      if (lane + 1 == count || j + 1 == v.rows) break;
      simd::store(v[j + 1] + panel, v.load(j + 1, panel) - v[j + 1][j] * (w * h.to_v));
      products = update_below(j + 1, panel, w * h.to_v, lane, lane + 1);
    }
    for (int64_t i = panel + count; i < v.rows; ++i) simd::store(v[i] + panel, v.load(i, panel) * to_v);
  }

  // Subtracts its own element `lane` times w from each row below row j. It returns the sum of those rows, each times
  // its new element `next`.
  __attribute__((noinline)) Vector update_below(int64_t j, int64_t panel, Vector w, int lane, int next) const {
    const int64_t stride = v.stride;
    Scalar* at = v[j] + panel;
    const auto update_next = [&](Vector& sum) TUNER_INLINE_LAMBDA {
      at += stride;
      const Vector row = simd::load<Lanes>(at) - at[lane] * w;
      simd::store(at, row);
      sum += simd::broadcast(row, next) * row;
    };
    Vector total = {};
    int64_t left = v.rows - j - 1;
    for (; left % 4; --left) update_next(total);
    for (; left > 0; left -= kRun) {
      Vector sums[4] = {};
      for (int64_t i = lesser(left, kRun); i > 0; i -= 4) {
        TUNER_UNROLL
        for (int r = 0; r < 4; ++r) update_next(sums[r]);
      }
      total += (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
    return total;
  }

  // Adds Vᵀ·C to `sums`, for one block of V and one strip of C, which start at the same row.
  template <int Vectors>
  static TUNER_WHOLE void project(const Scalar* block, int64_t block_stride, const Scalar* c, int64_t stride,
                                  int64_t rows, Tile<Vectors>& sums) {
    for (int64_t row = 0; row < rows; row += kRun) {
      Tile<Vectors> run;
      run.template gemm<tuner::Sign::plus>(Matrix<const Scalar>{block + row * block_stride, 1, block_stride},
                                           Matrix<const Scalar>{c + row * stride, stride, 1}, lesser(kRun, rows - row));
      Tile<Vectors>* const kept = simd::afresh(&sums);
      run.for_each([&](Vector& x, int r, int column) { kept->x[r][column] += x; });
    }
  }

  __attribute__((noinline)) void prepare(int64_t block) const {
    const int first = block % Lanes;
    Tile<1> gram;
    project(v[block] + block, v.stride, v[block] + block - first, v.stride, v.rows - block, gram);
    for (int r = 0; r < kBlock; ++r) {
      const Scalar kept = tau(block + r);
      simd::store(grams_[block + r], gram.x[r][0]);
      tau(block + r) = kept;
    }
  }

  // Applies a block's reflections to the columns of C from `first` on, in their order or in reverse.
  __attribute__((noinline)) void reflect(int64_t block, Rows c, int64_t first, bool reversed) const {
    in_strips<Lanes, kStrip>(first, c.columns, [&](auto vectors, int64_t column) {
      Tile<decltype(vectors)::value> y;
      project(v[block] + block, v.stride, c[block] + column, c.stride, v.rows - block, y);
      subtract(block, c.from(block, column), y, reversed);
    });
  }

  // Y holds Vᵀ·C. Substitution in VᵀV turns it into the multiple of each v that C loses.
  template <int Vectors>
  TUNER_WHOLE void subtract(int64_t block, Matrix<Scalar> strip, Tile<Vectors>& y, bool reversed) const {
    constexpr int kWidth = Vectors * Lanes;
    Matrix<Scalar> gram = grams_.from(block, block % Lanes), in_memory{reinterpret_cast<Scalar*>(y.x), kWidth, 1};
    const Matrix<Scalar> in_order{in_memory.at(reversed ? kBlock - 1 : 0, 0), reversed ? -kWidth : kWidth, 1};
    if (reversed) gram = gram.reversed(kBlock);
    const auto load = [](Vector& x, Scalar* at) { x = simd::load<Lanes>(at); };
    const auto store = [](Vector& x, Scalar* at) { simd::store(at, x); };
    Tile<Vectors> tile;
    tile.for_each_in(in_order, load);
    tile.template trsm<tuner::Sign::minus>(gram, [&](int r) TUNER_INLINE_LAMBDA {
      tile.for_each_in_row(r, [&](Vector& x, int) TUNER_INLINE_LAMBDA { x *= *gram.at(r, r); });
    });
    tile.for_each_in(in_order, store);
    const Rows v = this->v;
    for (int64_t row = block; row < v.rows; row += kBlock) {
      const Matrix<Scalar> c{strip.at(row - block, 0), strip.row_stride, 1};
      tile.for_each_in(c, load);
      tile.template gemm<tuner::Sign::minus>(v.from(row, block),
                                             Matrix<Scalar>{simd::afresh(in_memory.data), kWidth, 1}, kBlock);
      tile.for_each_in(c, store);
    }
  }

  int64_t count_;
  Rows grams_;  // row j has the products of vⱼ with the vectors of its panel
};

}  // namespace spectral::cpu
