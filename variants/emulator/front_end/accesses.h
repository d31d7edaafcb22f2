// The checks of one access to memory, whichever memory it is.
#pragma once
#include "front_end/buffers.h"
#include "front_end/races.h"

namespace emulator {

// Any other address belongs to a stack, a variable at file scope, a buffer that is not watched or the emulator.
EMULATOR_INLINE void check(const volatile void* pointer, size_t bytes, Access access) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(pointer);
  if (!kStrict && watched.size) check_watched(address, bytes, access);
  if (global_space.holds(address)) {
    check_global(address, bytes, access);
  } else if (shared_space.holds(address)) {
    access == Access::kRead ? check_shared_read(address, bytes) : check_shared(address, bytes, access);
  }
}

// Older kernels rely on the lanes of a warp taking their volatile accesses to shared memory in step.
EMULATOR_OUT_OF_LINE void check_volatile(const volatile void* pointer, size_t bytes, Access access) {
  if (!in_kernel) return;
  const bool shared = shared_space.holds(reinterpret_cast<uintptr_t>(pointer));
  if (access == Access::kVolatileRead) {
    poll(pointer, shared);
  } else {
    idle_polls = 0;
    if (shared) Grid::yield();
  }
  check(pointer, bytes, access);
}

// What calls of memcpy and memset are rewritten to, since the compiler does not report their accesses.
EMULATOR_OUT_OF_LINE void* checked_memcpy(void* to, const void* from, size_t bytes) {
  if (bytes) check(from, bytes, Access::kRead), check(to, bytes, Access::kWrite);
  return memcpy(to, from, bytes);
}

EMULATOR_OUT_OF_LINE void* checked_memset(void* to, int byte, size_t bytes) {
  if (bytes) check(to, bytes, Access::kWrite);
  return memset(to, byte, bytes);
}

}  // namespace emulator
