// Loads a kernel from the bytes that an exported library holds.
#pragma once
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "devices.h"

namespace tuned {

// The C interface of tuner/abi.h.
struct Loaded {
  int (*supports)(const int64_t*);
  int64_t (*workspace)(const int64_t*, int);
  int (*run)(void* const*, const int64_t*, const int64_t*, void*, void*, int);
  const char* (*describe)(int);
  char fault[256];  // empty if it has loaded
};

// A row's shared library. Each device gets a copy, so what it keeps in static variables belongs to one device.
class Kernel {
 public:
  constexpr Kernel(const char* begin, const char* end) : begin_(begin), end_(end) {}

  const Loaded& on(int device) {
    if (const Loaded* copy = copies_[device]) return *copy;
    const std::lock_guard lock(loading_);
    if (!copies_[device]) copies_[device] = load();
    return *copies_[device];
  }

 private:
  const Loaded* load() const {
    Loaded* loaded = new Loaded{};
    const auto failed = [&](const char* why) {
      return snprintf(loaded->fault, sizeof loaded->fault, "%s", why), loaded;
    };
    const int file = memfd_create("tuned", MFD_CLOEXEC);
    if (file < 0) return failed(strerror(errno));
    for (const char* at = begin_; at < end_;) {
      const ssize_t written = write(file, at, end_ - at);
      if (written < 0 && errno != EINTR) return failed(strerror(errno)), close(file), loaded;
      at += std::max<ssize_t>(written, 0);
    }
    // The loader gives back an earlier library if its path is the same text. So while one has this path, take another.
    char path[4096];
    int slashes = 0;
    void* earlier;
    do {
      const int length = snprintf(path, sizeof path, "/proc/self/fd/");
      memset(path + length, '/', slashes);
      snprintf(path + length + slashes, 16, "%d", file);
    } while ((earlier = dlopen(path, RTLD_LAZY | RTLD_NOLOAD)) && ++slashes < 4000);
    void* library =
        earlier ? nullptr : dlopen(path, RTLD_NOW);  // the file stays open, so that its number is not reused
    if (!library) return close(file), failed(earlier ? "no path is free" : dlerror());
    const auto find = [&](auto& function, const char* name) { return (void*&)function = dlsym(library, name); };
    int (*version)();
    void (*serve_one_device)();
    if (!find(version, "tuner_abi_version") || version() != 1 || !find(loaded->supports, "tuner_supports") ||
        !find(loaded->workspace, "tuner_workspace") || !find(loaded->run, "tuner_run") ||
        !find(loaded->describe, "tuner_describe")) {
      return failed("it has another interface");
    }
    if (find(serve_one_device, "tuner_serve_one_device")) serve_one_device();
    return loaded;
  }

  const char *begin_, *end_;
  std::atomic<const Loaded*> copies_[kDevices] = {};
  std::mutex loading_;
};

}  // namespace tuned
