// Compiles only if the declarations in torch.h agree with the installed torch's own headers.
#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <torch/csrc/stable/c/shim.h>
#include <torch/library.h>

#define torch ours
#include "torch.h"
#undef torch

static_assert(sizeof(at::Tensor) == sizeof(ours::TensorImpl*));
static_assert(sizeof(c10::IValue) == sizeof(ours::Value));
static_assert(offsetof(c10::IValue, payload) == 0 && offsetof(c10::IValue, tag) == offsetof(ours::Value, tag));
static_assert(sizeof(c10::IValue::tag) == sizeof(ours::Value::tag));
static_assert(offsetof(c10::ivalue::ConstantString, str_) == offsetof(ours::Text, start));
static_assert(static_cast<uint32_t>(c10::IValue::Tag::None) == ours::kNone &&
              static_cast<uint32_t>(c10::IValue::Tag::Tensor) == ours::kTensor &&
              static_cast<uint32_t>(c10::IValue::Tag::Double) == ours::kDouble &&
              static_cast<uint32_t>(c10::IValue::Tag::Int) == ours::kInt);
static_assert(static_cast<int>(at::Float32Backend::CUDA) == ours::kOnGpu &&
              static_cast<int>(at::Float32Backend::MKLDNN) == ours::kOnCpu &&
              static_cast<int>(at::Float32Op::MATMUL) == ours::kMatmul && sizeof(at::Float32Precision) == sizeof(int) &&
              static_cast<int>(at::kFloat) == ours::kFloat32);
static_assert(sizeof(c10::KernelFunction) <= sizeof(ours::Kernel));
static_assert(offsetof(c10::KernelFunction, boxed_kernel_func_.functor_) == offsetof(ours::Kernel, functor));
static_assert(offsetof(c10::KernelFunction, boxed_kernel_func_.boxed_kernel_func_) == offsetof(ours::Kernel, boxed));
static_assert(offsetof(c10::SafeKernelFunction, kernel_) == 0);
static_assert(sizeof(torch::CppFunction) <= sizeof(ours::Function));
static_assert(sizeof(c10::DispatchKeySet) == 8 && std::is_trivially_copyable_v<c10::DispatchKeySet>);
static_assert(sizeof(c10::impl::PODLocalDispatchKeySet) == 16);
using Signature = std::optional<c10::impl::CppSignature>;
static_assert(sizeof(Signature) == sizeof(ours::NoSignature) && std::is_trivially_copyable_v<Signature>);
static_assert(static_cast<int>(torch::_RegisterOrVerify::REGISTER) == 0 &&
              static_cast<int>(c10::DeviceType::CUDA) == 1);
