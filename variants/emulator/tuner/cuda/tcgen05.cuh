// Host models of tensor memory and its products. A product's result is NaN from its start, and it reads
// its operands only when its commit is waited for.
#pragma once
#include "tuner/cuda/ordering.cuh"

namespace emulator {

constexpr uint32_t kTensorLanes = 128, kTensorColumns = 512;
constexpr uint32_t kTensorStart = 256;  // a kernel must not assume column 0

EMULATOR_INLINE float& tensor_cell(uint32_t address, int lane, int column) {
  const size_t at = size_t{(address & 0xffff) + column - kTensorStart} * kTensorLanes, down = (address >> 16) + lane;
  if (at >= Grid::block().tensor_cells || down >= kTensorLanes)
    Grid::fail("an address lies outside the block's tensor memory");
  return Grid::block().tensor_memory[at + down];
}

EMULATOR_HOT void tensor_product(uint32_t d, uint64_t a, uint64_t b, int m, int n, bool add) {
  DescribedRow<1> rows[kTensorLanes];
  for (int row = 0; row < m; ++row) rows[row] = DescribedRow<1>::at(a, row);
  for (int column = 0; column < n; ++column) {
    const auto& of_b = DescribedRow<1>::at(b, column);
    for (int row = 0; row < m; ++row) {
      float& cell = tensor_cell(d, tensor_lane(m, row), column);
      cell = toward_zero((add ? cell : 0) + rows[row].dot(of_b));
    }
  }
}

}  // namespace emulator

namespace tuner::cuda {

inline void allocate_tensor_memory(uint32_t* address, uint32_t columns) {
  if (columns < 32 || columns > emulator::kTensorColumns || columns & (columns - 1))
    Grid::fail("tensor memory comes in powers of two");
  __syncwarp();
  emulator::Block& block = Grid::block();
  if (!block.tensor_memory)
    block.tensor_memory = emulator::zeroed<float>(emulator::kTensorColumns * emulator::kTensorLanes);
  if (!block.tensor_cells) memset(block.tensor_memory, 0xff, columns * emulator::kTensorLanes * sizeof(float));  // NaN
  block.tensor_cells = columns * emulator::kTensorLanes;
  if (emulator::this_lane() == 0) *address = emulator::kTensorStart;
  __syncwarp();
}

inline void free_tensor_memory(uint32_t, uint32_t) {
  __syncwarp();
  Grid::block().tensor_cells = 0;
}

inline void tensor_fence_before_sync() {}
inline void tensor_fence_after_sync() {}

EMULATOR_OUT_OF_LINE void tcgen05_tf32(uint32_t d, uint64_t a, uint64_t b, uint32_t product, bool add) {
  const int m = (product >> 24 & 31) * 16, n = (product >> 17 & 63) * 8;
  if (a >> 46 != (2 << 15 | 1) || b >> 46 != a >> 46 || (product & 0x1ffff) != 0x910 || (m != 64 && m != 128))
    Grid::fail("a tcgen05 descriptor does not ask for swizzled TF32 operands");
  using namespace emulator;
  for (int column = 0; column < n && !add; ++column)
    for (int row = 0; row < m; ++row) tensor_cell(d, tensor_lane(m, row), column) = NAN;
  check_described(a, 0, m, 1, 0, this_rank), check_described(b, 0, n, 1, 0, this_rank);
  const Time started = ++now;
  defer(Grid::thread->products.queue, nullptr, [=]() EMULATOR_UNREPORTED {
    check_described(a, 0, m, 1, started, engine_rank), check_described(b, 0, n, 1, started, engine_rank);
    tensor_product(d, a, b, m, n, add);
  });
}

EMULATOR_OUT_OF_LINE void tcgen05_commit(Arrival& arrival) {
  emulator::List<emulator::Deferred>&queue = Grid::block().deferred, &products = Grid::thread->products.queue;
  for (const emulator::Deferred& product : products) (queue.append() = product).key = &arrival;
  products.size = 0;
  emulator::check(&arrival, sizeof arrival, emulator::Access::kRead);
  emulator::release(arrival.key_of(arrival.phase));
  defer(queue, &arrival, [&arrival]() EMULATOR_UNREPORTED { arrival.arrive(0); });
  Grid::wake(Grid::block());
}

EMULATOR_OUT_OF_LINE void load_tensor_memory(float (&d)[32], uint32_t address) {
  if ((address >> 16) / 32 != threadIdx.x / 32 % 4) Grid::fail("a warp reads outside its quarter of tensor memory");
  __syncwarp();
  for (int i = 0; i < 32; ++i) {
    const emulator::Element own = emulator::M16N8::c(threadIdx.x % 32, i);
    d[i] = emulator::tensor_cell(address, own.row, own.column);
  }
}

}  // namespace tuner::cuda
