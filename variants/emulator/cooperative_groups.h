// The common part of cooperative groups, for a unit that starts with ordinary_cuda.h: the block, its tiles of up to
// a warp, and a thread's place in the grid.
#pragma once
#include "front_end/warps.h"

namespace cooperative_groups {

struct thread_block {
  static void sync() { __syncthreads(); }
  static unsigned thread_rank() { return emulator::this_rank; }
  static unsigned num_threads() { return emulator::volume(blockDim); }
  static unsigned size() { return num_threads(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 dim_threads() { return blockDim; }
  static dim3 group_dim() { return blockDim; }
};

struct grid_group {
  static unsigned long long block_rank() { return emulator::Grid::block().rank; }
  static unsigned long long num_blocks() { return emulator::volume(gridDim); }
  static unsigned long long thread_rank() { return block_rank() * thread_block::size() + thread_block::thread_rank(); }
  static unsigned long long num_threads() { return num_blocks() * thread_block::size(); }
  static unsigned long long size() { return num_threads(); }
};

template <unsigned Size, class Parent = void>
class thread_block_tile {
  static_assert(Size <= warpSize, "the emulator lacks cooperative groups' tiles of more than a warp");
  static unsigned first_lane() { return emulator::this_lane() / Size * Size; }
  static unsigned mask() { return ~0u >> (warpSize - Size) << first_lane(); }

  // A tile shuffles values of any size, a word at a time.
  template <class Value>
  static Value shuffle(emulator::Shuffle kind, Value value, unsigned operand) {
    uint64_t words[(sizeof value + 7) / 8] = {};
    memcpy(words, &value, sizeof value);
    for (uint64_t& word : words) word = emulator::shuffle_bits(kind, mask(), word, operand, Size);
    memcpy(static_cast<void*>(&value), words, sizeof value);
    return value;
  }

 public:
  unsigned parent_size;

  explicit thread_block_tile(unsigned parent_size) : parent_size(parent_size) {}
  template <class Other>
  thread_block_tile(const thread_block_tile<Size, Other>& tile) : parent_size(tile.parent_size) {}

  static void sync() { __syncwarp(mask()); }
  static unsigned thread_rank() { return emulator::this_rank % Size; }
  static constexpr unsigned num_threads() { return Size; }
  static constexpr unsigned size() { return Size; }
  unsigned meta_group_rank() const { return emulator::this_rank % parent_size / Size; }
  unsigned meta_group_size() const { return (parent_size + Size - 1) / Size; }

  template <class Value>
  static Value shfl(Value value, unsigned source) {
    return shuffle(emulator::Shuffle::kIndex, value, source);
  }
  template <class Value>
  static Value shfl_up(Value value, unsigned delta) {
    return shuffle(emulator::Shuffle::kUp, value, delta);
  }
  template <class Value>
  static Value shfl_down(Value value, unsigned delta) {
    return shuffle(emulator::Shuffle::kDown, value, delta);
  }
  template <class Value>
  static Value shfl_xor(Value value, unsigned lanes) {
    return shuffle(emulator::Shuffle::kXor, value, lanes);
  }

  static int any(int yes) { return __any_sync(mask(), yes); }
  static int all(int yes) { return __all_sync(mask(), yes); }
  static unsigned ballot(int yes) { return __ballot_sync(mask(), yes) >> first_lane(); }
};

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }

template <unsigned Size, class Parent>
thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
  return thread_block_tile<Size, Parent>(parent.size());
}

template <class Group>
void sync(const Group& group) {
  group.sync();
}

#define EMULATOR_COMBINER(name, combined)                                       \
  template <class Value>                                                        \
  struct name {                                                                 \
    Value operator()(const Value& a, const Value& b) const { return combined; } \
  };
EMULATOR_COMBINER(plus, a + b)
EMULATOR_COMBINER(less, b < a ? b : a)
EMULATOR_COMBINER(greater, a < b ? b : a)
EMULATOR_COMBINER(bit_and, a & b)
EMULATOR_COMBINER(bit_or, a | b)
EMULATOR_COMBINER(bit_xor, a ^ b)

template <unsigned Size, class Parent, class Value, class Combine>
Value reduce(const thread_block_tile<Size, Parent>& tile, Value value, Combine combine) {
  for (unsigned lanes = Size / 2; lanes; lanes /= 2) value = combine(value, tile.shfl_xor(value, lanes));
  return value;
}

}  // namespace cooperative_groups
