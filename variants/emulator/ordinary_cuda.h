// CUDA as people write it for nvcc: cuda_runtime.h, and the rest of the language and its library. It must come first
// in its unit: it includes everything, so that no macro of the user's can disturb it. variants/build/emulation.py
// rewrites the few constructs that are not C++.
#pragma once
#include <functional>
#include <vector>

#include "cooperative_groups.h"
#include "ordinary/atomics.h"
#include "ordinary/fp8.h"
#include "ordinary/host_api.h"
#include "ordinary/integers.h"
#include "ordinary/reals.h"
#include "ordinary/short_floats.h"

// Last, because the standard library's headers test some of these names.
#include "ordinary/language.h"
