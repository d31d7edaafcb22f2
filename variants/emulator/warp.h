// CUDA's own warp functions. Every lane must take part.
#pragma once
#include "scheduler.h"

namespace emulator {

struct Exchange {
  uint64_t given;
  int source;
  uint64_t taken;
};

inline void whole_warp(uint32_t mask, Collective instruction, void* operands) {
  if (mask != ~0u) Grid::fail("the emulator has warp functions only for whole warps");
  Grid::collective(instruction, operands);
}

inline void exchange(void* const (&lanes)[kWarpSize]) {
  for (void* lane : lanes) {
    Exchange& own = *static_cast<Exchange*>(lane);
    own.taken = static_cast<Exchange*>(lanes[own.source])->given;
  }
}

inline void vote(void* const (&lanes)[kWarpSize]) {
  uint32_t votes = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) votes |= *static_cast<uint32_t*>(lanes[lane]) << lane;
  for (void* lane : lanes) *static_cast<uint32_t*>(lane) = votes;
}

inline void meet(void* const (&)[kWarpSize]) {}

}  // namespace emulator

inline void __syncwarp(uint32_t mask = ~0u) { emulator::whole_warp(mask, emulator::meet, nullptr); }

template <class Word>
Word __shfl_sync(uint32_t mask, Word value, int source, int width = emulator::kWarpSize) {
  static_assert(sizeof(Word) <= 8, "a shuffle moves at most 64 bits");
  const int lane = emulator::Grid::thread->index.x % emulator::kWarpSize;
  emulator::Exchange operands{0, lane / width * width + (source & (width - 1))};
  memcpy(&operands.given, &value, sizeof value);
  emulator::whole_warp(mask, emulator::exchange, &operands);
  memcpy(&value, &operands.taken, sizeof value);
  return value;
}

inline uint32_t __ballot_sync(uint32_t mask, bool yes) {
  uint32_t votes = yes;
  emulator::whole_warp(mask, emulator::vote, &votes);
  return votes;
}
