"""Sources as a program holds them for `load_inline`."""

COLUMN_SUMS = r"""
#include <vector>

void column_sums(float* sums, float* partials, int* counts, const float* x, const float* weights, int rows, int width,
                 int size) {
  for (int row = 0; row < rows; ++row) {
    float* partial = partials + row / size * width;
    const bool is_first = counts[row / size]++ == 0;
    for (int at = 0; at < width; ++at)
      partial[at] = (is_first ? 0 : partial[at]) + x[row * width + at] * (weights ? weights[row] : 1);
  }
  for (int at = 0; at < width; ++at) {
    sums[at] = 0;
    for (int chunk = 0; chunk * size < rows; ++chunk) sums[at] += partials[chunk * width + at];
  }
}
"""

SCALE_AND_COUNT = r"""
#include <ATen/cuda/CUDAContext.h>

namespace {
template <typename scalar_t>
__device__ __forceinline__ scalar_t clipped(scalar_t x) { return x > 0 ? x : scalar_t(0); }

template <typename scalar_t>
__global__ void scale_kernel(scalar_t* y, int* positive, const scalar_t* x, const scalar_t* bias, float by, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  y[i] = clipped<scalar_t>(x[i] * by + (bias ? bias[i] : scalar_t(0)));
  if (x[i] > 0) atomicAdd(positive, 1);
}
}  // namespace

std::tuple<torch::Tensor, torch::Tensor> scale(const torch::Tensor& x, std::optional<torch::Tensor> bias, double by) {
  TORCH_CHECK(x.is_cuda(), "x must be a CUDA tensor");
  auto y = torch::empty_like(x);
  auto positive = torch::zeros({}, x.options().dtype(torch::kInt32));
  const int n = x.numel();
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "scale", [&] {
    scale_kernel<<<(n + THREADS - 1) / THREADS, THREADS>>>(y.data_ptr<scalar_t>(), positive.data_ptr<int>(),
        x.data_ptr<scalar_t>(), bias ? bias->data_ptr<scalar_t>() : nullptr, by, n);
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return {y, positive};
}

TORCH_LIBRARY(inline_styles, m) { m.def("scale", &scale); }
"""
