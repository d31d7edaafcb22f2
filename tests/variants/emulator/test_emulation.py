"""The rewriting of a user's source, and the explanation of a build that fails."""

import pytest
import torch

from tests.variants.emulator.units import HERE, Unit
from tuner.variants.build.emulation import explained, rewritten
from tuner.variants.errors import BuildError


@pytest.mark.parametrize("path", sorted(HERE.glob("*/*.cu")), ids=lambda path: path.name)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_every_line_keeps_its_number(path, newline):
    text = path.read_text().replace("\n", newline)
    before, after = text.splitlines(), rewritten(text).splitlines()
    assert len(after) == len(before)
    for kept in (lambda line: line.endswith("\\"), lambda line: line == "}"):
        assert list(map(kept, after)) == list(map(kept, before))


@pytest.mark.parametrize(
    "text",
    [
        "// __shared__ float a[4]; k<<<1, 1>>>();",
        '/* asm("x"); */ puts("__shared__ int a; \\" memcpy(");',
        "char quote = '\"'; int my__shared__a = 1'000; // \"__shared__ int b;",
        "friend S& operator<<<T>(S&, A<B<C>>>);",
        "object.memcpy(a); other::memset(b); my_memcpy(c);",
        "__shared__",
        "k<<<1, 2",
    ],
)
def test_other_text_is_left_alone(text):
    assert rewritten(text) == text


def failure(text):
    with pytest.raises(BuildError) as caught:
        Unit(text)
    return str(caught.value)


def in_kernel(statement):
    return f"__global__ void kernel(float* x) {{\n{statement}\n}}\n"


LACKS = {
    "inline PTX": in_kernel('asm volatile("ex2.approx.f32 %0, %1;" : "=f"(x[0]) : "f"(x[1]));'),
    "the parts of <mma.h>": "#include <mma.h>\nusing nvcuda::wmma::experimental::precision::u4;\n",
    "CUB": "#include <cub/cub.cuh>\nusing Sort = cub::BlockRadixSort<int, 32, 1>;\n",
    "Thrust": "#include <thrust/device_vector.h>\n",
    "libcu++": "#include <cuda/barrier>\n",
    "NVIDIA's libraries": "#include <curand_kernel.h>\ncurandState state;\n",
    "textures": in_kernel("x[0] = tex1Dfetch<float>(cudaTextureObject_t{}, 0);"),
    "cooperative groups": in_kernel("cooperative_groups::this_grid().sync();"),
    "cooperative groups, except": "namespace cg = cooperative_groups;\n" + in_kernel("cg::coalesced_threads();"),
    "`__vadd4`": in_kernel("x[0] = __vadd4(1, 2);"),
    "`cudaGraph_t`": "cudaGraph_t graph;\n",
    "`cuda_fp4.h`": "#include <cuda_fp4.h>\n",
    "a way to read this `__shared__`": "#define SHARED __shared__ float\n" + in_kernel("SHARED a[4];"),
}


@pytest.mark.parametrize(
    "lack", [lack if lack == "inline PTX" else pytest.param(lack, marks=pytest.mark.full) for lack in LACKS]
)
def test_what_the_emulator_lacks_is_named_first(lack):
    message = failure(LACKS[lack])
    sentence, _, rest = explained(message).partition("\n")
    assert sentence.startswith(f"The emulator lacks {lack}")
    assert rest == message


@pytest.mark.full
@pytest.mark.parametrize(
    "statement", ["x[0] = texture_count;", "x[0] = __shfl_down(x[1], 1);", "x[0] = cub + 1 // CUB"]
)
def test_a_mistake_in_the_kernel_is_not_blamed_on_the_emulator(statement):
    message = failure(in_kernel(statement))
    assert "kernel.cu:2:" in message
    assert explained(message) == message


@pytest.mark.full
def test_a_file_may_use_the_names_of_headers_that_it_does_not_include():
    own = "__device__ float half(float x) { return x / 2; }\n__device__ float link = 1, hexp = 2;\n"
    Unit(own + in_kernel("x[0] = half(link + hexp);")).launch("kernel", 1, 1, x=(x := torch.zeros(1)))
    assert x == 1.5
