// Calls a plain C or C++ function with as many OpenMP threads as torch has, and turns an exception into a status.
#pragma once
#ifdef _OPENMP
#include <omp.h>
#else  // clang, for a function that uses no OpenMP itself. A library that it calls may still use libgomp.
int omp_get_max_threads(void) __asm__("omp_get_max_threads");
void omp_set_num_threads(int) __asm__("omp_set_num_threads");
#endif

#include "tuner/plain/interface.h"
#include "tuner/plain/parameters.h"

#ifdef __cplusplus
#include <exception>
#endif

static __thread char tuner_exception[256];

static int tuner_call_with_threads(void* const* buffers, const int64_t* dims, void* stream, int threads) {
  const int threads_before = omp_get_max_threads();
  if (threads != threads_before) omp_set_num_threads(threads);
  int status = 1;
#ifdef __cplusplus
  try {
    status = tuner_call(buffers, dims, stream);
  } catch (const std::exception& error) {
    strncpy(tuner_exception, error.what(), sizeof tuner_exception - 1);
  } catch (...) {
    strcpy(tuner_exception, "the function threw an exception");
  }
#else
  status = tuner_call(buffers, dims, stream);
#endif
  omp_set_num_threads(threads_before);  // the function may have changed it too
  return status;
}

static const char* tuner_message(int status) { return tuner_exception; }
