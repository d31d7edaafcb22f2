// A stand-in for NVIDIA's driver, with the declarations of its own header. A device's memory is the host's.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

extern "C" {

int stand_in_gpu = 0;  // 0 is the model that was tuned on, 1 is another, 2 is of another generation, and -1 is none

CUresult cuCtxGetDevice(CUdevice* device) {
  return (*device = stand_in_gpu) < 0 ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return snprintf(name, length, "GPU %d", device), CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
  const bool is_major = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
  *value = is_major ? (device == 2 ? 8 : 9) : 0;
  return is_major || which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemAllocAsync(CUdeviceptr* memory, size_t bytes, CUstream stream) {
  *memory = CUdeviceptr(malloc(bytes));
  return printf("allocate %zu on %p\n", bytes, stream), CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr memory, CUstream stream) {
  return free((void*)memory), printf("free on %p\n", stream), CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr memory, unsigned char value, size_t bytes, CUstream stream) {
  return memset((void*)memory, value, bytes), printf("zero %zu on %p\n", bytes, stream), CUDA_SUCCESS;
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* copy, CUstream stream) {
  if (copy->srcMemoryType != CU_MEMORYTYPE_DEVICE || copy->dstMemoryType != CU_MEMORYTYPE_HOST) abort();
  for (size_t row = 0; row < copy->Height; ++row) {
    memcpy((char*)copy->dstHost + row * copy->dstPitch, (char*)copy->srcDevice + row * copy->srcPitch,
           copy->WidthInBytes);
  }
  return printf("copy on %p\n", stream), CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) {
  return *status = CU_STREAM_CAPTURE_STATUS_NONE, CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) { return printf("wait for %p\n", stream), CUDA_SUCCESS; }
CUresult cuCtxSynchronize() { return puts("wait for all"), CUDA_SUCCESS; }
}
