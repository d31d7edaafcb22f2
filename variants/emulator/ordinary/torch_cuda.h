// What extensions commonly take from torch's CUDA headers. The emulator has one device, and its tensors are on the CPU.
#pragma once

namespace c10::cuda {

struct CUDAStream {
  cudaStream_t stream() const { return nullptr; }
  operator cudaStream_t() const { return stream(); }
};
inline CUDAStream getCurrentCUDAStream(DeviceIndex = -1) { return {}; }

struct CUDAGuard {
  template <class... Device>
  explicit CUDAGuard(Device...) {}
};
using OptionalCUDAGuard = CUDAGuard;

}  // namespace c10::cuda

namespace at::cuda {

using namespace c10::cuda;

inline cudaDeviceProp* getCurrentDeviceProperties() {
  static cudaDeviceProp properties;
  return &properties;
}

}  // namespace at::cuda

#define C10_CUDA_CHECK(call)                                                                          \
  do {                                                                                                \
    const cudaError_t emulator_status = call;                                                         \
    TORCH_CHECK(emulator_status == cudaSuccess, "CUDA error: ", cudaGetErrorString(emulator_status)); \
  } while (0)
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
