// Makes a torch operator of a function that takes and returns tensors. The wrapper defines the first two functions.
#pragma once
#include "tuner/plain/parameters.h"
#include "tuner/plain/torch.h"

#ifdef TUNER_EMULATOR
#include "cuda_bf16.h"
#include "cuda_fp16.h"
#include "ordinary/torch_cuda.h"
#elif defined(TUNER_FOR_GPU) && !defined(__CUDACC__)
#include "tuner/plain/host_half.h"
#endif

// A registration is normally dropped from the text: see variants/build/torch_sources.py. These are for one that a macro
// of the user's hides.
#undef TORCH_LIBRARY
#undef TORCH_LIBRARY_FRAGMENT
#undef TORCH_LIBRARY_IMPL
#define TORCH_LIBRARY(space, m) [[maybe_unused]] static void C10_ANONYMOUS_VARIABLE(tuner_unused)(torch::Library & m)
#define TORCH_LIBRARY_FRAGMENT(space, m) TORCH_LIBRARY(space, m)
#define TORCH_LIBRARY_IMPL(space, key, m) TORCH_LIBRARY(space, m)

static const char* tuner_schema();
// It returns a list of tensors, or None if a number does not fit its parameter.
static c10::IValue tuner_call(c10::IValue* tuner_stack);

namespace tuner::plain {

template <class P>
constexpr bool kIsTensor = std::is_same_v<P, at::Tensor> || std::is_same_v<P, std::optional<at::Tensor>>;

// It lasts until the call ends, and converts to a reference, because a function may take `at::Tensor&`.
template <class P>
struct TensorArgument {
  P tensor;
  operator P&() { return tensor; }
};

// An absent tensor is nullopt, or else an undefined tensor.
template <class P>
TensorArgument<P> as(c10::IValue value) {
  if constexpr (kIsTensor<P>)
    if (!value.isNone()) return {value.toTensor()};
  return {};
}

template <class Result>
void collect(const Result& result, std::vector<at::Tensor>& tensors) {
  if constexpr (std::is_same_v<Result, at::Tensor>) tensors.push_back(result);
  else if constexpr (requires { std::tuple_size<Result>::value; })
    std::apply([&](const auto&... parts) { (collect(parts, tensors), ...); }, result);
  else if constexpr (requires { result.begin(); })
    for (const auto& part : result) collect(part, tensors);
  else if constexpr (requires { result.has_value(); })
    if (result) collect(*result, tensors);
}

template <class Call>
c10::IValue results_of(Call call) {
#ifdef TUNER_EMULATOR
  const emulator::ThrowingFaults throwing;
#endif
#if defined(TUNER_EMULATOR) || defined(TUNER_FOR_GPU)
  cudaGetLastError();  // an earlier call's
#endif
  std::vector<at::Tensor> tensors;
  if constexpr (std::is_void_v<decltype(call())>) call();
  else collect(call(), tensors);
#if defined(TUNER_EMULATOR) || defined(TUNER_FOR_GPU)
  C10_CUDA_KERNEL_LAUNCH_CHECK();
#endif
  return std::move(tensors);
}

static void run(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const size_t first = stack->size() - op.schema().arguments().size();
  c10::IValue results = tuner_call(stack->data() + first);
  stack->resize(first);
  stack->push_back(std::move(results));
}

}  // namespace tuner::plain

// Defines the operator `space::run` for the life of the process.
extern "C" __attribute__((visibility("default"))) void tuner_register(const char* space) {
  auto& library = *new torch::Library(torch::Library::DEF, space, std::nullopt, "tuner", 0);
  library.def(tuner_schema());
  library.impl("run", torch::CppFunction::makeFromBoxedFunction<&tuner::plain::run>());
}
