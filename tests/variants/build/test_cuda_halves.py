"""The two halves of a CUDA extension. torch's headers are slow to compile, so a struct stands in for its tensor."""

import pytest

from tests.support.commands import ROOT, run
from tuner.variants.build.cuda_halves import device_half, host_half
from tuner.variants.build.toolchain import cuda_header_flags, find_cxx
from tuner.variants.build.torch_sources import without_registrations

SOURCE = r"""
#include <cooperative_groups.h>
#include <torch/extension.h>
#define LAUNCH(T) fill<T, TILE><<<dim3(2, 3), TILE, 16>>>((T*)x.data, \
                                                          Pair{1, 2})
namespace cg = cooperative_groups;
using torch::Tensor;
constexpr int kThreads = 32 * 2;
int calls = 0;

struct Pair {
  int a, b;
  __device__ int sum() const { return a + b + threadIdx.x; }
};

__host__ __device__ inline int blocks_for(int n) { return (n + kThreads - 1) / kThreads; }

namespace {
template <class T, int Tile = 4>
__global__ void __launch_bounds__(Tile) fill(T* __restrict__ x, Pair pair) {
#pragma unroll
  for (int i = 0; i < Tile; ++i) x[cg::this_thread_block().thread_rank() + i] = pair.sum();
}
}  // namespace

static __global__ void clear(float* x, int n) { x[threadIdx.x % blocks_for(n)] = 0; }

static void check(const Tensor& x) { ++calls; }

void entry(Tensor x) {
  check(x);
  if (x.size > 0) clear<<<blocks_for(min(x.size, 200L)), kThreads, 0, (cudaStream_t)7>>>((float*)x.data, x.size);
  else return;
  LAUNCH(float);
  fill<<<1, 4>>>((double*)x.data, Pair{3, 4});
}
"""
TORCH = "namespace torch { struct Tensor { void* data; long size; }; }\n"
# It prints each launch, with the first word of the second argument.
RUNTIME = r"""
#include <stdio.h>
#include <map>
static struct { dim3 grid, block; size_t shared; void* stream; } pushed;
static std::map<const void*, const char*>& names() { static std::map<const void*, const char*> all; return all; }
extern "C" {
unsigned __cudaPushCallConfiguration(dim3 g, dim3 b, size_t s, cudaStream_t t) { return pushed = {g, b, s, t}, 0; }
int __cudaPopCallConfiguration(dim3* g, dim3* b, size_t* s, void** t) {
  return *g = pushed.grid, *b = pushed.block, *s = pushed.shared, *t = pushed.stream, 0;
}
cudaError_t cudaLaunchKernel(const void* f, dim3 g, dim3 b, void** x, size_t s, cudaStream_t t) {
  printf("%s %u %u %u %zu %zu %d\n", names().at(f), g.x, g.y, b.x, s, size_t(t), *(int*)x[1]);
  return cudaSuccess;
}
int __cudaGetKernel(const void** kernel, const void* f) { return *kernel = f, 0; }
int __cudaLaunchKernel(const void* f, dim3 g, dim3 b, void** x, size_t s, cudaStream_t t) {
  return cudaLaunchKernel(f, g, b, x, s, t);
}
void __cudaRegisterFunction(void**, const void* f, char*, const char* name) { names()[f] = name; }
void** __cudaRegisterFatBinary(void*) { return new void*; }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterVar() {}
void __cudaInitModule() {}
}
int main() { entry({nullptr, 130}); }
"""
WRAPPER = '#define TILE 8\n#include "source/k.cu"\n#undef TILE\n'


@pytest.mark.full
def test_the_hosts_launches_reach_the_kernels_that_nvcc_built(tmp_path, nvcc):
    files = {"source/k.cu": SOURCE}
    for name in ("source", "torch"):
        (tmp_path / name).mkdir()
    (tmp_path / "torch/extension.h").write_text(TORCH)
    (tmp_path / "source/k.cu").write_text(host_half(files)["source/k.cu"])
    (tmp_path / "host.cpp").write_text(f'#include "tuner/plain/host_half.h"\n{WRAPPER}{RUNTIME}')
    headers = ["-I.", f"-I{ROOT}/variants/include", *cuda_header_flags(nvcc)]
    run([*find_cxx().command, "-std=c++20", *headers, "-c", "host.cpp"], cwd=tmp_path)
    symbols = run(["nm", "-uC", "host.o"], cwd=tmp_path).stdout.splitlines()

    unit, device_files = device_half(files, WRAPPER, [line.split(maxsplit=1)[1] for line in symbols])
    (tmp_path / "source/k.cu").write_text(device_files["source/k.cu"])
    (tmp_path / "device.cu").write_text(unit)
    flags = ["-std=c++20", "-arch=sm_90", "--cudart=none", "-static-global-template-stub=false", "-Xlinker=-z,muldefs"]
    run([*nvcc.command, *flags, "host.o", "device.cu", "-o", "program"], cwd=tmp_path)
    launches = [line.split(maxsplit=1) for line in run([tmp_path / "program"]).stdout.splitlines()]
    assert [sizes for _, sizes in launches] == ["3 1 64 0 7 130", "2 3 8 16 0 1", "1 1 4 0 0 3"]
    assert all(part in name for part, (name, _) in zip(("clear", "fillIfLi8", "fillIdLi4"), launches, strict=True))


def test_each_half_keeps_every_line_and_lacks_the_others_code():
    files = {"source/k.cu": SOURCE}
    host, device = host_half(files)["source/k.cu"], device_half(files, WRAPPER, ())[1]["source/k.cu"]
    assert host.count("\n") == device.count("\n") == SOURCE.count("\n")
    assert ("threadIdx" in host, "Tensor" in host, "threadIdx" in device, "Tensor" in device) == (0, 1, 1, 0)


@pytest.mark.parametrize("text", ["void f() { cudaMemcpyToSymbol(c, x, 4); }", "#ifdef __CUDACC__\n#endif"])
def test_a_source_whose_halves_could_disagree_is_not_split(text):
    assert host_half({"source/k.cu": text}) is None


def test_only_registrations_are_dropped():
    kept = "// TORCH_LIBRARY(a, m) {\nint f();\n"
    text = (
        kept
        + 'PYBIND11_MODULE(NAME, m) {\n  m.def("}", [] { return 1; });\n}\nTORCH_LIBRARY_IMPL(a, CPU, m) {}\nint g();'
    )
    assert without_registrations(text) == kept + "\n\n\n\nint g();"
