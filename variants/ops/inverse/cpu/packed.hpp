// `packed`: the result in panels of columns, for larger matrices. Threads can share one matrix.
#pragma once
#include "tuner/cpu/panel.h"
#include "tuner/cpu/triangle.h"

namespace inverse {

using tuner::ceil_div;
using tuner::lesser;

// Both ops solve with Lᵀ. Their substitutions count rows from the bottom, which makes that a lower triangle.
template <class Scalar>
tuner::Matrix<const Scalar> reversed_transpose(const tuner::Call& call, int64_t matrix) {
  return tuner::Matrices<const Scalar>(call.buffers[0], call.strides)[matrix].transposed().reversed(call.dims[1]);
}

// What the two ops share. `Method` gives the memory that a matrix needs, and computes one result.
template <class Method, class Scalar, int Width>
struct ByPanels : tuner::CpuFamily {
  static bool supports(const int64_t* dims) { return dims[0] >= 1 && dims[1] >= 1 && dims[1] < 1 << 24; }

  static int64_t workspace(const int64_t* dims, int threads) { return job(dims).workspace(threads); }

  static int run(const tuner::Call& call) {
    const int64_t size = call.dims[1] * call.dims[1];
    Scalar* const results = static_cast<Scalar*>(call.buffers[Method::kInputs]);
    tuner::ask_for_huge_pages(results, call.dims[0] * size * sizeof(Scalar));
    job(call.dims).run(call, [&](tuner::Team& team) {
      team.each_problem([&](int64_t matrix) { Method::compute(call, matrix, results + matrix * size, team); });
    });
    return tuner::kOk;
  }

  // Aims the sweep at the next matrix's result and inputs.
  template <class Sweep>
  static Sweep sweep_for(const tuner::Call& call, int64_t matrix, int64_t steps) {
    const int64_t size = call.dims[1] * call.dims[1], next = lesser(matrix + 1, call.dims[0] - 1);
    Sweep sweep;
    sweep.aim(0, static_cast<Scalar*>(call.buffers[Method::kInputs]) + next * size, size * sizeof(Scalar), steps);
    for (int input = 0; input < Method::kInputs; ++input)
      sweep.aim(1 + input, static_cast<Scalar*>(call.buffers[input]) + next * call.strides[3 * input],
                size * sizeof(Scalar), steps);
    return sweep;
  }

 private:
  static tuner::Job job(const int64_t* dims) {
    const int64_t n = dims[1];
    return {dims[0], 2.0 / 3 * dims[0] * n * n * (n + 2 * Width), Method::own_bytes(n), Method::matrix_bytes(n),
            ceil_div(n, Width)};
  }
};

// W = L⁻¹, and then Wᵀ·W, which stays positive definite under rounding. As in LAPACK, W is found row by row, so that
// W·L is close to I. Found column by column, it would leave errors in the result that are up to a hundred times larger.
template <class Scalar, int Lanes, int Vectors, int Rows, bool Packs, int Prefetch>
struct PackedInverse : ByPanels<PackedInverse<Scalar, Lanes, Vectors, Rows, Packs, Prefetch>, Scalar, Lanes * Vectors> {
  using Panel = tuner::Panel<Scalar, Lanes, Vectors, Rows>;
  using Triangle = tuner::Triangle<Scalar, Rows, Packs>;
  using Sweep = tuner::Sweep<2, Prefetch>;
  static constexpr int kInputs = 1, kWidth = Panel::kWidth;
  static constexpr int kDepth = 256;  // rows of two panels that stay in the cache while a block's tiles pass over them
  static_assert(kWidth % Rows == 0, "a panel must start where a strip does");

  // Each panel of W's columns is kept from its diagonal down.
  static int64_t rows_before(int64_t n, int64_t panel) { return panel * n - panel * (panel - 1) / 2 * kWidth; }
  static int64_t matrix_bytes(int64_t n) {
    return Triangle::bytes(n) + Panel::bytes(rows_before(n, ceil_div(n, kWidth)));
  }
  static int64_t own_bytes(int64_t n) { return Panel::bytes(n + kWidth); }

  static void compute(const tuner::Call& call, int64_t matrix, Scalar* result, tuner::Team& team) {
    const int64_t n = call.dims[1], panels = ceil_div(n, kWidth);
    const Triangle lower(reversed_transpose<Scalar>(call, matrix), n, false, panels, team.problem_memory(), team);
    const Panel own{reinterpret_cast<Scalar*>(team.own_memory())};
    Scalar* const stored = reinterpret_cast<Scalar*>(team.problem_memory() + Triangle::bytes(n));
    const auto w = [=](int64_t panel) { return Panel{stored + (rows_before(n, panel) - panel * kWidth) * kWidth}; };
    Sweep sweep = PackedInverse::template sweep_for<Sweep>(call, matrix, n * n * panels / (3 * Rows));

    // Rows [top, bottom) of W are the columns of the thread's own panel. The longest come first.
    team.each_piece(panels, [&](int64_t piece) {
      const int64_t bottom = n - piece * kWidth, rows = lesser(kWidth, bottom), top = bottom - rows;
      memset(own.data, 0, Panel::bytes(tuner::round_up(bottom, kWidth)));
      for (int64_t r = 0; r < rows; ++r) own.row(top + r)[r] = 1;
      Panel::with_vectors(rows, [&](auto count) {
        own.reversed(n).template trsm<count>(lower, n - bottom, n - bottom, n, 1, sweep);
      });
      for (int64_t left = 0; left < bottom; left += kWidth) {
        const int64_t above =
            left > top ? left - top : 0;  // rows that have only zeros in this panel of W, and are not kept
        Panel{own.row(left) + above}.drain(
            rows - above, [&](int64_t r) { return w(left / kWidth).row(top + above + r); }, 1, 0, kWidth);
      }
    });

    team.each_piece(panels, [&](int64_t panel) {
      const int64_t left = panel * kWidth, columns = lesser(kWidth, n - left);
      for (int64_t top = left; top < n; top += kWidth) {
        const int64_t rows = lesser(kWidth, n - top);
        Panel::with_vectors(columns,
                            [&](auto count) { multiply<count>(own, w(top / kWidth), w(panel), top, n, sweep); });
        own.drain(columns, [&](int64_t c) { return result + top * n + left + c; }, n, 0, rows);
        if (top > left) own.drain(columns, [&](int64_t c) { return result + (left + c) * n + top; }, 1, 0, rows);
      }
    });
  }

  // block = oneᵀ · other, where `one` starts at row `top`.
  template <int Count>
  TUNER_WHOLE static void multiply(Panel block, Panel one, Panel other, int64_t top, int64_t n, Sweep& sweep) {
    static_assert(kDepth >= kWidth, "every tile must begin in the first run");
    for (int64_t first = top; first < n; first += kDepth) {
      const int64_t last = lesser(n, first + kDepth);
      // With Packs, W is too large for the cache, so a run's tiles prefetch the next run instead of the next matrix.
      // What follows a panel's last run in memory is the next panel.
      tuner::Sweep<1, tuner::kIntoL2> next_run;
      next_run.aim(0, one.row(last), Panel::bytes(kDepth), (last - first) * (kWidth / Rows));
      for (int64_t i = 0; i < lesser(kWidth, n - top); i += Rows) {
        const auto run = [&](auto& ahead) TUNER_INLINE_LAMBDA {
          return Panel{other.data}.template gemm<Count>({one.data + i, 1, kWidth}, Rows, first == top ? top + i : first,
                                                        last, ahead);
        };
        (Packs ? run(next_run) : run(sweep)).for_each_in(Panel{block.data}.rows_from(i), [&](auto& value, Scalar* sum) {
          tuner::simd::store(sum, first == top ? value : value + tuner::simd::load<Lanes>(sum));
        });
      }
    }
  }
};

// The factorisation run in reverse. Column i of S solves Lᵀ·s = g / 2 from row i upwards, where g is row i of G. Its
// rows below i are known by symmetry, from the columns to its right. So panels go from right to left, and each can
// start as soon as those before it have solved its own rows.
template <class Scalar, int Lanes, int Vectors, int Rows, bool Packs, int Prefetch>
struct PackedBackward
    : ByPanels<PackedBackward<Scalar, Lanes, Vectors, Rows, Packs, Prefetch>, Scalar, Lanes * Vectors> {
  using Panel = tuner::Panel<Scalar, Lanes, Vectors, Rows>;
  using Triangle = tuner::Triangle<Scalar, Rows, Packs>;
  using Sweep = tuner::Sweep<3, Prefetch>;
  static constexpr int kInputs = 2, kWidth = Panel::kWidth;
  static_assert(kWidth % Rows == 0, "a panel must start where a strip does");

  static int64_t matrix_bytes(int64_t n) { return Triangle::bytes(n) + tuner::Progress::bytes(ceil_div(n, kWidth)); }
  static int64_t own_bytes(int64_t n) { return Panel::bytes(n); }

  static void compute(const tuner::Call& call, int64_t matrix, Scalar* result, tuner::Team& team) {
    const int64_t n = call.dims[1], panels = ceil_div(n, kWidth);
    const auto gradient = tuner::Matrices<const Scalar>(call.buffers[1], call.strides + 3)[matrix];
    const Triangle lower(reversed_transpose<Scalar>(call, matrix), n, false, panels, team.problem_memory(), team);
    // For each panel, the last block of rows that it has written. Blocks are counted as panels are.
    const tuner::Progress written(team.problem_memory() + Triangle::bytes(n), panels, team);
    const Panel own{reinterpret_cast<Scalar*>(team.own_memory())};
    Sweep sweep = PackedBackward::template sweep_for<Sweep>(call, matrix, n * n * panels / (3 * Rows));

    team.each_piece(panels, [&](int64_t panel) {
      const int64_t right = n - panel * kWidth, columns = lesser(kWidth, right), left = right - columns;
      const auto down_columns = [&](int64_t c) { return result + left + c; };
      const auto along_rows = [&](int64_t c) { return result + (left + c) * n; };
      own.fill(columns, [&](int64_t c) { return gradient.at(left + c, 0); }, gradient.column_stride, 0, right);
      for (int64_t earlier = 0; earlier < panel; ++earlier) written.wait(earlier, panel);
      own.fill(columns, down_columns, n, right, n);
      Panel::with_vectors(columns,
                          [&](auto count) { solve_square<count>(lower, own.reversed(n), n - right, columns, sweep); });
      own.drain(columns, down_columns, n, left, right);
      for (int64_t block = panel + 1; block < panels; ++block) {
        const int64_t first = block * kWidth, last = lesser(n, first + kWidth);
        own.reversed(n).template trsm<Vectors>(lower, 0, first, last, 0.5, sweep);
        own.drain(columns, down_columns, n, n - last, n - first);
        own.drain(columns, along_rows, 1, n - last, n - first);
        written.set(panel, block);
      }
    });
  }

  // The `size` rows from `top` on, which make the panel's own square of S. Row top + r and column size − 1 − r meet on
  // its diagonal.
  template <int Count>
  TUNER_WHOLE static void solve_square(const Triangle& lower, Panel panel, int64_t top, int64_t size, Sweep& sweep) {
    for (int64_t i = top; i < top + size; i += Rows)
      panel.template subtract<Count>(lower.strip(i), i, lesser(Rows, top + size - i), 0, top, 0.5, sweep);
    // Each row's elements right of the diagonal need only the rows before it. Their mirror images then give the
    // diagonal.
    for (int64_t i = top, diagonal = size - 1; diagonal >= 0; ++i, --diagonal) {
      const tuner::Matrix<const Scalar> strip = lower.strip(i / Rows * Rows);
      const Scalar *const own = strip.at(i % Rows, 0), inverse = lower.inverse(i);
      Scalar* const row = panel.row(i);
      const Scalar given = row[diagonal];
      tuner::Microtile<typename Panel::Vector, 1, Count> sums;
      sums.template gemm<tuner::Sign::plus>(strip.from(i % Rows, top), panel.rows_from(top), i - top);
      sums.for_each([&](auto& sum, int, int v) {
        tuner::simd::store(row + v * Lanes, (tuner::simd::load<Lanes>(row + v * Lanes) - sum) * inverse);
      });
      Scalar sum = 0;
      for (int64_t k = top, mirror = size - 1; k < i; ++k, --mirror) {
        panel.row(k)[diagonal] = row[mirror];
        sum += row[mirror] * own[k * strip.column_stride];
      }
      row[diagonal] = (given - sum) * inverse;
    }
  }
};

}  // namespace inverse
