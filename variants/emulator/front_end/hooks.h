// The functions that g++ calls before each access to memory, under -fsanitize=thread and -fsanitize=alignment.
// No sanitizer's own library is linked.
#pragma once
#include "front_end/accesses.h"

namespace emulator {

// The compiler's description of an access whose address is not a multiple of its type's alignment.
struct Misaligned {
  const char* file;
  uint32_t line, column;
  const void* type;
  unsigned char alignment_bits;
};

// nvcc aligns a thread's own arrays and those at file scope as their uses need, which g++ does not.
EMULATOR_OUT_OF_LINE void check_misaligned(const Misaligned& access, char* pointer) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(pointer);
  const bool on_stack = address - reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) < Fiber::kStackBytes;
  if (!in_kernel || on_stack || (pointer >= &__ehdr_start && pointer < &_end)) return;
  const char* name = global_space.holds(address)   ? buffer_near(address).name
                     : shared_space.holds(address) ? shared_near(address).name
                                                   : "global memory";
  fail("makes a misaligned access to `%s` at %s:%u, where its type needs a multiple of %d bytes", name, access.file,
       access.line, 1 << access.alignment_bits);
}

}  // namespace emulator

#define EMULATOR_HOOK extern "C" __attribute__((used, visibility("hidden"))) EMULATOR_UNREPORTED

#define EMULATOR_ACCESS_HOOKS(bytes)                                                                         \
  EMULATOR_HOOK void __tsan_read##bytes(void* at) { emulator::check(at, bytes, emulator::Access::kRead); }   \
  EMULATOR_HOOK void __tsan_write##bytes(void* at) { emulator::check(at, bytes, emulator::Access::kWrite); } \
  EMULATOR_HOOK void __tsan_volatile_read##bytes(void* at) {                                                 \
    emulator::check_volatile(at, bytes, emulator::Access::kVolatileRead);                                    \
  }                                                                                                          \
  EMULATOR_HOOK void __tsan_volatile_write##bytes(void* at) {                                                \
    emulator::check_volatile(at, bytes, emulator::Access::kVolatileWrite);                                   \
  }
EMULATOR_ACCESS_HOOKS(1)
EMULATOR_ACCESS_HOOKS(2)
EMULATOR_ACCESS_HOOKS(4)
EMULATOR_ACCESS_HOOKS(8)
EMULATOR_ACCESS_HOOKS(16)

EMULATOR_HOOK void __tsan_read_range(void* at, size_t bytes) { emulator::check(at, bytes, emulator::Access::kRead); }
EMULATOR_HOOK void __tsan_write_range(void* at, size_t bytes) { emulator::check(at, bytes, emulator::Access::kWrite); }
EMULATOR_HOOK void __tsan_init() {}
EMULATOR_HOOK void __tsan_vptr_update(void*, void*) {}

EMULATOR_HOOK void __ubsan_handle_type_mismatch_v1(void* access, void* at) {
  emulator::check_misaligned(*static_cast<emulator::Misaligned*>(access), static_cast<char*>(at));
}
