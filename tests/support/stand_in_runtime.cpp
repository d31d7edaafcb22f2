// A stand-in for the CUDA runtime, for binaries that nvcc has built. It runs no kernel, and notes each call.
// A binary that wants any other function of the runtime does not load.
#include <cuda_occupancy.h>
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <map>
#include <string>

namespace {

constexpr int kDefaultShared = 48 * 1024, kStaticShared = 256;
// Two GPUs that differ in their SMs: an H100 and an A10.
constexpr int kSms[] = {132, 72}, kSlots[] = {32, 16}, kThreads[] = {2048, 1536}, kShared[] = {228 * 1024, 100 * 1024};
constexpr int kMajor[] = {9, 8}, kMinor[] = {0, 6};

std::string calls;
std::map<const void*, int> permissions[2];

cudaError_t note(const std::string& call, cudaError_t status = cudaSuccess) { return calls += call + ";", status; }

}  // namespace

extern "C" {

int stand_in_device = 0, stand_in_registers = 32;

const char* stand_in_take_calls() {
  static std::string taken;
  return taken = calls, calls.clear(), taken.c_str();
}

// The grid that fills the current device, by NVIDIA's own calculator.
int stand_in_capacity(int threads, int shared_bytes) {
  const int d = stand_in_device;
  cudaOccDeviceProp device;
  device.computeMajor = kMajor[d], device.computeMinor = kMinor[d], device.numSms = kSms[d], device.warpSize = 32;
  device.maxThreadsPerBlock = 1024, device.maxThreadsPerMultiprocessor = kThreads[d];
  device.regsPerBlock = device.regsPerMultiprocessor = 1 << 16;
  device.sharedMemPerBlock = kDefaultShared, device.sharedMemPerMultiprocessor = kShared[d];
  device.reservedSharedMemPerBlock = 1024, device.sharedMemPerBlockOptin = kShared[d] - 1024;
  cudaOccFuncAttributes kernel;
  kernel.maxThreadsPerBlock = 1024, kernel.numRegs = stand_in_registers, kernel.sharedSizeBytes = kStaticShared;
  kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, kernel.numBlockBarriers = 1;
  kernel.maxDynamicSharedSizeBytes = device.sharedMemPerBlockOptin - kStaticShared;
  const cudaOccDeviceState state;
  cudaOccResult result;
  if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, threads, shared_bytes)) return -1;
  return kSms[d] * result.activeBlocksPerMultiprocessor;
}

cudaError_t cudaGetDevice(int* device) { return *device = stand_in_device, note("device"); }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int d) {
  *value = std::map<int, int>{{cudaDevAttrMultiProcessorCount, kSms[d]},
                              {cudaDevAttrMaxBlocksPerMultiprocessor, kSlots[d]},
                              {cudaDevAttrMaxThreadsPerMultiProcessor, kThreads[d]},
                              {cudaDevAttrMaxRegistersPerMultiprocessor, 1 << 16},
                              {cudaDevAttrMaxSharedMemoryPerMultiprocessor, kShared[d]},
                              {cudaDevAttrReservedSharedMemoryPerBlock, 1024}}
               .at(attribute);
  return note("attribute");
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  *attributes = {};
  attributes->numRegs = stand_in_registers, attributes->sharedSizeBytes = kStaticShared;
  attributes->maxDynamicSharedSizeBytes =
      permissions[stand_in_device].emplace(kernel, kDefaultShared - kStaticShared).first->second;
  return note("attribute");
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute, int bytes) {
  if (bytes + kStaticShared > kShared[0] - 1024) return cudaErrorInvalidValue;  // every test builds for the H100
  return permissions[stand_in_device][kernel] = bytes, note("permit");
}

// It answers 1, as the real one is reported to do for tcgen05.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t, unsigned) {
  return *blocks = 1, note("occupancy");
}

cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t) { return note("fill"); }

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void**) {
  const int blocks = config->gridDim.x,
            permitted = permissions[stand_in_device].emplace(kernel, kDefaultShared - kStaticShared).first->second;
  if (config->dynamicSmemBytes > size_t(permitted)) return cudaErrorInvalidValue;
  if (config->numAttrs && blocks > kSms[stand_in_device]) return cudaErrorCooperativeLaunchTooLarge;
  return note("launch " + std::to_string(blocks));
}

const char* cudaGetErrorString(cudaError_t) { return "refused by the stand-in"; }

// What the code that nvcc generates refers to. The last four are for launches with <<< >>>, which we do not make.
void** __cudaRegisterFatBinary(void*) { return new void*; }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterFunction() {}
void __cudaRegisterVar() {}
void __cudaInitModule() {}
void __cudaPopCallConfiguration() { abort(); }
void __cudaGetKernel() { abort(); }
void __cudaLaunchKernel() { abort(); }
cudaError_t cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t) { abort(); }
}
