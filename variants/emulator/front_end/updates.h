// An atomic update of one word, and the one atomic function that built-in kernels use.
#pragma once
#include "front_end/accesses.h"

namespace emulator {

EMULATOR_OUT_OF_LINE void read_for_update(void* old, const void* address, size_t bytes, Access access) {
  if (in_kernel && reinterpret_cast<uintptr_t>(address) % bytes)
    fail("makes a misaligned atomic access of %zu bytes", bytes);
  check(address, bytes, access);
  memcpy(old, address, bytes);
}

EMULATOR_OUT_OF_LINE void finish_update(void* address, const void* updated, size_t bytes) {
  if (memcmp(address, updated, bytes)) {
    memcpy(address, updated, bytes), idle_polls = 0;
  } else if (in_kernel) {
    poll(address);
  }
}

// No other fiber runs between the read and the write.
template <class Word, class Update>
Word update(Word* address, Access access, Update updated) {
  Word old;
  read_for_update(&old, address, sizeof old, access);
  const Word next = updated(old);
  finish_update(address, &next, sizeof next);
  return old;
}

}  // namespace emulator

inline unsigned atomicAdd(unsigned* address, unsigned value) {
  return emulator::update(address, emulator::Access::kAtomicSum, [=](unsigned old) { return old + value; });
}
