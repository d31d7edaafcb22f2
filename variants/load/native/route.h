// A route is what Python decided for one kind of call, as plain data. tuner/runtime/repeating.py makes it.
#pragma once
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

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
};

struct Copy {
  int64_t target, source;
  Layout view;  // of the source
};

struct Alarm {
  int64_t value = -1, count, stride;
  int dtype, real_bytes;
};

struct Tally {  // the first fields of a Tally in tuner/runtime/tally.py
  int64_t repeated, repeated_ns, python_calls;
};

struct Route {
  using Run = int(void* const*, const int64_t*, const int64_t*, void*, void*, int);

  Integers key;
  int flags, first_timed = 0, timed_every = 0;
  Integers tallies;
  const int64_t* due_ns = nullptr;
  Run* run = nullptr;
  int threads, device_type, gpu, alignment;
  int64_t workspace_bytes;
  Integers dims, strides, buffers, reals, zeroed, written, apart, extents, results;
  std::vector<Layout> allocated;
  std::vector<Copy> resized, copies;
  Alarm alarm;
  PyObject* objects = nullptr;  // a tuple, so only a thread that holds the GIL may destroy a route

  ~Route() { Py_XDECREF(objects); }
};

inline thread_local uint8_t thread_flags;

inline int64_t now() {  // as time.perf_counter_ns
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

// Sets a route's flags while it runs.
class Running {
 public:
  explicit Running(const Route& route) : route_(route), outer_flags_(thread_flags), start_(route.due_ns ? now() : 0) {
    thread_flags |= route.flags;
  }
  ~Running() { thread_flags = outer_flags_; }

  // Counts a call that has succeeded. Returns whether its recording is due to hear of it.
  bool count() const {
    if (!route_.due_ns) return false;
    const int64_t end = now();
    for (int64_t address : route_.tallies) {
      Tally* tally = reinterpret_cast<Tally*>(address);
      if (!route_.timed_every) __atomic_fetch_add(&tally->repeated_ns, end - start_, __ATOMIC_RELAXED);
      __atomic_fetch_add(&tally->repeated, 1, __ATOMIC_RELAXED);
    }
    return end > __atomic_load_n(route_.due_ns, __ATOMIC_RELAXED);
  }

 private:
  const Route& route_;
  const uint8_t outer_flags_;
  const int64_t start_;
};

// Whether this call meets the conditions that a key cannot hold. If not, Python serves it.
inline bool applies(const Route& route, const Values& values) {
  for (size_t at = 0; route.timed_every && at < route.tallies.size(); ++at) {
    const Tally* tally = reinterpret_cast<const Tally*>(route.tallies[at]);
    const int64_t calls =
        __atomic_load_n(&tally->repeated, __ATOMIC_RELAXED) + __atomic_load_n(&tally->python_calls, __ATOMIC_RELAXED);
    if (calls < route.first_timed || (calls + 1) % route.timed_every == 0) return false;
  }
  const auto start = [&](int index) { return reinterpret_cast<intptr_t>(values.at[index].data); };
  for (int index = 0; route.run && index < values.count; ++index) {
    if (!values.at[index].tensor) continue;
    if (start(index) & (route.alignment - 1)) return false;
    for (int64_t other : route.apart) {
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

// Before 2.38, glibc aligns a block by cutting a few bytes from each end. While a thread's cache of small chunks holds
// those, the block is too short to be used again for the same request. A loop would get new pages for its next seven
// results, which can cost more than the kernel. So the cache is filled with other chunks, and these are freed past it.
inline void free_offcuts(const void* block, size_t bytes) {
  constexpr size_t kCachedOfEachSize = 7, kLargestOffcut = 128;
  const auto is_elsewhere = [&](const void* chunk) {
    return reinterpret_cast<uintptr_t>(chunk) - reinterpret_cast<uintptr_t>(block) + kLargestOffcut >
           bytes + 2 * kLargestOffcut;
  };
  for (size_t size = 24; size < kLargestOffcut; size += 16) {
    void* chunks[kCachedOfEachSize + 2];
    for (void*& chunk : chunks) chunk = malloc(size);
    std::partition(std::begin(chunks), std::end(chunks), is_elsewhere);
    std::for_each(std::begin(chunks), std::end(chunks), free);
  }
}

// Adds a new tensor to the values.
inline bool allocate(const Layout& layout, int device_type, int gpu, Values& values) {
  constexpr int64_t kManyElements = 1 << 15;
  const auto& [sizes, strides, dtype] = layout;
  Value& value = values.at[values.count];
  torch::Tensor& tensor = values.owned[values.count++];
  if (torch::empty(sizes.size(), sizes.data(), strides.data(), dtype, device_type, gpu, &tensor.handle) ||
      torch::get_data(value.tensor = tensor.handle, &value.data)) {
    return false;
  }
  if (int64_t bytes; gpu < 0 &&
                     std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies()) >= kManyElements &&
                     !torch::get_bytes(tensor.handle, &bytes)) {
    free_offcuts(value.data, bytes);
  }
  return true;
}

inline bool copy(const Value& target, const Value& source, const Layout& layout) {
  const auto& [sizes, strides, dtype] = layout;
  torch::Tensor view;
  return !torch::view(source.tensor, sizes.size(), sizes.data(), strides.data(), 0, &view.handle) &&
         !torch::copy(target.tensor, view.handle, 0);
}

template <class T>
bool is_quiet(const void* data, int64_t count, int64_t stride) {
  bool quiet = true;
  for (const T* each = static_cast<const T*>(data); count--; each += stride) {
    quiet &= std::is_integral_v<T> ? *each == 0 : std::isfinite(*each);
  }
  return quiet;
}

// On a GPU this waits for the kernel, and leaves a copy of the alarm on the host as the last value.
inline bool is_quiet(const Route& route, Values& values) {
  auto [index, count, stride, dtype, real_bytes] = route.alarm;
  if (route.gpu >= 0) {
    const int on_host = values.count;
    if (!allocate({{count}, {1}, dtype}, /*the CPU*/ 0, -1, values) ||
        !copy(values.at[on_host], values.at[index], {{count}, {stride}, dtype})) {
      return false;
    }
    index = on_host, stride = 1;
  }
  const auto test = real_bytes == 8 ? is_quiet<double> : real_bytes ? is_quiet<float> : is_quiet<int32_t>;
  return test(values.at[index].data, count, stride);
}

// Runs a route's kernel, and needs no GIL. If it returns false, Python must serve the call.
inline bool launch(const Route& route, Values& values, int& status) {
  std::unique_ptr<void, int (*)(void*)> on_gpu(nullptr, torch::leave_gpu);
  void *guard, *stream = nullptr;
  if (route.gpu >= 0) {
    if (torch::enter_gpu(route.gpu, &guard)) return false;
    on_gpu.reset(guard);
    if (torch::get_stream(route.gpu, &stream)) return false;
  }
  for (const auto& [target, source, layout] : route.resized) {
    if (torch::resize_on_cpu(values.at[target].tensor, layout.sizes.data(), layout.sizes.size(), nullptr)) return false;
  }
  for (int64_t index : route.written) {
    if (torch::get_data_to_write(values.at[index].tensor, &values.at[index].data)) return false;
  }
  for (const Layout& layout : route.allocated) {
    if (!allocate(layout, route.device_type, route.gpu, values)) return false;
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
  if (status || (route.alarm.value >= 0 && !is_quiet(route, values))) return false;
  const auto make = [&](const Copy& each) { return copy(values.at[each.target], values.at[each.source], each.view); };
  return std::all_of(route.copies.begin(), route.copies.end(), make);
}

}  // namespace tuner
