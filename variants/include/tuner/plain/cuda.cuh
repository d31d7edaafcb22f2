// Launches a plain CUDA kernel on the caller's stream. variants/spec/plain_function.py says what `dims` holds.
#pragma once
#include <cuda_runtime.h>

#include "tuner/plain/interface.h"
#include "tuner/plain/parameters.h"
#include "tuner/remembered.h"

namespace tuner::plain {

constexpr int kGrid = 0, kBlock = 3, kSharedBytes = 6;  // positions in `dims`

// For the emulator's messages.
inline void name_buffer(const char* name, const void* buffer) {
#ifdef TUNER_EMULATOR
  emulator::name_buffer(name, buffer);
#endif
}

template <class Kernel>
int permit_shared_memory(Kernel kernel, int bytes) {
#ifdef TUNER_EMULATOR
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
#else
  const void* const key = reinterpret_cast<const void*>(kernel);
  cudaFuncAttributes attributes{};
  int permitted = 0;
  const int status = remembered(key, 0, permitted, [&](int& most) {
    const cudaError_t asked = cudaFuncGetAttributes(&attributes, kernel);
    return most = attributes.maxDynamicSharedSizeBytes, asked;
  });
  if (status || bytes <= permitted) return status;
  // Always the greatest permission, so that it is needed only once, and two threads cannot lower each other's.
  return remembered(key, 0, permitted, [&](int& most) -> cudaError_t {
    if (const cudaError_t asked = cudaFuncGetAttributes(&attributes, kernel)) return asked;
    most = TUNER_SHARED_BYTES - attributes.sharedSizeBytes;
    return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most);
  });
#endif
}

template <class Kernel, class... Arguments>
int launch(Kernel kernel, const int64_t* dims, void* stream, Arguments... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(dims[kGrid], dims[kGrid + 1], dims[kGrid + 2]);
  config.blockDim = dim3(dims[kBlock], dims[kBlock + 1], dims[kBlock + 2]);
  config.dynamicSmemBytes = dims[kSharedBytes];
  config.stream = static_cast<cudaStream_t>(stream);
  if (config.dynamicSmemBytes)
    if (const int status = permit_shared_memory(kernel, dims[kSharedBytes])) return status;
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

}  // namespace tuner::plain

static int tuner_call_with_threads(void* const* buffers, const int64_t* dims, void* stream, int) {
  return tuner_call(buffers, dims, stream);
}

static const char* tuner_message(int status) { return cudaGetErrorString(static_cast<cudaError_t>(status)); }
