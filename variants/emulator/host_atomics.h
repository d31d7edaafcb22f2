// Under -fsanitize=thread, g++ also turns the host's atomic operations into calls, such as those that guard a static
// variable.
#pragma once
#include <stdint.h>

#include "unchecked.h"

#define EMULATOR_HOST_ATOMIC extern "C" __attribute__((used, visibility("hidden"))) EMULATOR_UNREPORTED

#define EMULATOR_HOST_UPDATE(bits, name, builtin)                                                                  \
  EMULATOR_HOST_ATOMIC uint##bits##_t __tsan_atomic##bits##_##name(volatile void* at, uint##bits##_t value, int) { \
    return __atomic_##builtin(static_cast<volatile uint##bits##_t*>(at), value, __ATOMIC_SEQ_CST);                 \
  }
#define EMULATOR_HOST_COMPARE(bits, name)                                                                            \
  EMULATOR_HOST_ATOMIC bool __tsan_atomic##bits##_##name(volatile void* at, void* old, uint##bits##_t value, int,    \
                                                         int) {                                                      \
    return __atomic_compare_exchange_n(static_cast<volatile uint##bits##_t*>(at), static_cast<uint##bits##_t*>(old), \
                                       value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);                            \
  }
#define EMULATOR_HOST_ATOMICS(bits)                                                                     \
  EMULATOR_HOST_ATOMIC uint##bits##_t __tsan_atomic##bits##_load(const volatile void* at, int) {        \
    return __atomic_load_n(static_cast<const volatile uint##bits##_t*>(at), __ATOMIC_SEQ_CST);          \
  }                                                                                                     \
  EMULATOR_HOST_ATOMIC void __tsan_atomic##bits##_store(volatile void* at, uint##bits##_t value, int) { \
    __atomic_store_n(static_cast<volatile uint##bits##_t*>(at), value, __ATOMIC_SEQ_CST);               \
  }                                                                                                     \
  EMULATOR_HOST_UPDATE(bits, exchange, exchange_n)                                                      \
  EMULATOR_HOST_UPDATE(bits, fetch_add, fetch_add)                                                      \
  EMULATOR_HOST_UPDATE(bits, fetch_sub, fetch_sub)                                                      \
  EMULATOR_HOST_UPDATE(bits, fetch_and, fetch_and)                                                      \
  EMULATOR_HOST_UPDATE(bits, fetch_or, fetch_or)                                                        \
  EMULATOR_HOST_UPDATE(bits, fetch_xor, fetch_xor)                                                      \
  EMULATOR_HOST_COMPARE(bits, compare_exchange_strong)                                                  \
  EMULATOR_HOST_COMPARE(bits, compare_exchange_weak)

EMULATOR_HOST_ATOMICS(8)
EMULATOR_HOST_ATOMICS(16)
EMULATOR_HOST_ATOMICS(32)
EMULATOR_HOST_ATOMICS(64)
EMULATOR_HOST_ATOMIC void __tsan_atomic_thread_fence(int) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
EMULATOR_HOST_ATOMIC void __tsan_atomic_signal_fence(int) {}
