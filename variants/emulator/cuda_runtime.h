// The part of CUDA C++ and of its runtime that the kernels use, for the host compiler. A launch runs
// to its end before it returns, and is refused wherever a GPU would refuse it.
#pragma once
#include <pthread.h>

#include "numbers.h"
#include "warp.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)

#define threadIdx (emulator::Grid::thread->index)
#define blockIdx (emulator::Grid::block().index)

inline void __syncthreads() { emulator::Grid::barrier(); }
inline int __ffs(uint32_t bits) { return __builtin_ffs(bits); }
inline uint32_t atomicAdd(uint32_t* counter, uint32_t more) { return (*counter += more) - more; }

// Not macros, because a launch's configuration has members of these names.
inline emulator::Index gridDim, blockDim;

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInsufficientDriver = 35,
  cudaErrorLaunchFailure = 719
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize = 8 };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount = 16 };
enum cudaLaunchAttributeID { cudaLaunchAttributeCooperative = 2 };
using cudaStream_t = struct CUstream_st*;

struct dim3 : emulator::Index {
  dim3(unsigned x = 1) : Index{x, 1, 1} {}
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

inline cudaError_t report(cudaError_t status, const char* cause) {
  last_fault = cause;
  return status;
}

struct Permission {
  const void* kernel;
  size_t shared_bytes;
};
inline thread_local std::vector<Permission> permissions;

inline Permission& permission(const void* kernel) {
  for (Permission& known : permissions)
    if (known.kernel == kernel) return known;
  return permissions.emplace_back(Permission{kernel, kDefaultShared});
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

}  // namespace emulator

extern "C" __attribute__((visibility("default"))) void emulator_take_record(emulator::Record* to) {
  *to = emulator::record;
  emulator::record = {};
}

inline const char* cudaGetErrorString(cudaError_t status) {
  if (status == cudaErrorMemoryAllocation) return "out of memory";
  if (status == cudaErrorInsufficientDriver) return "CUDA driver version is insufficient for CUDA runtime version";
  return emulator::last_fault;
}

inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int* sms, cudaDeviceAttr, int) { return *sms = emulator::kSms, cudaSuccess; }

inline cudaError_t cudaMemsetAsync(void* memory, int byte, size_t bytes, cudaStream_t stream) {
  emulator::record.use(stream);
  return memset(memory, byte, bytes), cudaSuccess;
}

template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel*, int, size_t) {
  return *blocks = emulator::kResidentBlocks / emulator::kSms, cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute, size_t bytes) {
  if (bytes > emulator::kMostShared) return emulator::report(cudaErrorInvalidValue, "no GPU has so much shared memory");
  emulator::permission(reinterpret_cast<const void*>(kernel)).shared_bytes = bytes;
  return cudaSuccess;
}

template <class Kernel, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel* kernel, const Arguments&... arguments) {
  using namespace emulator;
  const unsigned blocks = config->gridDim.x, threads = config->blockDim.x;
  if (blocks < 1 || blocks > 0x7fffffff || threads < 1 || threads > kMostThreads)
    return report(cudaErrorInvalidValue, "the grid or the block has an impossible size");
  if (config->dynamicSmemBytes > permission(reinterpret_cast<const void*>(kernel)).shared_bytes)
    return report(cudaErrorInvalidValue, "the kernel has no permission for so much shared memory");
  const bool cooperative = config->numAttrs && config->attrs->val.cooperative;
  if (cooperative && blocks > kResidentBlocks) return report(cudaErrorInvalidValue, "the cooperative grid does not fit");

  record.use(config->stream);
  ++record.launches;
  if (threads > record.most_threads) record.most_threads = threads;
  if (int64_t(config->dynamicSmemBytes) > record.most_shared) record.most_shared = config->dynamicSmemBytes;

  const auto call = [&] { kernel(arguments...); };
  const auto body = [](const void* closure) { (*static_cast<decltype(&call)>(closure))(); };
  pthread_mutex_lock(&device);
  gridDim = config->gridDim, blockDim = config->blockDim;
  const char* fault = Grid(blocks, threads, config->dynamicSmemBytes, body, &call).run(cooperative);
  pthread_mutex_unlock(&device);
  return fault ? report(cudaErrorLaunchFailure, fault) : cudaSuccess;
}
