// `packed`: large products. Each thread takes a window of D, and packs the blocks of B for it into its own L2 cache,
// so threads never wait for each other.
#pragma once
#include "blocks.hpp"
#include "grid.hpp"

namespace matmul {

// A block of B has about BlockKiB.
template <class Scalar, int Rows, int BlockKiB>
class Packed : public tuner::CpuFamily {
  using Loops = Blocks<Scalar, Rows, most_vectors(Rows)>;
  static constexpr int kDepth = 256;  // a deeper block is hardly faster, and its sums are less accurate
  static constexpr int kWidth = Loops::kWidth,
                       kColumns = round_up(BlockKiB * 1024 / int(sizeof(Scalar)) / kDepth, kWidth);

 public:
  static bool supports(const int64_t*) { return true; }

  static int64_t workspace(const int64_t* dims, int threads) { return job(dims).workspace(threads); }

  static int run(const tuner::Call& call) {
    const Operands<Scalar> product(call);
    const Batch<Scalar> batch = Batch<Scalar>::of(product);
    const tuner::Job all = job(call.dims);
    const Grid alone(product.m, product.n, 1);
    const Grid shared(product.m, product.n, 1, lesser(call.threads, all.pieces), Rows, kWidth);
    // The rows of A are good as they lie, if they are contiguous.
    const bool packs_a = product.a.first.row_stride == 1 && product.a.first.column_stride > Rows;
    all.run(call, [&](tuner::Team& team) {
      Scalar* const packed_b = reinterpret_cast<Scalar*>(team.own_memory());
      Loops loops({even(product.k, kDepth, 4), even(product.n, kColumns, kWidth), packs_a, true, false},
                  packed_b + block_size(call.dims), packed_b);
      team.each_problem([&](int64_t matrix) {
        const Grid& grid = team.is_shared() ? shared : alone;
        grid.each_piece(team, [&](int64_t i, int64_t j, int64_t) {
          loops.multiply(batch.window(matrix, i, j, grid.rows, grid.columns));
        });
      });
    });
    return tuner::kOk;
  }

 private:
  // The size of blocks that are nearly equal, and no more than are needed.
  static int64_t even(int64_t all, int most, int step) { return round_up(ceil_div(all, ceil_div(all, most)), step); }

  static int64_t block_size(const int64_t* dims) { return lesser(dims[3], kDepth) * even(dims[2], kColumns, kWidth); }

  static tuner::Job job(const int64_t* dims) {
    const int64_t elements = block_size(dims) + Loops::kStrips * Loops::strip_size(lesser(dims[3], kDepth));
    return {dims[0], dims[0] * effort<Scalar>(dims), int64_t(elements * sizeof(Scalar)), 0,
            most_pieces(effort<Scalar>(dims))};
  }
};

}  // namespace matmul
