// The CPU and the GPUs, as an exported library sees them. It loads NVIDIA's driver only for a call on a GPU.
#pragma once
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#include <atomic>

namespace tuned {

// A device is known by a number: 0 for the CPU, and for a GPU one more than its ordinal.
constexpr int kDevices = 65;

// Calls a function of the driver, and returns its CUresult. The arguments must have the very types that it declares.
#define TUNED_CUDA(name, ...)                       \
  [](auto... arguments) {                           \
    static void* const function = in_driver(#name); \
    return call_driver(function, arguments...);     \
  }(__VA_ARGS__)

inline void* in_driver(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  return driver ? dlsym(driver, name) : nullptr;
}

template <class... Arguments>
int call_driver(void* function, Arguments... arguments) {
  constexpr int kNotFound = 500;
  return function ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) : kNotFound;
}

struct RowsCopy {  // CUDA_MEMCPY2D
  struct Side {
    size_t x, y;
    unsigned memory;  // 1 for the host and 2 for a device
    const void *host, *device, *array;
    size_t pitch;
  } from, to;
  size_t width, height;
};

// Negative if the thread has no current GPU.
inline int current_gpu() {
  int ordinal;
  return TUNED_CUDA(cuCtxGetDevice, &ordinal) || ordinal + 1 >= kDevices ? -1 : ordinal + 1;
}

// As `Device.name` has it, without the target.
inline void read_cpu_name(char (&name)[256]) {
  utsname system;
  snprintf(name, sizeof name, "%s", uname(&system) ? "" : system.machine);
  FILE* file = fopen("/proc/cpuinfo", "re");
  if (!file) return;
  char line[256];
  while (fgets(line, sizeof line, file) && line[0] != '\n') {
    if (strncmp(line, "model name", 10) || !strchr(line, ':')) continue;
    const char* start = strchr(line, ':') + 1 + strspn(strchr(line, ':') + 1, " \t");
    int length = strlen(start);
    while (length && strchr(" \t\n", start[length - 1])) --length;
    if (length) snprintf(name, sizeof name, "%.*s", length, start);
  }
  fclose(file);
}

// A kind of device that the library has choices for.
struct Machine {
  bool is_gpu;
  const char* name;  // empty for any
  bool (*runs)(int capability);
  std::atomic<char> answers[kDevices] = {};  // 0 until asked, and then 'y' or 'n'

  bool is(int device) {
    if (!answers[device]) answers[device] = is_gpu == (device > 0) && ask(device) ? 'y' : 'n';
    return answers[device] == 'y';
  }

  bool ask(int device) const {
    constexpr int kMajor = 75, kMinor = 76;  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and MINOR
    char actual[256] = "";
    int major = 0, minor = 0;
    if (device == 0) {
      read_cpu_name(actual);
    } else if (TUNED_CUDA(cuDeviceGetName, +actual, int{sizeof actual}, device - 1) ||
               TUNED_CUDA(cuDeviceGetAttribute, &major, kMajor, device - 1) ||
               TUNED_CUDA(cuDeviceGetAttribute, &minor, kMinor, device - 1)) {
      return false;
    }
    return (!*name || !strcmp(name, actual)) && runs(10 * major + minor);
  }
};

}  // namespace tuned
