// The C interface of tuner/abi.h for the wrapper of a plain function, in the part of C and C++ that both share.
// The wrapper defines the first three functions, and cpu.h or cuda.cuh the next two.
#pragma once
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
#include <exception>
#define TUNER_PLAIN_API extern "C" __attribute__((visibility("default")))
#else
#define TUNER_PLAIN_API __attribute__((visibility("default")))
#endif

enum { kTunerUnsupported = -1, kTunerFailed = 1000 };  // the second is above every cudaError_t

static __thread char tuner_failure[1024];  // the message for kTunerFailed

static int tuner_sizes_fit(const int64_t* tuner_dims);
static int64_t tuner_scratch_bytes(const int64_t* tuner_dims);
static int tuner_call(void* const* tuner_buffers, const int64_t* tuner_dims, void* tuner_memory, void* tuner_stream);
static int tuner_call_with_threads(void* const* buffers, const int64_t* dims, void* memory, void* stream, int threads);
static const char* tuner_message(int status);

// A scalar input stands in `buffers` in place of an address.
static inline double tuner_double(void* const* buffers, int index) {
  double value;
  memcpy(&value, buffers + index, sizeof value);
  return value;
}

static inline int64_t tuner_int64_t(void* const* buffers, int index) { return (int64_t)(intptr_t)buffers[index]; }

static int tuner_call_catching(void* const* buffers, const int64_t* dims, void* memory, void* stream) {
#ifdef __cplusplus
  try {
    return tuner_call(buffers, dims, memory, stream);
  } catch (const std::exception& error) {
    strncpy(tuner_failure, error.what(), sizeof tuner_failure - 1);
  } catch (...) {
    strcpy(tuner_failure, "the function threw an exception");
  }
  return kTunerFailed;
#else
  return tuner_call(buffers, dims, memory, stream);
#endif
}

TUNER_PLAIN_API int tuner_abi_version(void) { return 1; }
TUNER_PLAIN_API int tuner_supports(const int64_t* dims) { return tuner_sizes_fit(dims); }
TUNER_PLAIN_API int64_t tuner_workspace(const int64_t* dims, int threads) { return tuner_scratch_bytes(dims); }

TUNER_PLAIN_API int tuner_run(void* const* buffers, const int64_t* dims, const int64_t* strides, void* workspace,
                              void* stream, int threads) {
  return tuner_sizes_fit(dims) ? tuner_call_with_threads(buffers, dims, workspace, stream, threads) : kTunerUnsupported;
}

TUNER_PLAIN_API const char* tuner_describe(int status) {
  if (status == kTunerUnsupported) return "a size or a scalar does not fit its parameter";
  return status == kTunerFailed ? tuner_failure : tuner_message(status);
}
