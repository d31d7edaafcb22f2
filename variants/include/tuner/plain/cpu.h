// Calls a plain C or C++ function with as many OpenMP threads as torch has.
#pragma once
#ifdef _OPENMP
#include <omp.h>
#else  // clang, for a function that uses no OpenMP itself. A library that it calls may still use libgomp.
int omp_get_max_threads(void) __asm__("omp_get_max_threads");
void omp_set_num_threads(int) __asm__("omp_set_num_threads");
#endif

#include "tuner/plain/interface.h"
#include "tuner/plain/parameters.h"

// The gate guards only the ends of the workspace, so the gaps between pieces of scratch memory are guarded here.
// `piece` has the offset and the bytes of one piece, and then the offset of the next.
static inline void tuner_fill_gap(void* memory, const int64_t* piece) {
  memset((char*)memory + piece[0] + piece[1], 0xff, piece[2] - piece[0] - piece[1]);
}

static inline int tuner_gap_changed(const void* memory, const int64_t* piece, const char* name) {
  unsigned char all = 0xff;
  for (int64_t at = piece[0] + piece[1]; at < piece[2]; ++at) all &= ((const unsigned char*)memory)[at];
  if (all == 0xff) return 0;
  strncat(strcpy(tuner_failure, "the function wrote outside its scratch memory, in the gap after "), name, 200);
  return 1;
}

static int tuner_call_with_threads(void* const* buffers, const int64_t* dims, void* memory, void* stream, int threads) {
  const int threads_before = omp_get_max_threads();
  if (threads != threads_before) omp_set_num_threads(threads);
  const int status = tuner_call_catching(buffers, dims, memory, stream);
  omp_set_num_threads(threads_before);  // the function may have changed it too
  return status;
}

static const char* tuner_message(int status) { return ""; }
