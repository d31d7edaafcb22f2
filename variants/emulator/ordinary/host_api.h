// The calls of the CUDA runtime that a file's host code usually makes. Device memory is the host's own, and all work
// is done by the time its call returns, so there is never anything to wait for.
#pragma once
#include <stdexcept>

#include "front_end/launch.h"

enum cudaMemcpyKind {
  cudaMemcpyHostToHost,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault
};
enum cudaFuncCache {
  cudaFuncCachePreferNone,
  cudaFuncCachePreferShared,
  cudaFuncCachePreferL1,
  cudaFuncCachePreferEqual
};
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone };
using cudaEvent_t = struct CUevent_st {
  cudaStream_t stream;  // that it was last recorded on
}*;
constexpr unsigned cudaStreamDefault = 0, cudaStreamNonBlocking = 1, cudaHostAllocDefault = 0, cudaMemAttachGlobal = 1;
constexpr unsigned cudaEventDefault = 0, cudaEventBlockingSync = 1, cudaEventDisableTiming = 2;

struct cudaDeviceProp {
  char name[256] = "CUDA emulator";
  int major = 9, minor = 0, multiProcessorCount = emulator::kSms, warpSize = emulator::kWarpSize;
  int maxThreadsPerBlock = emulator::kMostThreads, maxThreadsPerMultiProcessor = 2048, regsPerBlock = 65536;
  int maxThreadsDim[3] = {1024, 1024, 64}, maxGridSize[3] = {0x7fffffff, 65535, 65535};
  int memoryBusWidth = 0, l2CacheSize = 0;
  size_t totalGlobalMem = size_t{1} << 32, totalConstMem = 64 * 1024, sharedMemPerBlock = emulator::kDefaultShared;
  size_t sharedMemPerBlockOptin = emulator::kMostShared, sharedMemPerMultiprocessor = emulator::kMostShared + 1024;
};

inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) { return *properties = {}, cudaSuccess; }
inline cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaDeviceReset() { return cudaSuccess; }
template <class Kernel>
cudaError_t cudaFuncSetCacheConfig(Kernel*, cudaFuncCache) {
  return cudaSuccess;
}

inline const char* cudaGetErrorName(cudaError_t status) { return cudaGetErrorString(status); }
inline cudaError_t cudaPeekAtLastError() { return emulator::last_status; }
inline cudaError_t cudaGetLastError() {
  const cudaError_t status = emulator::last_status;
  return emulator::last_status = cudaSuccess, status;
}

template <class Element>
cudaError_t cudaMalloc(Element** memory, size_t bytes) {
  *memory = static_cast<Element*>(aligned_alloc(256, bytes / 256 * 256 + 256));
  if (!*memory) return cudaErrorMemoryAllocation;
  return memset(static_cast<void*>(*memory), 0xff, bytes), cudaSuccess;  // NaN, as shared memory starts
}
template <class Element>
cudaError_t cudaMallocManaged(Element** memory, size_t bytes, unsigned = 0) {
  return cudaMalloc(memory, bytes);
}
template <class Element>
cudaError_t cudaMallocHost(Element** memory, size_t bytes, unsigned = 0) {
  return cudaMalloc(memory, bytes);
}
template <class Element>
cudaError_t cudaHostAlloc(Element** memory, size_t bytes, unsigned) {
  return cudaMalloc(memory, bytes);
}
template <class Element>
cudaError_t cudaMallocAsync(Element** memory, size_t bytes, cudaStream_t) {
  return cudaMalloc(memory, bytes);
}
inline cudaError_t cudaFree(void* memory) { return free(memory), cudaSuccess; }
inline cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }
inline cudaError_t cudaFreeAsync(void* memory, cudaStream_t) { return cudaFree(memory); }

inline cudaError_t cudaMemset(void* memory, int byte, size_t bytes) { return cudaMemsetAsync(memory, byte, bytes); }
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                                   cudaStream_t stream = nullptr) {
  emulator::use_stream(stream);
  return memcpy(to, from, bytes), cudaSuccess;
}
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpyAsync(to, from, bytes, kind);
}

template <class Symbol>
cudaError_t cudaMemcpyToSymbolAsync(const Symbol& symbol, const void* from, size_t bytes, size_t offset = 0,
                                    cudaMemcpyKind kind = cudaMemcpyHostToDevice, cudaStream_t stream = nullptr) {
  if (offset + bytes > sizeof symbol)
    return emulator::report(cudaErrorInvalidValue, "the copy is larger than its symbol");
  return cudaMemcpyAsync((char*)&symbol + offset, from, bytes, kind, stream);
}
template <class Symbol>
cudaError_t cudaMemcpyToSymbol(const Symbol& symbol, const void* from, size_t bytes, size_t offset = 0,
                               cudaMemcpyKind kind = cudaMemcpyHostToDevice) {
  return cudaMemcpyToSymbolAsync(symbol, from, bytes, offset, kind);
}
template <class Symbol>
cudaError_t cudaMemcpyFromSymbol(void* to, const Symbol& symbol, size_t bytes, size_t offset = 0,
                                 cudaMemcpyKind kind = cudaMemcpyDeviceToHost) {
  if (offset + bytes > sizeof symbol)
    return emulator::report(cudaErrorInvalidValue, "the copy is larger than its symbol");
  return cudaMemcpy(to, (const char*)&symbol + offset, bytes, kind);
}

// A wait reports a kernel that failed as it ran, but not a launch that was refused.
inline cudaError_t cudaDeviceSynchronize() {
  return emulator::last_status == cudaErrorLaunchFailure ? cudaErrorLaunchFailure : cudaSuccess;
}
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaDeviceSynchronize(); }
// A blocking stream is ordered with the default stream in both directions, so that one stands for it.
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return *stream = reinterpret_cast<cudaStream_t>(flags & cudaStreamNonBlocking ? new char : nullptr), cudaSuccess;
}
inline cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }
inline cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return *status = cudaStreamCaptureStatusNone, cudaSuccess;
}
inline cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return delete reinterpret_cast<char*>(stream), cudaSuccess;
}
inline cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned = 0) {
  using namespace emulator;
  for (Fork& fork : forks) {
    if (fork.stream != event->stream || fork.origin != stream) continue;
    const bool has_work = fork.has_work;
    fork = forks.items[--forks.size];
    if (has_work) use_stream(stream);
    return cudaSuccess;
  }
  for (const Fork& fork : forks)
    if (fork.stream == stream || fork.origin == stream) return cudaSuccess;
  if (stream != event->stream) forks.append() = {stream, event->stream, false};
  return cudaSuccess;
}

inline cudaError_t cudaEventCreate(cudaEvent_t* event, unsigned = 0) { return *event = new CUevent_st{}, cudaSuccess; }
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream = nullptr) {
  return event->stream = stream, cudaSuccess;
}
inline cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }
inline cudaError_t cudaEventElapsedTime(float*, cudaEvent_t, cudaEvent_t) {
  return emulator::report(cudaErrorNotSupported, "the emulator lacks a clock");
}

namespace emulator {

// While one lives, a kernel's fault ends the host function that launched it. That might otherwise ignore the status, or
// answer it with exit().
struct ThrowingFaults {
  ThrowingFaults() {
    on_fault = [](const char* fault) { throw std::runtime_error(fault); };
  }
  ~ThrowingFaults() { on_fault = nullptr; }
};

}  // namespace emulator
