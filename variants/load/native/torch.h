// What the route cache uses of torch. It includes no header of torch's, so that one build serves every release.
//
// Tensors are read and made through torch's stable C interface. That interface cannot call the kernel that ours
// replaces, nor pass a Scalar, so kernels are registered through C++ functions. Their mangled names spell out their
// arguments, and so a changed one is missing and never miscalled. private_torch.py checks the layouts before any use.
#pragma once
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <dlfcn.h>
#include <stdint.h>

#include <utility>
#include <vector>

namespace torch {

struct TensorImpl;
using Handle = TensorImpl* const*;  // the address of an at::Tensor, which is one pointer

struct Text {  // c10::ivalue::ConstantString, as far as the start of its std::string
  void* counted[2];
  const char* start;
  size_t size;
};

struct Value {  // c10::IValue
  union {
    TensorImpl* tensor;
    const Text* text;
    bool flag;
    int64_t integer;
    double real;
  };
  uint32_t tag;
};
enum Tag : uint32_t { kNone = 0, kTensor = 1, kDouble = 3, kInt = 5 };
using Stack = std::vector<Value>;
using Boxed = void(void* functor, const void* op, uint64_t keys, Stack* stack);

struct Kernel {  // c10::KernelFunction
  void* functor;
  Boxed* boxed;
  void* unused[14];  // more than torch has, and all null
};

struct Function {  // room for a torch::CppFunction
  void* words[64];
};

struct NoSignature {  // an empty std::optional<CppSignature>
  void* words[2];
};

struct NoContext {  // an empty std::unique_ptr<ObserverContext>, whose destructor has it returned through memory
  void* pointer = nullptr;
  ~NoContext() {}
};

struct Observer {  // at::RecordFunctionCallback
  NoContext (*enter)(const void* call);
  void (*leave)(const void* call, void* context);
  double sampled_share = 1;
  bool sees_operators = true;
  bool unused[39] = {};  // other scopes and options: more than torch has
};

// Each line has our name for a function, its symbol and its type. The C functions return 0 on success.
// clang-format off
#define TUNER_TORCH_FUNCTIONS(X)                                                                                     \
  X(is_defined, "aoti_torch_is_defined", int(Handle, bool*))                                                         \
  X(get_dim, "aoti_torch_get_dim", int(Handle, int64_t*))                                                            \
  X(get_sizes, "aoti_torch_get_sizes", int(Handle, int64_t**))                                                       \
  X(get_strides, "aoti_torch_get_strides", int(Handle, int64_t**))                                                   \
  X(get_bytes, "aoti_torch_get_storage_size", int(Handle, int64_t*))                                                 \
  X(get_dtype, "aoti_torch_get_dtype", int(Handle, int32_t*))                                                        \
  X(get_device_type, "aoti_torch_get_device_type", int(Handle, int32_t*))                                            \
  X(get_device_index, "aoti_torch_get_device_index", int(Handle, int32_t*))                                          \
  X(get_data, "torch_get_const_data_ptr", int(Handle, void**))                                                       \
  X(get_data_to_write, "torch_get_mutable_data_ptr", int(Handle, void**))                                            \
  X(get_threads, "torch_get_num_threads", int(uint32_t*))                                                            \
  X(is_grad_enabled, "aoti_torch_grad_mode_is_enabled", bool())                                                      \
  X(empty, "aoti_torch_empty_strided", int(int64_t, const int64_t*, const int64_t*, int32_t, int32_t, int32_t, Handle*)) \
  X(view, "aoti_torch__reinterpret_tensor", int(Handle, int64_t, const int64_t*, const int64_t*, int64_t, Handle*))  \
  X(copy, "aoti_torch_copy_", int(Handle, Handle, int32_t))                                                          \
  X(resize_on_cpu, "aoti_torch_cpu_resize_", int(Handle, const int64_t*, int64_t, int32_t*))                         \
  X(zero, "aoti_torch_zero_", int(Handle))                                                                           \
  X(release, "aoti_torch_delete_tensor_object", int(Handle))                                                         \
  X(release_value, "aoti_torch_delete_c10_value_object", int(Value*))                                                \
  X(open_library, "aoti_torch_library_init_impl", int(const char*, const char*, const char*, uint32_t, void**))      \
  X(close_library, "aoti_torch_delete_library_object", int(void*))                                                   \
  X(requires_grad, "_ZNK3c1010TensorImpl13requires_gradEv", bool(TensorImpl*))                                       \
  X(get_tangent, "_ZNK3c1010TensorImpl8_fw_gradEmRKN2at10TensorBaseE", Handle(TensorImpl*, uint64_t, Handle))        \
  X(mark_written, "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE", void(Handle))                              \
  X(in_function_mode, "_ZN2at4impl27torch_function_mode_enabledEv", bool())                                          \
  X(add_observer, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE", uint64_t(Observer))                      \
  X(name_of, "_ZNK2at14RecordFunction4nameEv", const char*(const void*))                                             \
  X(context, "_ZN2at13globalContextEv", void*())                                                                     \
  X(get_precision, "_ZNK2at7Context16float32PrecisionENS_14Float32BackendENS_9Float32OpE", int(void*, int, int))     \
  X(to_python, "_Z16THPVariable_WrapRKN2at10TensorBaseE", PyObject*(Handle))                                         \
  X(make_function, "_ZN5torch11CppFunctionC1EN3c1014KernelFunctionESt8optionalINS1_4impl12CppSignatureEESt10unique_" \
                   "ptrINS1_14FunctionSchemaESt14default_deleteIS8_EE", void(void*, Kernel*, NoSignature, void**))   \
  X(destroy_function, "_ZN5torch11CppFunctionD1Ev", void(void*))                                                     \
  X(add_kernel, "_ZNR5torch7Library5_implEPKcONS_11CppFunctionENS_17_RegisterOrVerifyE",                             \
    void*(void*, const char*, void*, int))
// A build of torch for the CPU lacks these.
#define TUNER_TORCH_CUDA_FUNCTIONS(X)                                    \
  X(enter_gpu, "aoti_torch_create_cuda_guard", int(int32_t, void**))     \
  X(leave_gpu, "aoti_torch_delete_cuda_guard", int(void*))               \
  X(get_stream, "aoti_torch_get_current_cuda_stream", int(int32_t, void**))
// clang-format on

#define TUNER_DECLARE(name, symbol, ...) inline std::add_pointer_t<__VA_ARGS__> name;
TUNER_TORCH_FUNCTIONS(TUNER_DECLARE)
TUNER_TORCH_CUDA_FUNCTIONS(TUNER_DECLARE)

inline void* library;
inline Py_ssize_t keys_offset;  // of the dispatch keys in a TensorImpl
constexpr char kThreadKeys[] = "_ZN3c104impl26raw_local_dispatch_key_setE";

// Returns the first symbol that the library and its dependencies lack, if there is one.
inline const char* load(void* handle) {
  library = handle;
#define TUNER_FIND(name, symbol, ...) name = reinterpret_cast<decltype(name)>(dlsym(handle, symbol));
#define TUNER_REQUIRE(name, symbol, ...) \
  if (!name) return symbol;
  TUNER_TORCH_FUNCTIONS(TUNER_FIND)
  TUNER_TORCH_CUDA_FUNCTIONS(TUNER_FIND)
  TUNER_TORCH_FUNCTIONS(TUNER_REQUIRE)
  return dlsym(handle, kThreadKeys) ? nullptr : kThreadKeys;
}

inline uint64_t keys_of(Handle tensor) {
  return *reinterpret_cast<const uint64_t*>(reinterpret_cast<const char*>(*tensor) + keys_offset);
}

inline bool has_tangent(Handle tensor) {
  bool has = true;
  is_defined(get_tangent(*tensor, /*level=*/0, tensor), &has);
  return has;
}

// The keys that this thread includes and excludes. Autocast, tracers, torch.func and dispatch modes all change them.
inline const uint64_t* thread_keys() {
  thread_local const void* keys = dlsym(library, kThreadKeys);
  return static_cast<const uint64_t*>(keys);
}

// How torch may round the operands of a float32 product, as a Float32Precision. Only changes of the value matter.
enum { kOnGpu = 1, kOnCpu = 2, kMatmul = 3, kFloat32 = 6 };  // two Float32Backends, a Float32Op and a ScalarType
inline int product_precision(bool on_gpu) { return get_precision(context(), on_gpu ? kOnGpu : kOnCpu, kMatmul); }

inline Handle handle_of(PyObject* tensor) { return reinterpret_cast<Handle>(tensor + 1); }

// Owns one reference to a tensor.
struct Tensor {
  Handle handle = nullptr;

  Tensor() = default;
  Tensor(const Tensor&) = delete;
  ~Tensor() {
    if (handle) release(handle);
  }

  // Moves the reference to a Value.
  TensorImpl* give() {
    TensorImpl* tensor = *handle;
    delete std::exchange(handle, nullptr);
    return tensor;
  }
};

}  // namespace torch
