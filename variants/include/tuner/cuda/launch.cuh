// The host side of a launch: the caller's stream, dynamic shared memory, and a status.
#pragma once
#include "tuner/abi.h"
#include "tuner/cuda/instructions.cuh"
#include "tuner/remembered.h"

namespace tuner::cuda {

constexpr int64_t kMostBlocks = 0x7fffffff;  // on the grid's x axis; the others end at 65,535
constexpr size_t kMostShared = TUNER_SHARED_BYTES;

// Make one per call and reuse it in loops. Only a thread's first call on a device asks the CUDA runtime anything.
// After a call that fails, nothing is launched and the status stays.
template <class Arguments>
class Launcher {
 public:
  Launcher(void (*kernel)(Arguments), int threads, size_t shared_bytes, void* stream) : kernel_(kernel) {
    config_.blockDim = dim3(threads);
    config_.dynamicSmemBytes = shared_bytes;
    config_.stream = static_cast<cudaStream_t>(stream);
    if (shared_bytes) once(0, [&](int&) { return permit_all_shared_memory(); });
  }

  // How many blocks the idle device holds at once, with at most `per_sm` on each SM. Call `cooperate` first, if at all.
  int64_t capacity(int per_sm) {
    const int threads = config_.blockDim.x;
    const size_t shared = config_.dynamicSmemBytes;
    const uint64_t block = uint64_t{shared} << 32 | threads;
    const int sms = once(0, [&](int& count) { return ask_device(cudaDevAttrMultiProcessorCount, count); });
    // The occupancy API is reported to answer 1 for any kernel that uses tcgen05. Only a cooperative launch asks it,
    // because the driver refuses one that is larger than that answer, right or wrong.
    const auto ask = [&](int& blocks) {
      return cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel_, threads, shared);
    };
    const int fit =
        config_.numAttrs ? once(block, ask) : once(block, [&](int& blocks) { return count_by_resources(blocks); });
    return int64_t{sms} * lesser(fit, per_sm);
  }

  // Zeroes counters, in the stream's order.
  void clear(void* memory, size_t bytes) { keep(cudaMemsetAsync(memory, 0, bytes, config_.stream)); }

  // The grid will start only when all of it fits. Blocks that wait for each other need that.
  void cooperate() {
    attribute_.id = cudaLaunchAttributeCooperative;
    attribute_.val.cooperative = 1;
    config_.attrs = &attribute_;
    config_.numAttrs = 1;
  }

  cudaError_t operator()(int64_t blocks, const Arguments& arguments) {
    config_.gridDim = dim3(static_cast<unsigned>(blocks));
    if (status_ == cudaSuccess) keep(cudaLaunchKernelEx(&config_, kernel_, arguments));
    return status_;
  }

 private:
  void keep(cudaError_t status) {
    if (status_ == cudaSuccess) status_ = status;
  }

  template <class Ask>
  int once(uint64_t detail, Ask ask) {
    int answer = 0;
    if (status_ == cudaSuccess)
      keep(cudaError_t(remembered(reinterpret_cast<const void*>(kernel_), detail, answer, ask)));
    return answer;
  }

  // All that the kernel's static variables leave. It is always the same, so two threads cannot lower each other's.
  cudaError_t permit_all_shared_memory() const {
    cudaFuncAttributes needs{};
    if (const cudaError_t status = cudaFuncGetAttributes(&needs, kernel_)) return status;
    return cudaFuncSetAttribute(kernel_, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                kMostShared - needs.sharedSizeBytes);
  }

  static cudaError_t ask_device(cudaDeviceAttr attribute, int& value) {
    int device = 0;
    const cudaError_t status = cudaGetDevice(&device);
    return status != cudaSuccess ? status : cudaDeviceGetAttribute(&value, attribute, device);
  }

  // How many blocks an SM has the slots, warps, registers and shared memory for.
  cudaError_t count_by_resources(int& blocks) {
    cudaFuncAttributes needs{};
    int slots = 0, threads = 0, registers = 0, shared = 0, reserved = 0;
    keep(cudaFuncGetAttributes(&needs, kernel_));
    keep(ask_device(cudaDevAttrMaxBlocksPerMultiprocessor, slots));
    keep(ask_device(cudaDevAttrMaxThreadsPerMultiProcessor, threads));
    keep(ask_device(cudaDevAttrMaxRegistersPerMultiprocessor, registers));
    keep(ask_device(cudaDevAttrMaxSharedMemoryPerMultiprocessor, shared));
    keep(ask_device(cudaDevAttrReservedSharedMemoryPerBlock, reserved));
    if (status_ != cudaSuccess || config_.blockDim.x == 0) return status_;
    // Each quarter of an SM has its own registers, and a warp takes them in units of 256.
    const int warp_registers = round_up(32 * needs.numRegs, 256);
    const int warps = warp_registers ? lesser(threads / 32, registers / 4 / warp_registers * 4) : threads / 32;
    const int block_shared =
        round_up(needs.sharedSizeBytes + config_.dynamicSmemBytes + reserved, reserved ? 128 : 256);
    blocks = lesser(slots, warps / ceil_div(int(config_.blockDim.x), 32));
    if (block_shared) blocks = lesser(blocks, shared / block_shared);
    return cudaSuccess;
  }

  void (*kernel_)(Arguments);
  cudaLaunchConfig_t config_{};
  cudaLaunchAttribute attribute_{};
  cudaError_t status_ = cudaSuccess;
};

// What every CUDA family shares of the C interface.
struct Family {
  static int64_t workspace(const int64_t*, int) { return 0; }
  static const char* describe(int status) { return cudaGetErrorString(static_cast<cudaError_t>(status)); }
};

}  // namespace tuner::cuda
