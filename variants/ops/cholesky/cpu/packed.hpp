// `packed`: Cholesky by square blocks on a packed copy, and how threads share them.
//
// Each element sees the same operations in the same order however the work is shared, so the thread count
// never changes a result.
#pragma once
#include "blocks.hpp"

namespace cholesky {

// With `matrices`, whole rounds go a matrix to a thread, and only those left over are shared by all threads.
// With `blocks`, every matrix is, so that there is one copy in the cache and not one for each thread.
enum class Sharing { matrices, blocks };

template <class Scalar, int Lanes, int Vectors, int Columns, int Block, int Depth, Sharing sharing>
class Packed : public tuner::CpuFamily {
  using Matrix = Blocks<Scalar, Lanes, Vectors, Columns, Block, Depth>;

 public:
  static bool supports(const int64_t* dims) { return dims[0] >= 1 && dims[1] >= 1 && dims[1] < 1 << 24; }

  static int64_t workspace(const int64_t* dims, int threads) { return job(dims).workspace(threads); }

  static int run(const tuner::Call& call) {
    const Batch<Scalar> batch(call);
    job(call.dims).run(call, [&](tuner::Team& team) {
      team.each_problem([&](int64_t matrix) { potrf(batch, matrix, team); });
    });
    return tuner::kOk;
  }

 private:
  static int64_t edge(int64_t n) { return ceil_div(n, Matrix::kBlock); }
  static int64_t blocks(int64_t n) { return edge(n) * (edge(n) + 1) / 2; }

  // A matrix's memory holds its copy, and then a counter for each row of blocks.
  static tuner::Job job(const int64_t* dims) {
    const int64_t n = dims[1], bytes = Matrix::size(n) * sizeof(Scalar) + tuner::Progress::bytes(edge(n));
    const double padded = round_up(n, Matrix::kRows);
    tuner::Job job{dims[0], 2.0 * dims[0] * padded * padded * padded, 0, bytes};
    job.pieces = edge(n) < 3 ? 1 : blocks(n);  // below three rows of blocks, each block needs the one before
    job.shares_all = sharing == Sharing::blocks;
    job.may_use_stack = true;
    return job;
  }

  // Blocks are handed out column by column, and each waits only for the blocks that it needs. So threads look ahead
  // into the next column while the last block of this one is under way.
  static void potrf(const Batch<Scalar>& batch, int64_t matrix, tuner::Team& team) {
    const int64_t rows = edge(batch.n);
    Scalar* const copy = reinterpret_cast<Scalar*>(team.problem_memory());
    const tuner::Progress finished(copy + Matrix::size(batch.n), rows, team);
    Matrix own(batch, matrix, copy);
    int64_t column = 0, diagonal = 0;  // a column, and the number of its first block
    team.each_piece(blocks(batch.n), [&](int64_t block) {
      for (; block - diagonal >= rows - column; ++column) diagonal += rows - column;
      own.potrf(column + block - diagonal, column, finished);
    });
  }
};

}  // namespace cholesky
