// Follows the choices that source.py wrote down, and launches a kernel as variants/load/plans.py does.
// The generated unit defines kMost, and then the data of these types.
#pragma once
#include <stdarg.h>
#include <stdlib.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <mutex>

#include "arithmetic.h"
#include "kernel.h"
#include "tuned.h"

#define TUNED_HIDDEN __attribute__((visibility("hidden")))

// libgomp's, which the kernels use under any compiler.
extern "C" int omp_get_max_threads(), omp_get_thread_limit(), omp_in_parallel(), omp_get_max_active_levels(),
    omp_get_dynamic();
extern "C" void omp_set_num_threads(int), omp_set_dynamic(int);

namespace tuned {

struct Plan {
  int64_t dims[kMost], strides[kMost], nbytes[kMost], alarm[2];
};

inline void fill(int64_t* list, std::initializer_list<Wide> values) { std::copy(values.begin(), values.end(), list); }

template <class T>
void* in_place_of_address(T scalar) {
  void* buffer;
  memcpy(&buffer, &scalar, sizeof buffer);
  return buffer;
}

inline thread_local char message[512];

inline int fail(int status, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  return status;
}

// A user's kernel may keep a workspace, so its calls on a device run one after another.
struct Turns {
  std::mutex locks[kDevices];
  void* streams[kDevices] = {};  // of the latest call that was not captured
  bool has_run[kDevices] = {};
};

struct Entry {
  const char* variant;
  Kernel* kernel;
  bool (*plan)(const int64_t* sizes, Plan&);  // false if the row's constraints fail
  int input_alignment, output_alignment;
  Turns* turns;
};

// A branch in kNodes is an axis, the least size above, and the offsets of the nodes below and above.
// A leaf is -1, a count, and so many pairs of an entry's index and the threads that its kernel is told.
extern const int64_t kNodes[];

struct Tree {
  Machine* machine;  // null after the last
  int threads, root;
};

struct Buffer {
  const char* name;
  bool is_output, is_mutated, is_zeroed, is_optional;
};

struct Alarm {
  int buffer, element_bytes;  // both 0 if there is none
  bool is_real;
};

struct Function {
  const char* name;
  int axes, tensors;
  bool is_users;
  Alarm alarms[2];  // on the CPU and on a GPU
  const Buffer* buffers;
  const Entry* entries;
  const Tree* trees;
};

extern const Function* const kFunctions[];

// One call, from the choice of its row to the reading of its alarm.
class Call {
 public:
  Call(const Function& function, const tuned_options* options)
      : function_(function), options_(options ? *options : tuned_options{}) {}

  const char* variant() const { return entry_->variant; }

  int choose(const int64_t* sizes) {
    if ((device_ = options_.on_gpu ? current_gpu() : 0) < 0) {
      return fail(TUNED_FAILED, "this thread has no current GPU: call cudaSetDevice first");
    }
    const auto is_size = [](int64_t size) { return 1 <= size && size <= INT32_MAX; };
    const int most = device_ ? 0 : most_threads();
    const Tree* tree = function_.trees;
    while (tree->machine && !(tree->threads <= most && tree->machine->is(device_))) ++tree;
    const char* fault = nullptr;
    if (tree->machine && std::all_of(sizes, sizes + function_.axes, is_size)) {
      const int64_t* node = kNodes + tree->root;
      while (node[0] >= 0) node = kNodes + node[sizes[node[0]] < node[1] ? 2 : 3];
      for (const int64_t* choice = node + 2; choice < node + 2 + 2 * node[1]; choice += 2) {
        entry_ = &function_.entries[choice[0]], threads_ = choice[1];
        if (!entry_->plan(sizes, plan_)) continue;
        kernel_ = &entry_->kernel->on(device_);
        if (*kernel_->fault) fault = kernel_->fault;
        if (!*kernel_->fault && kernel_->supports(plan_.dims)) return TUNED_OK;
      }
    }
    if (fault) return fail(TUNED_FAILED, "a kernel does not load: %s", fault);
    return fail(TUNED_NO_ROW, "no row serves these sizes on this device");
  }

  int run(void** buffers) {
    Memory copies[kMost];
    void* given[kMost];
    std::copy_n(buffers, function_.tensors, given);
    for (int at = 0; at < function_.tensors; ++at) {
      if (!given[at] && function_.buffers[at].is_optional) plan_.nbytes[at] = 0;
      if (const int status = prepare(at, given, copies[at])) return status;
      if (copies[at]) buffers[at] = copies[at].get();
    }
    if (const int status = device_ ? run_on_gpu(buffers) : run_on_cpu(buffers)) return status;
    for (int at = 0; at < function_.tensors; ++at) {
      if (copies[at] && is_written(at)) memcpy(given[at], buffers[at], plan_.nbytes[at]);
    }
    return read_alarm(buffers);
  }

 private:
  struct Free {
    void operator()(void* memory) const { free(memory); }
  };
  using Memory = std::unique_ptr<void, Free>;

  static Memory allocate(size_t bytes) { return Memory(aligned_alloc(64, (bytes + 63) / 64 * 64)); }
  static int no_memory() { return fail(TUNED_FAILED, "there is not enough memory"); }
  static int of_driver(int status) {
    return status ? fail(TUNED_FAILED, "the NVIDIA driver gave error %d", status) : 0;
  }

  // No more than a parallel region would really get, because a user's kernel may count on its whole team.
  int most_threads() const {
    if (omp_in_parallel() || !omp_get_max_active_levels()) return 1;
    return std::min(options_.threads > 0 ? options_.threads : omp_get_max_threads(), omp_get_thread_limit());
  }

  bool is_written(int at) const { return function_.buffers[at].is_output || function_.buffers[at].is_mutated; }

  // A user's kernel was checked only on aligned arrays that share no memory, so on the CPU it gets copies of others.
  int prepare(int at, void* const* given, Memory& copy) const {
    const Buffer& buffer = function_.buffers[at];
    const int64_t bytes = plan_.nbytes[at], start = reinterpret_cast<intptr_t>(given[at]);
    if (bytes == 0) return TUNED_OK;
    if (!start) return fail(TUNED_BAD_ARGUMENT, "%s is null", buffer.name);
    const int alignment = buffer.is_output ? entry_->output_alignment : entry_->input_alignment;
    bool needs_copy = start & (alignment - 1);
    if (needs_copy && device_) return fail(TUNED_BAD_ARGUMENT, "%s is not aligned to %d bytes", buffer.name, alignment);
    for (int other = 0; other < at; ++other) {
      const int64_t distance = start - reinterpret_cast<intptr_t>(given[other]);
      if (!plan_.nbytes[other] || distance <= -bytes || distance >= plan_.nbytes[other]) continue;
      if (is_written(at) || is_written(other) || (function_.is_users && device_)) {
        return fail(TUNED_BAD_ARGUMENT, "%s overlaps %s", buffer.name, function_.buffers[other].name);
      }
      needs_copy |= function_.is_users;
    }
    if (!needs_copy) return TUNED_OK;
    if (!(copy = allocate(bytes))) return no_memory();
    if (!buffer.is_output) memcpy(copy.get(), given[at], bytes);
    return TUNED_OK;
  }

  std::unique_lock<std::mutex> take_turn() const {
    return entry_->turns ? std::unique_lock(entry_->turns->locks[device_]) : std::unique_lock<std::mutex>();
  }

  int launch(void* const* buffers, void* workspace) const {
    constexpr int kUnsupported = -1;
    void* stream = device_ ? options_.stream : nullptr;
    const int status = kernel_->run(buffers, plan_.dims, plan_.strides, workspace, stream, threads_);
    if (status == kUnsupported) return fail(TUNED_NO_ROW, "%s does not support these sizes or scalars", variant());
    return status ? fail(TUNED_FAILED, "%s failed: %s", variant(), kernel_->describe(status)) : TUNED_OK;
  }

  int run_on_cpu(void* const* buffers) const {
    // Each thread keeps one workspace, because new memory would cost page faults at every call.
    thread_local Memory workspace;
    thread_local int64_t kept = 0;
    if (const int64_t bytes = kernel_->workspace(plan_.dims, threads_); bytes > kept) {
      kept = (workspace = allocate(bytes)) ? bytes : 0;
      if (!kept) return no_memory();
    }
    for (int at = 0; at < function_.tensors; ++at) {
      if (function_.buffers[at].is_zeroed) memset(buffers[at], 0, plan_.nbytes[at]);
    }
    if (!function_.is_users) return launch(buffers, workspace.get());
    const auto turn = take_turn();
    const int usual = omp_get_max_threads(), is_dynamic = omp_get_dynamic();
    omp_set_num_threads(threads_), omp_set_dynamic(0);  // for a parallel region that names no count
    const int status = launch(buffers, workspace.get());
    omp_set_num_threads(usual), omp_set_dynamic(is_dynamic);
    return status;
  }

  int run_on_gpu(void* const* buffers) const {
    void *stream = options_.stream, *workspace = nullptr;
    const auto turn = take_turn();
    int error = entry_->turns ? wait_for_other_stream(*entry_->turns) : 0;
    for (int at = 0; at < function_.tensors && !error; ++at) {
      if (!function_.buffers[at].is_zeroed) continue;
      error = TUNED_CUDA(cuMemsetD8Async, buffers[at], uint8_t{0}, size_t(plan_.nbytes[at]), stream);
    }
    const size_t bytes = kernel_->workspace(plan_.dims, threads_);
    if (error || (bytes && (error = TUNED_CUDA(cuMemAllocAsync, &workspace, bytes, stream)))) return of_driver(error);
    const int status = launch(buffers, workspace);
    if (workspace) error = TUNED_CUDA(cuMemFreeAsync, workspace, stream);
    return status ? status : of_driver(error);
  }

  // The earlier stream may have been destroyed, so this waits for the whole device.
  int wait_for_other_stream(Turns& turns) const {
    int is_capturing = 0;
    if (const int error = TUNED_CUDA(cuStreamIsCapturing, options_.stream, &is_capturing); error || is_capturing) {
      return error;
    }
    const bool is_other = turns.has_run[device_] && turns.streams[device_] != options_.stream;
    turns.has_run[device_] = true, turns.streams[device_] = options_.stream;
    static void* const synchronize = in_driver("cuCtxSynchronize");
    return is_other ? call_driver(synchronize) : 0;
  }

  int read_alarm(void* const* buffers) const {
    const auto [buffer, element_bytes, is_real] = function_.alarms[device_ > 0];
    if (!element_bytes) return TUNED_OK;
    const size_t count = plan_.alarm[0] * (is_real ? 1 : plan_.alarm[1]), width = element_bytes;
    size_t pitch = is_real && count > 1 ? plan_.alarm[1] * width : width;
    const char* first = static_cast<char*>(buffers[buffer]);
    const Memory on_host = device_ ? allocate(count * width) : nullptr;
    if (device_) {
      if (!on_host) return no_memory();
      const RowsCopy copy = {{0, 0, 2, nullptr, first, nullptr, pitch},
                             {0, 0, 1, on_host.get(), nullptr, nullptr, width},
                             width,
                             count};
      if (const int error = TUNED_CUDA(cuMemcpy2DAsync_v2, &copy, options_.stream)) return of_driver(error);
      if (const int error = TUNED_CUDA(cuStreamSynchronize, options_.stream)) return of_driver(error);
      first = static_cast<char*>(on_host.get()), pitch = width;
    }
    for (size_t at = 0; at < count; ++at) {
      const void* each = first + at * pitch;
      const bool is_quiet = !is_real     ? *static_cast<const int32_t*>(each) == 0
                            : width == 4 ? std::isfinite(*static_cast<const float*>(each))
                                         : std::isfinite(*static_cast<const double*>(each));
      if (!is_quiet) return fail(TUNED_GAVE_UP, "%s gave up on problem %zu", variant(), at * plan_.alarm[0] / count);
    }
    return TUNED_OK;
  }

  const Function& function_;
  const tuned_options options_;
  int device_, threads_;
  const Entry* entry_;
  const Loaded* kernel_;
  Plan plan_;
};

inline int call(const Function& function, const int64_t* sizes, void** buffers, const tuned_options* options) {
  Call call(function, options);
  const int status = call.choose(sizes);
  return status ? status : call.run(buffers);
}

}  // namespace tuned

const char* tuned_message() { return tuned::message; }

const char* tuned_select(const char* name, const int64_t* sizes, const tuned_options* options) {
  const tuned::Function* const* function = tuned::kFunctions;
  while (*function && strcmp((*function)->name, name)) ++function;
  if (!*function) return tuned::fail(TUNED_NO_ROW, "the library has no function named %s", name), nullptr;
  int64_t all[kMost];  // an optional axis is 1
  std::fill(std::copy_n(sizes, (*function)->axes, all), all + kMost, 1);
  tuned::Call call(**function, options);
  return call.choose(all) ? nullptr : call.variant();
}
