// The squared distance between each pair of rows, as an ordinary torch extension.
#include <torch/extension.h>

#ifndef LANES
#define LANES 8  // partial sums, which the compiler keeps in vector registers
#endif

torch::Tensor distance(torch::Tensor a, torch::Tensor b) {
  TORCH_CHECK(a.is_contiguous() && b.is_contiguous() && a.sizes() == b.sizes());
  const int64_t rows = a.size(0), width = a.size(1);
  torch::Tensor result = torch::empty({rows}, a.options());
  for (int64_t row = 0; row < rows; ++row) {
    const float *x = a.data_ptr<float>() + row * width, *y = b.data_ptr<float>() + row * width;
    float partial[LANES] = {}, sum = 0;
    int64_t at = 0;
    for (; at + LANES <= width; at += LANES)
      for (int lane = 0; lane < LANES; ++lane)
        partial[lane] += (x[at + lane] - y[at + lane]) * (x[at + lane] - y[at + lane]);
    for (; at < width; ++at) sum += (x[at] - y[at]) * (x[at] - y[at]);
    for (float each : partial) sum += each;
    result.data_ptr<float>()[row] = sum;
  }
  return result;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("distance", &distance); }
