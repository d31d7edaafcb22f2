// A stretch of addresses with nothing in it but what is placed there, so that an access near a buffer can only be
// meant for that buffer. It takes no memory until a part is opened.
#pragma once
#include "front_end/threads.h"

namespace emulator {

struct AddressSpace {
  uintptr_t start, bytes;

  EMULATOR_INLINE bool holds(uintptr_t address) const { return address - start < bytes; }

  // A process may have a limit on its addresses, so this settles for any halving of `wanted` down to `needed`.
  bool reserve(size_t wanted, size_t needed) {
    for (size_t size = wanted; size >= needed; size /= 2) {
      void* memory = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      if (memory == MAP_FAILED) continue;
      start = reinterpret_cast<uintptr_t>(memory), bytes = size;
      return true;
    }
    return false;
  }

  // Returns null if there is no memory.
  char* open(size_t offset, size_t size) const {
    constexpr size_t kLargestPage = 64 * 1024;
    const size_t slack = offset % kLargestPage;
    char* part = reinterpret_cast<char*>(start + offset);
    return mprotect(part - slack, slack + size, PROT_READ | PROT_WRITE) ? nullptr : part;
  }

  void release() {
    const size_t size = bytes;
    bytes = 0;
    if (size) munmap(reinterpret_cast<void*>(start), size);
  }
};

enum class Access : uint8_t {
  kRead,
  kVolatileRead,
  kAsyncRead,
  kWrite,
  kVolatileWrite,
  kAsyncWrite,
  kAtomicSum,
  kAtomicBound
};

EMULATOR_INLINE bool only_reads(Access access) { return access < Access::kWrite; }

EMULATOR_UNCHECKED const char* verb(Access access) {
  if (access == Access::kAsyncRead) return "asynchronously reads";
  if (access == Access::kAsyncWrite) return "asynchronously writes";
  return only_reads(access) ? "reads" : access >= Access::kAtomicSum ? "atomically updates" : "writes";
}

EMULATOR_INLINE void check_bounds(Access access, intptr_t offset, size_t bytes, const char* kind, const char* name,
                                  size_t size) {
  if (offset < 0 || offset + bytes > size)
    fail("%s out of bounds: %zu bytes at offset %td of %s `%s`, which has %zu bytes", verb(access), bytes, offset, kind,
         name, size);
}

}  // namespace emulator
