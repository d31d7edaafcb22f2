// Launches a plain CUDA kernel, or calls a host function that does, in the order of the caller's stream.
// variants/spec/plain_function.py says what `dims` holds.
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

inline int prepare_scratch(const char* name, void* memory, size_t bytes, bool is_zeroed, void* stream) {
#ifdef TUNER_EMULATOR
  emulator::watch_part(name, memory, bytes);
#endif
  return is_zeroed && bytes ? cudaMemsetAsync(memory, 0, bytes, static_cast<cudaStream_t>(stream)) : cudaSuccess;
}

template <class Symbol>
int fill_constant(const Symbol& symbol, const void* input, size_t bytes, void* stream) {
  return cudaMemcpyToSymbolAsync(symbol, input, bytes, 0, cudaMemcpyDeviceToDevice, static_cast<cudaStream_t>(stream));
}

// The status for work that no CUDA graph can hold.
inline int unless_captured(cudaStream_t stream) {
  cudaStreamCaptureStatus capture;
  if (const int status = cudaStreamIsCapturing(stream, &capture)) return status;
  return capture == cudaStreamCaptureStatusNone ? 0 : kTunerUnsupported;
}

// The copy reads the number before it returns. A graph would keep its address instead.
template <class Symbol, class Number>
int fill_constant(const Symbol& symbol, Number scalar, void* given) {
  static_assert(kIsNumber<Symbol>, "a constant that gets a scalar input must be a number");
  const auto stream = static_cast<cudaStream_t>(given);
  if (const int status = fits<Symbol>(scalar) ? unless_captured(stream) : kTunerUnsupported) return status;
  const Symbol value = as<Symbol>(scalar);
  return cudaMemcpyToSymbolAsync(symbol, &value, sizeof value, 0, cudaMemcpyHostToDevice, stream);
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

// A launch with <<<...>>> returns no status, so the runtime is asked for it.
template <class Call>
int call_on_host(Call call) {
#ifdef TUNER_EMULATOR
  const emulator::ThrowingFaults throwing;
#endif
  cudaGetLastError();  // an earlier call's
  if constexpr (std::is_same_v<decltype(call()), cudaError_t>) {
    if (const int status = call()) return status;
  } else {
    call();
  }
  return cudaGetLastError();
}

// Makes the work that `later` is given from now on wait for the work that `earlier` has now.
inline int order(cudaStream_t earlier, cudaStream_t later) {
  cudaEvent_t event;
  int status = cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  if (status) return status;
  if (!(status = cudaEventRecord(event, earlier))) status = cudaStreamWaitEvent(later, event, 0);
  cudaEventDestroy(event);
  return status;
}

// A function that is given no stream works on the default one, as may any library that it calls. So that stream waits
// for the caller's, and then the caller's for it. No graph can hold the default stream's work.
template <class Call>
int call_on_default_stream(void* given, Call call) {
  const auto stream = static_cast<cudaStream_t>(given);
  if (!stream) return call_on_host(call);
  if (const int status = unless_captured(stream)) return status;
  if (const int status = order(stream, nullptr)) return status;
  struct Join {  // even if the function throws, because its tensors are then freed
    cudaStream_t stream;
    int& status;
    ~Join() { status = order(nullptr, stream); }
  };
  int joined = 0;
  const int status = (Join{stream, joined}, call_on_host(call));
  return status ? status : joined;
}

}  // namespace tuner::plain

static int tuner_call_with_threads(void* const* buffers, const int64_t* dims, void* memory, void* stream, int) {
  return tuner_call_catching(buffers, dims, memory, stream);
}

static const char* tuner_message(int status) { return cudaGetErrorString(static_cast<cudaError_t>(status)); }
