// Host models of the warpgroup products. A product reads its operands only when it is waited for.
#pragma once
#include "tuner/cuda/instructions.cuh"

namespace emulator {

// A warp reads its 16 rows of A and all of B. Its lanes share out the checks of those.
EMULATOR_UNCHECKED void check_warps_operands(uint64_t a, uint64_t b, int columns, Time started) {
  const int top = this_rank % 128 / 32 * 16;
  check_described(a, top + this_lane(), top + 16, kWarpSize, started, this_rank);
  check_described(b, this_lane(), columns, kWarpSize, started, this_rank);
}

// A lane's elements come in fours, from its two rows and two adjacent columns.
template <int PerWord>
EMULATOR_HOT void warpgroup_product(float* d, int count, uint64_t a, uint64_t b, bool add) {
  DescribedRow<PerWord> rows[2];
  for (int half = 0; half < 2; ++half)
    rows[half] = DescribedRow<PerWord>::at(a, this_rank % 128 / 32 * 16 + M16N8::c(this_lane(), 2 * half).row);
  for (int first = 0; first < count; first += 4)
    for (int upper = first; upper < first + 2; ++upper) {
      const auto& column = DescribedRow<PerWord>::at(b, M16N8::c(this_lane(), upper).column);
      for (int half = 0, i = upper; half < 2; ++half, i += 2)
        d[i] = toward_zero(add ? d[i] + rows[half].dot(column) : rows[half].dot(column));
    }
}

template <int PerWord>
EMULATOR_OUT_OF_LINE void start_warpgroup_product(float* d, int count, uint64_t a, uint64_t b, bool add) {
  if (a >> 46 != 1 << 16 || b >> 46 != 1 << 16) Grid::fail("a wgmma descriptor does not ask for the 128-byte swizzle");
  check_warps_operands(a, b, 2 * count, 0);
  const Time started = ++now;
  defer(Grid::thread->products.queue, d, [=]() EMULATOR_UNREPORTED {
    check_warps_operands(a, b, 2 * count, started);
    warpgroup_product<PerWord>(d, count, a, b, add);
  });
}

EMULATOR_OUT_OF_LINE void wait_for_warpgroup_products(int pending, const float* d) {
  __syncwarp();  // lets other warps run ahead first
  Grid::thread->products.finish_all_but(pending);
  for (const Deferred& each : Grid::thread->products.queue)
    if (each.key == d) Grid::fail("a wgmma result is used before its products are waited for");
  __syncwarp();  // the wait covers every lane's reads
}

}  // namespace emulator

namespace tuner::cuda {

template <int Count>
void wgmma_begin(float (&)[Count]) {
  __syncwarp();
}

template <int Count>
void wgmma_tf32(float (&d)[Count], uint64_t a, uint64_t b, bool add) {
  emulator::start_warpgroup_product<1>(d, Count, a, b, add);
}

template <int Count>
void wgmma_f16(float (&d)[Count], uint64_t a, uint64_t b, bool add) {
  emulator::start_warpgroup_product<2>(d, Count, a, b, add);
}

inline void wgmma_commit() { Grid::thread->products.commit(); }

template <int Pending, int Count>
void wgmma_wait(float (&d)[Count]) {
  emulator::wait_for_warpgroup_products(Pending, d);
}

template <int Count>
void wgmma_end(float (&d)[Count]) {
  wgmma_commit();
  wgmma_wait<0>(d);
}

}  // namespace tuner::cuda
