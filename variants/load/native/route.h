// A route is what Python decided for one kind of call, as plain data. `Route` in route.py explains each field.
#pragma once
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <algorithm>
#include <memory>

#include "torch.h"

namespace tuner {

using Integers = std::vector<int64_t>;
constexpr int kMostValues = 32;

// One of a call's arguments, or a tensor that its route allocates.
struct Value {
  torch::Handle tensor;  // null for anything else
  void* data;
  int64_t integer;
  double real;  // an integer is here too
};

struct Values {
  Value at[kMostValues];
  torch::Tensor owned[kMostValues];
  int count = 0;
};

struct Layout {
  Integers sizes, strides;
  int dtype;
  int64_t bytes;
};

struct Copy {
  int64_t target, source;
  Integers sizes, strides;  // of the view that is read
};

struct Tally {
  int64_t calls, nanoseconds;
};

struct Route {
  using Run = int(void* const*, const int64_t*, const int64_t*, void*, void*, int);

  Integers key;
  Run* run;
  int threads, device_type, gpu, flags, checked, alignment, sampled;
  int64_t workspace_bytes;
  Integers dims, strides, buffers, reals, zeroed, written, extents, results;
  Layout checked_layout;
  std::vector<Layout> allocated;
  std::vector<Copy> copies;
  Tally* tally;
  PyObject* objects = nullptr;  // a tuple; so a route may be destroyed only by a thread that holds the GIL

  ~Route() { Py_XDECREF(objects); }
};

inline thread_local uint8_t thread_flags;

// Sets a route's flags while it runs, and then counts the call unless it has failed.
class Running {
 public:
  explicit Running(const Route& route) : tally_(route.tally), outer_flags_(thread_flags) {
    thread_flags |= route.flags;
    if (tally_ && !route.sampled) start_ = now();
  }
  ~Running() { thread_flags = outer_flags_; }

  void count() const {
    if (!tally_) return;
    if (start_) __atomic_fetch_add(&tally_->nanoseconds, now() - start_, __ATOMIC_RELAXED);
    __atomic_fetch_add(&tally_->calls, 1, __ATOMIC_RELAXED);
  }

 private:
  static int64_t now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1'000'000'000 + time.tv_nsec;
  }

  Tally* tally_;
  uint8_t outer_flags_;
  int64_t start_ = 0;
};

// Whether this call meets the conditions that a key cannot hold. If not, Python serves it.
inline bool applies(const Route& route, const Values& values) {
  if (route.sampled && (__atomic_load_n(&route.tally->calls, __ATOMIC_RELAXED) + 1) % route.sampled == 0) return false;
  if (!route.run) return true;
  const auto start = [&](int index) { return reinterpret_cast<intptr_t>(values.at[index].data); };
  for (int index = 0; index < values.count; ++index) {
    if (!values.at[index].tensor) continue;
    if (start(index) & (route.alignment - 1)) return false;
    for (int64_t other : route.written) {
      const int64_t distance = start(other) - start(index);
      if (other != index && -route.extents[other] < distance && distance < route.extents[index]) return false;
    }
  }
  return true;
}

// Each thread keeps one workspace on the CPU, because new memory would cost page faults at every call.
inline void* thread_workspace(size_t bytes) {
  thread_local std::unique_ptr<void, void (*)(void*)> memory(nullptr, free);
  thread_local size_t size = 0;
  if (size < bytes) {
    memory.reset(aligned_alloc(64, (bytes + 63) / 64 * 64));
    size = memory ? bytes : 0;
  }
  return memory.get();
}

inline bool allocate(const Layout& layout, int device_type, int gpu, torch::Tensor& tensor) {
  const auto& [sizes, strides, dtype, bytes] = layout;
  return !torch::empty(sizes.size(), sizes.data(), strides.data(), dtype, device_type, gpu, &tensor.handle);
}

inline bool is_all_zero(const Route& route, const Layout& layout, const Value& value) {
  void* data = value.data;
  torch::Tensor on_host;
  if (route.gpu >= 0) {
    if (!allocate(layout, /*the CPU*/ 0, -1, on_host) || torch::copy(on_host.handle, value.tensor, 0)) return false;
    torch::get_data(on_host.handle, &data);
  }
  const int32_t* first = static_cast<const int32_t*>(data);
  int32_t any = 0;
  for (int64_t index = 0; index < layout.bytes / 4; ++index) any |= first[index];
  return !any;
}

// Runs a route's kernel, with no need of the GIL. If it returns false, the call must go to Python.
inline bool launch(const Route& route, Values& values, int& status) noexcept {
  const Running running(route);
  std::unique_ptr<void, int (*)(void*)> on_gpu(nullptr, torch::leave_gpu);
  void *guard, *stream = nullptr;
  if (route.gpu >= 0) {
    if (torch::enter_gpu(route.gpu, &guard)) return false;
    on_gpu.reset(guard);
    if (torch::get_stream(route.gpu, &stream)) return false;
  }
  for (int64_t index : route.written) {
    if (torch::get_data_to_write(values.at[index].tensor, &values.at[index].data)) return false;
  }
  for (const Layout& layout : route.allocated) {
    Value& value = values.at[values.count];
    torch::Tensor& tensor = values.owned[values.count++];
    if (!allocate(layout, route.device_type, route.gpu, tensor)) return false;
    torch::get_data(value.tensor = tensor.handle, &value.data);
  }
  for (int64_t index : route.zeroed) {
    if (torch::zero(values.at[index].tensor)) return false;
  }
  void* buffers[kMostValues];
  for (size_t place = 0; place < route.buffers.size(); ++place) {
    const Value& value = values.at[route.buffers[place]];
    buffers[place] = value.tensor ? value.data : reinterpret_cast<void*>(value.integer);
  }
  for (int64_t place : route.reals) memcpy(&buffers[place], &values.at[route.buffers[place]].real, sizeof(double));
  // A workspace that is not the thread's own is the last allocation.
  void* workspace = route.workspace_bytes < 0 ? values.at[values.count - 1].data : nullptr;
  if (route.workspace_bytes > 0 && !(workspace = thread_workspace(route.workspace_bytes))) return false;

  status = route.run(buffers, route.dims.data(), route.strides.data(), workspace, stream, route.threads);
  if (status) return false;
  if (route.checked >= 0 && !is_all_zero(route, route.checked_layout, values.at[route.checked])) return false;
  for (const auto& [target, source, sizes, strides] : route.copies) {
    torch::Tensor view;
    if (torch::view(values.at[source].tensor, sizes.size(), sizes.data(), strides.data(), 0, &view.handle)) return false;
    if (torch::copy(values.at[target].tensor, view.handle, 0)) return false;
  }
  running.count();
  return true;
}

}  // namespace tuner
