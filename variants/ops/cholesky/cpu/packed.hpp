// `packed`: Cholesky by square blocks on a packed copy, and how threads share them.
//
// Each element sees the same operations in the same order however the work is shared, so the thread count
// never changes a result.
#pragma once
#include "blocks.hpp"
#include "tuner/cpu/threads.h"

namespace cholesky {

// With `matrices`, whole rounds go a matrix to a thread, and only those left over are shared by all threads.
// With `blocks`, every matrix is, so that there is one copy in the cache and not one for each thread.
enum class Sharing { matrices, blocks };

template <class Scalar, int Lanes, int Vectors, int Columns, int Block, int Depth, Sharing sharing>
class Packed : public tuner::CpuFamily {
  using Matrix = Blocks<Scalar, Lanes, Vectors, Columns, Block, Depth>;
  static constexpr double kSmallestJob = 1 << 18;  // in batch · n³: about what waking a thread costs
  static constexpr int kOnStack = (1 << 14) / sizeof(Scalar);  // a copy this small needs no workspace

 public:
  static bool supports(const int64_t* dims) { return dims[0] >= 1 && dims[1] >= 1 && dims[1] < 1 << 24; }

  // A counter for each row of blocks, then the copies.
  static int64_t workspace(const int64_t* dims, int threads) {
    if (Matrix::size(dims[1]) <= kOnStack) return 0;
    const int64_t alone = unshared(dims, threads);
    return sizeof(Scalar) * (counters(dims[1]) + (alone ? lesser(threads, alone) : 1) * Matrix::size(dims[1]));
  }

  static int run(const tuner::Call& call) {
    const Batch<Scalar> batch(call);
    const double padded = round_up(batch.n, Matrix::kRows);
    const int threads = batch.size * padded * padded * padded < kSmallestJob ? 1 : call.threads;
    const int64_t alone = unshared(call.dims, call.threads);
    tuner::ask_for_huge_pages(call.workspace, workspace(call.dims, call.threads));
    if (const int team = lesser(threads, alone); team > 1) {
      tuner::threads::each(alone, team, [&](int64_t matrix, int member) { factor_alone(batch, matrix, call.workspace, member); });
    } else {
      for (int64_t matrix = 0; matrix < alone; ++matrix) factor_alone(batch, matrix, call.workspace, 0);
    }
    for (int64_t matrix = alone; matrix < batch.size; ++matrix) factor_together(batch, matrix, call.workspace, threads);
    return tuner::kOk;
  }

 private:
  static int64_t edge(int64_t n) { return ceil_div(n, Matrix::kBlock); }
  static int64_t counters(int64_t n) { return round_up(edge(n), 16); }

  // Below three rows of blocks, each block needs the one before.
  static int64_t unshared(const int64_t* dims, int threads) {
    if (threads == 1 || edge(dims[1]) < 3 || Matrix::size(dims[1]) <= kOnStack) return dims[0];
    return sharing == Sharing::blocks ? 0 : dims[0] - dims[0] % threads;
  }

  static Scalar* copy(void* workspace, int64_t n, int number) {
    return static_cast<Scalar*>(workspace) + counters(n) + number * Matrix::size(n);
  }

  static void factor_alone(const Batch<Scalar>& batch, int64_t matrix, void* workspace, int member) {
    alignas(64) Scalar local[kOnStack];
    Matrix own(batch, matrix, Matrix::size(batch.n) <= kOnStack ? local : copy(workspace, batch.n, member));
    for (int64_t column = 0; column < edge(batch.n); ++column)
      for (int64_t row = column; row < edge(batch.n); ++row) own.factor(row, column, nullptr);
  }

  // Threads take blocks by ticket, column by column, and wait only for the blocks that theirs need. So they
  // look ahead into the next column while the last of this one is under way.
  static void factor_together(const Batch<Scalar>& batch, int64_t matrix, void* workspace, int threads) {
    const int64_t rows = edge(batch.n);
    int32_t* const finished = static_cast<int32_t*>(memset(workspace, 0, rows * sizeof(int32_t)));
    int64_t tickets = 0;
    tuner::threads::together(threads, [&] {
      Matrix own(batch, matrix, copy(workspace, batch.n, 0));
      for (int64_t column = 0, first = 0, ticket; (ticket = __atomic_fetch_add(&tickets, 1, __ATOMIC_RELAXED)) < rows * (rows + 1) / 2;) {
        for (; ticket - first >= rows - column; ++column) first += rows - column;
        own.factor(column + ticket - first, column, finished);
        __atomic_store_n(finished + column + ticket - first, column + 1, __ATOMIC_RELEASE);
      }
    });
  }
};

}  // namespace cholesky
