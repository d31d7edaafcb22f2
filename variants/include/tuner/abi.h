// The C interface of every native variant. Published tables hold binaries built against it, so a
// change to it needs a new version number and a loader that still takes the old one.
#pragma once
#include <stdint.h>

namespace tuner {

constexpr int kAbiVersion = 1;

// A positive status is the platform's own error code, such as a cudaError_t.
constexpr int kOk = 0;
constexpr int kUnsupported = -1;

struct Call {
  void* const* buffers;    // the op's inputs, then its outputs
  const int64_t* dims;     // the op's axes, in order
  const int64_t* strides;  // of each input in turn, in elements; the op fixes the outputs' layout
  void* workspace;         // uninitialised, aligned to 64 bytes
  void* stream;            // CUDA only
  int threads;             // CPU only
};

template <class T, class U>
constexpr auto lesser(T a, U b) {
  return a < b ? a : b;
}

template <class T>
constexpr T ceil_div(T value, int step) {
  return (value + step - 1) / step;
}

template <class T>
constexpr T round_up(T value, int step) {
  return ceil_div(value, step) * step;
}

}  // namespace tuner

#define TUNER_API extern "C" __attribute__((visibility("default")))

// Exports a type that has the static functions supports, workspace, run and describe.
#define TUNER_EXPORT(...)                                                                                            \
  using Exported = __VA_ARGS__;                                                                                      \
  TUNER_API int tuner_abi_version() { return tuner::kAbiVersion; }                                                   \
  TUNER_API int tuner_supports(const int64_t* dims) { return Exported::supports(dims); }                             \
  TUNER_API int64_t tuner_workspace(const int64_t* dims, int threads) { return Exported::workspace(dims, threads); } \
  TUNER_API int tuner_run(void* const* buffers, const int64_t* dims, const int64_t* strides, void* workspace,        \
                          void* stream, int threads) {                                                               \
    if (!Exported::supports(dims)) return tuner::kUnsupported;                                                       \
    return Exported::run(tuner::Call{buffers, dims, strides, workspace, stream, threads});                           \
  }                                                                                                                  \
  TUNER_API const char* tuner_describe(int status) {                                                                 \
    return status == tuner::kUnsupported ? "unsupported shape" : Exported::describe(status);                         \
  }
