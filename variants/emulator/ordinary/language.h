// CUDA's predefined macros and its rarer qualifiers. The emulator presents itself as a device of compute
// capability 9.0.
#pragma once
#include "cuda_runtime.h"

#define __CUDACC__ 1
#define __CUDA_ARCH__ 900
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0
#define CUDART_VERSION 13000

#define __noinline__
#define __constant__
#define __managed__
#define __grid_constant__
#define __maxnreg__(...)
#define __align__(...) __attribute__((__aligned__(__VA_ARGS__)))
#define __builtin_assume(...) static_cast<void>(0)

// A declaration that has been rewritten has the first of these, and no longer has the second.
#define EMULATOR_NAME(name) #name
#define __shared__ emulator_cannot_read_this_shared_declaration

// The C library's assert calls this function, however often its header is included.
#define __assert_fail emulator_assertion_fails
#include <assert.h>

extern "C" inline void emulator_assertion_fails(const char* condition, const char* file, unsigned line,
                                                const char*) noexcept {
  if (emulator::in_kernel) emulator::fail("fails the assertion `%s` at %s:%u", condition, file, line);
  fprintf(stderr, "%s:%u: the assertion `%s` fails\n", file, line, condition);
  abort();
}

[[noreturn]] inline void __trap() { emulator::fail("calls __trap()"); }

namespace emulator {
// It stands for each asm statement and is never defined, so the build fails only if a launch can reach one.
__attribute__((visibility("hidden"))) void inline_ptx();
}  // namespace emulator
