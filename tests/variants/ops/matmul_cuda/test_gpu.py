"""What only hardware can show of the CUDA families of `matmul`."""

import math

import pytest
import torch

from tests.support.parts import binary_of
from tests.variants.ops.matmul_cuda.parts import ON_ANY_GPU, OPS, assert_is_product, operands
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.variants import load_variant
from tuner.variants.load.devices import Gpu
from tuner.variants.spec.family import has_binary
from tuner.variants.spec.shape import Shape

pytestmark = [pytest.mark.gpu, pytest.mark.device]
EVERY = pytest.mark.parametrize("chosen", ON_ANY_GPU, ids=str)


def loaded(chosen):
    """The families that can slice k do so at this size."""
    size = (3, 9, 8, 21) if chosen.family == "tiny" else (3, 70, 40, 530)
    return load_variant(chosen, device="cuda"), *operands(chosen, *size, "cuda")


@pytest.mark.parametrize("op", OPS, ids=repr)
@pytest.mark.parametrize("size", [(20000, 3, 1, 3), (1, 3, 25, 70610), (1, 1500, 1301, 2047)], ids=str)
def test_the_starting_points_at_real_sizes(op, size):
    gpu, shape = Gpu(), Shape(op.axes, size)
    evaluator = Evaluator(Experiment(op, shape, "strict"), gpu)
    for chosen in filter(has_binary, op.starting_variants(shape, gpu.target)):
        finding = evaluator.gate(binary_of(chosen, gpu.target.name))
        assert finding.ok, f"{chosen}: {finding.message}"


@EVERY
@pytest.mark.parametrize("octaves", [10, 14, 20, 60])
def test_wide_rows_and_infinities_on_real_tensor_cores(chosen, octaves):
    kernel, a, b = loaded(chosen)
    scales = 2 ** torch.linspace(-octaves, octaves, a.shape[-1], device="cuda")
    a, b = a * scales, b / scales[:, None]
    a[0, 1, 3], b[1, 5, 2] = math.inf, math.nan
    assert_is_product(kernel(a, b), a, b)


@EVERY
def test_more_blocks_than_a_grids_other_axes_hold(chosen):
    a, b = operands(chosen, 70_000, 16, 16, 32, "cuda")
    assert_is_product(load_variant(chosen, device="cuda")(a, b), a, b)


@EVERY
def test_matrices_more_than_two_to_the_31_elements_apart(chosen):
    kernel, a, b = loaded(chosen)
    try:
        far = torch.empty_strided(a.shape, ((1 << 30) + 1, a.shape[-1], 1), dtype=a.dtype, device="cuda")
    except torch.OutOfMemoryError:
        pytest.skip("needs more GPU memory")
    assert_is_product(kernel(far.copy_(a), b), a, b)


@EVERY
def test_a_graph_captures_it_and_repeats_it_to_the_bit(chosen):
    (kernel, a, b), graph = loaded(chosen), torch.cuda.CUDAGraph()
    kernel(a, b)
    with torch.cuda.graph(graph):
        result = kernel(a, b)
    for _ in range(3):
        a.normal_()
        graph.replay()
        assert_is_product(result, a, b)
        assert torch.equal(result, kernel(a, b))
