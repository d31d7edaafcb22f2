// Exports a kernel whose parameters are pointers and integers. It returns the fault, or null.
template <class... Parameters, size_t... I>
const char* launch_words(void (*kernel)(Parameters...), const unsigned* sizes, const int64_t* words,
                         std::index_sequence<I...>) {
  const cudaLaunchConfig_t config{{sizes[0], sizes[1], sizes[2]}, {sizes[3], sizes[4], sizes[5]}, sizes[6]};
  cudaError_t status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizes[6]);
  if (status == cudaSuccess) status = cudaLaunchKernelEx(&config, kernel, (Parameters)words[I]...);
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

template <class... Parameters>
const char* launch_words(void (*kernel)(Parameters...), const unsigned* sizes, const int64_t* words) {
  return launch_words(kernel, sizes, words, std::index_sequence_for<Parameters...>());
}

#define LAUNCHER(exported, ...)                                                 \
  TUNER_API const char* exported(const unsigned* sizes, const int64_t* words) { \
    return launch_words(__VA_ARGS__, sizes, words);                             \
  }
