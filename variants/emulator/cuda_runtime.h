// The core of CUDA C++ for the host compiler, with checks of each access to memory. It is all that a built-in kernel or
// a template of interface 1 may use, and is quick to compile. ordinary_cuda.h adds the rest.
#pragma once
#define TUNER_EMULATOR 1

#include <utility>  // as CUDA's own header does

#include "front_end/launch.h"
#include "front_end/updates.h"
#include "host_atomics.h"
#include "numbers.h"

#ifdef EMULATOR_COUNTING  // counting/hooks.h answers the compiler's calls, and a kernel's calls stay calls
#define __global__
#else
#include "front_end/hooks.h"

// The compiler reports no access for a struct that a call takes from memory or returns to it, so a kernel must
// have its calls inlined.
#define __global__ __attribute__((__flatten__))
#endif

#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)

inline int __ffs(int bits) { return __builtin_ffs(bits); }
