// Stands in for the three functions of torch's that the cache calls on a GPU, and notes their calls.
#include <stdint.h>

extern "C" {
int32_t current_gpu = -1, guards;

int aoti_torch_create_cuda_guard(int32_t gpu, void** guard) {
  current_gpu = gpu, ++guards, *guard = &guards;
  return 0;
}

int aoti_torch_delete_cuda_guard(void*) {
  current_gpu = -1;
  return 0;
}

int aoti_torch_get_current_cuda_stream(int32_t gpu, void** stream) {
  *stream = reinterpret_cast<void*>(intptr_t{1000} * gpu + current_gpu);
  return 0;
}
}
