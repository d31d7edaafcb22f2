// The types and calls of the CUDA runtime that a launch needs. A launch runs to its end before it returns, and is
// refused wherever a GPU would refuse it.
#pragma once
#include <pthread.h>

#include "scheduler.h"

enum cudaError {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInsufficientDriver = 35,
  cudaErrorNoDevice = 100,
  cudaErrorNotReady = 600,
  cudaErrorLaunchFailure = 719,
  cudaErrorNotSupported = 801,
  cudaErrorUnknown = 999
};
using cudaError_t = cudaError;
enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize = 8,
  cudaFuncAttributePreferredSharedMemoryCarveout = 9
};
enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount = 16,
  cudaDevAttrMaxThreadsPerMultiProcessor = 39,
  cudaDevAttrMaxSharedMemoryPerMultiprocessor = 81,
  cudaDevAttrMaxRegistersPerMultiprocessor = 82,
  cudaDevAttrMaxBlocksPerMultiprocessor = 106,
  cudaDevAttrReservedSharedMemoryPerBlock = 111
};
enum cudaLaunchAttributeID { cudaLaunchAttributeCooperative = 2 };
using cudaStream_t = struct CUstream_st*;

struct uint3 {
  unsigned x, y, z;
};

struct dim3 {
  unsigned x, y, z;

  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 size) : dim3(size.x, size.y, size.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

// Not macros, because a launch's configuration has members of these names.
inline dim3 gridDim, blockDim;

// The host compiler knows neither of a kernel, so both are 0.
struct cudaFuncAttributes {
  size_t sharedSizeBytes;
  int numRegs;
};

struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  struct {
    int cooperative;
  } val;
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

namespace emulator {

constexpr size_t kDefaultShared = 48 * 1024, kMostShared = 227 * 1024;
constexpr int kSms = 8;

inline pthread_mutex_t device = PTHREAD_MUTEX_INITIALIZER;  // one grid at a time
inline thread_local const char* last_fault = "no error";
inline thread_local cudaError_t last_status = cudaSuccess;

inline cudaError_t report(cudaError_t status, const char* cause) {
  last_fault = cause;
  return last_status = status;
}

constexpr uint64_t volume(dim3 size) { return uint64_t{size.x} * size.y * size.z; }

struct Permission {
  const void* kernel;
  size_t shared_bytes;
};
inline thread_local List<Permission> permissions;

inline Permission& permission(const void* kernel) {
  for (Permission& known : permissions)
    if (known.kernel == kernel) return known;
  return permissions.append() = {kernel, kDefaultShared};
}

// What has been launched since the tests last asked. The stream is −1 if there were several.
struct Record {
  int64_t launches, most_threads, most_shared, stream, operations;

  void use(cudaStream_t used) {
    const int64_t number = reinterpret_cast<intptr_t>(used);
    stream = operations++ == 0 || stream == number ? number : -1;
  }
};
inline thread_local Record record;

// A stream that has waited for an event of another is *forked* from it. Its work counts as that other's, once the
// other has waited for it in turn. Until then it counts as its own.
struct Fork {
  cudaStream_t stream, origin;
  bool has_work;
};
inline thread_local List<Fork> forks;

inline void use_stream(cudaStream_t stream) {
  for (Fork& fork : forks)
    if (fork.stream == stream) return void(fork.has_work = true);
  record.use(stream);
}

inline thread_local int questions;  // the calls that are neither launches nor fills, likewise

}  // namespace emulator

extern "C" __attribute__((visibility("default"))) void emulator_take_record(emulator::Record* to) {
  for (const emulator::Fork& fork : emulator::forks)
    if (fork.has_work) emulator::record.use(fork.stream);
  emulator::forks.size = 0;
  *to = emulator::record;
  emulator::record = {};
}

extern "C" __attribute__((visibility("default"))) int emulator_take_questions() {
  const int asked = emulator::questions;
  return emulator::questions = 0, asked;
}

inline const char* cudaGetErrorString(cudaError_t status) {
  if (status == cudaErrorMemoryAllocation) return "out of memory";
  if (status == cudaErrorInsufficientDriver) return "CUDA driver version is insufficient for CUDA runtime version";
  return emulator::last_fault;
}

inline cudaError_t cudaGetDevice(int* device) { return ++emulator::questions, *device = 0, cudaSuccess; }

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  using namespace emulator;
  ++questions;
  switch (attribute) {
    case cudaDevAttrMultiProcessorCount: return *value = kSms, cudaSuccess;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return *value = 2048, cudaSuccess;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return *value = kMostShared + 1024, cudaSuccess;
    case cudaDevAttrMaxRegistersPerMultiprocessor: return *value = 1 << 16, cudaSuccess;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return *value = kResidentBlocks / kSms, cudaSuccess;
    case cudaDevAttrReservedSharedMemoryPerBlock: return *value = 1024, cudaSuccess;
  }
  return report(cudaErrorInvalidValue, "the emulator does not have this attribute");
}

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel*) {
  return ++emulator::questions, *attributes = {}, cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void* memory, int byte, size_t bytes, cudaStream_t stream = nullptr) {
  emulator::use_stream(stream);
  return memset(memory, byte, bytes), cudaSuccess;
}

template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel*, int, size_t) {
  ++emulator::questions;
  return *blocks = emulator::kResidentBlocks / emulator::kSms, cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute attribute, size_t bytes) {
  ++emulator::questions;
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  if (bytes > emulator::kMostShared) return emulator::report(cudaErrorInvalidValue, "no GPU has so much shared memory");
  emulator::permission(reinterpret_cast<const void*>(kernel)).shared_bytes = bytes;
  return cudaSuccess;
}

namespace emulator {

inline bool is_cooperative(const cudaLaunchConfig_t& config) {
  return config.numAttrs && config.attrs->val.cooperative;
}

// Refuses a launch that a GPU would refuse, and records any other.
inline cudaError_t accept(const cudaLaunchConfig_t& config, size_t permitted_shared_bytes) {
  const auto fits = [](dim3 size, unsigned x, unsigned y, unsigned z) {
    return size.x - 1 < x && size.y - 1 < y && size.z - 1 < z;  // zero wraps round, and does not fit
  };
  const int64_t threads = volume(config.blockDim);
  if (!fits(config.gridDim, 0x7fffffff, 65535, 65535) || !fits(config.blockDim, 1024, 1024, 64) ||
      threads > kMostThreads)
    return report(cudaErrorInvalidValue, "the grid or the block has an impossible size");
  if (config.dynamicSmemBytes > permitted_shared_bytes)
    return report(cudaErrorInvalidValue, "the kernel has no permission for so much shared memory");
  if (is_cooperative(config) && volume(config.gridDim) > kResidentBlocks)
    return report(cudaErrorInvalidValue, "the cooperative grid does not fit");

  use_stream(config.stream);
  ++record.launches;
  if (threads > record.most_threads) record.most_threads = threads;
  if (int64_t(config.dynamicSmemBytes) > record.most_shared) record.most_shared = config.dynamicSmemBytes;
  return cudaSuccess;
}

}  // namespace emulator
