// Host models of the waits. Fibers share one memory order, so the fences do nothing here.
#pragma once
#include "tuner/cuda/instructions.cuh"

namespace tuner::cuda {

// Those who wait may run at once, before this block writes anything more.
EMULATOR_UNCHECKED void release_increment(uint32_t* counter) {
  emulator::check(counter, sizeof *counter, emulator::Access::kAtomicSum);
  emulator::release(counter);
  ++*counter;
  Grid::wake_all();
  Grid::yield();
}

EMULATOR_UNCHECKED uint32_t acquire_above(const uint32_t* counter, uint32_t count) {
  emulator::check(counter, sizeof *counter, emulator::Access::kVolatileRead);
  while (*counter <= count) Grid::sleep();
  emulator::acquire(counter);
  return *counter;
}

inline void fence_shared_for_async() {}
inline void fence_global_for_async() {}

// Asynchronous work that ends in an arrival is done only when a thread waits for it. To the race check, `init` writes
// the mbarrier and every other use reads it.
struct alignas(8) Arrival {
  int32_t bytes;
  uint16_t arrived, phase;

  EMULATOR_UNCHECKED void init() {
    emulator::check(this, sizeof *this, emulator::Access::kWrite);
    *this = {};
  }

  EMULATOR_UNCHECKED void arrive_expecting(uint32_t more) {
    emulator::check(this, sizeof *this, emulator::Access::kRead);
    emulator::release(key_of(phase));
    arrive(more);
  }

  EMULATOR_OUT_OF_LINE void wait(uint32_t parity) {
    emulator::check(this, sizeof *this, emulator::Access::kRead);
    while (phase % 2 == parity) {
      emulator::finish(Grid::block().deferred, this);
      if (arrived == 1 && bytes == 0) {
        emulator::release_engines(key_of(phase));
        arrived = 0, ++phase;
        Grid::wake(Grid::block());
      } else {
        Grid::sleep();
      }
    }
    emulator::acquire(key_of(parity));
  }

  // Only the models have those below.

  EMULATOR_INLINE const void* key_of(uint32_t any_phase) const {
    return reinterpret_cast<const char*>(this) + any_phase % 2;
  }

  EMULATOR_UNCHECKED void arrive(uint32_t more) {
    if (arrived) Grid::fail("an mbarrier is not initialised, or has two arrivals in one phase");
    bytes += more, arrived = 1;
    Grid::wake(Grid::block());
  }
};

EMULATOR_OUT_OF_LINE void copy_bulk(void* to, const void* from, uint32_t bytes, Arrival& arrival) {
  if ((shared_address(to) | reinterpret_cast<uintptr_t>(from) | bytes) % 16) Grid::fail("a bulk copy is misaligned");
  const emulator::Time started = emulator::start_copy(to, from, bytes);
  defer(Grid::block().deferred, &arrival, [=, &arrival]() EMULATOR_UNREPORTED {
    emulator::end_copy(to, from, bytes, started, emulator::engine_rank);
    arrival.bytes -= bytes;
  });
  Grid::wake(Grid::block());
}

}  // namespace tuner::cuda
