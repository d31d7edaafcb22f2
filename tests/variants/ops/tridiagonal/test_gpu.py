"""What only hardware can show of the tridiagonal solvers."""

import pytest
import torch

from tests.support.parts import binary_of
from tests.variants.ops.tridiagonal.test_families import BASELINES, ON_CUDA, label, loaded, op_of
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.variants.load.devices import Gpu
from tuner.variants.ops.registry import get_op
from tuner.variants.ops.tridiagonal import gate
from tuner.variants.spec.family import family_of, has_binary
from tuner.variants.spec.shape import Shape

pytestmark = [pytest.mark.gpu, pytest.mark.device]
EVERY = pytest.mark.parametrize("variant", ON_CUDA, ids=label)


def case_for(variant, seed=0, device="cuda:0"):
    op = op_of(variant)
    lower, diagonal, upper, rhs = gate.systems(300, 300, 1, torch.device(device), seed, op.precision)
    diagonal[seed::3, :, 0] = 0  # so each seed has other systems that need pivoting
    return gate.general_case("a mixed batch", lower, diagonal, upper, rhs)


@pytest.mark.parametrize("text", ["16384x256", "64x1023x8", "4x20000"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_first_start_of_each_family_at_real_sizes(text, dtype):
    gpu, op = Gpu(), get_op("tridiagonal", dtype)
    shape = Shape.parse(op.axes, text)
    evaluator, starts = Evaluator(Experiment(op, shape, "strict"), gpu), op.starting_variants(shape, gpu.target)
    firsts = {family_of(each): each for each in reversed(starts) if has_binary(each)}
    assert firsts
    for variant in firsts.values():
        finding = evaluator.gate(binary_of(variant, gpu.target.name))
        assert finding.ok, f"{variant}: {finding.message}"


@EVERY
def test_work_is_ordered_on_the_callers_stream_and_the_host_does_not_wait(variant):
    kernel, case, stream = loaded(variant, "cuda"), case_for(variant), torch.cuda.Stream()
    *coefficients, rhs = case.inputs
    late = torch.zeros_like(rhs)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        kernel(*coefficients, late)  # loads the module and fills this stream's pool, both of which may wait
        torch.cuda.synchronize()
        torch.cuda._sleep(1_000_000_000)
        x = kernel(*coefficients, late.copy_(rhs))
        assert not stream.query()
    stream.synchronize()
    assert case.judge((x,)).fault is None


@pytest.mark.parametrize("variant", [*ON_CUDA, *BASELINES], ids=label)
def test_a_graph_captures_it(variant):
    kernel, inputs, graph = loaded(variant, "cuda"), case_for(variant).inputs, torch.cuda.CUDAGraph()
    kernel(*inputs)
    with torch.cuda.graph(graph):
        x = kernel(*inputs)
    for seed in (1, 2):
        case = case_for(variant, seed)
        for tensor, value in zip(inputs, case.inputs, strict=True):
            tensor.copy_(value)
        graph.replay()
        assert case.judge((x,)).fault is None


@EVERY
def test_a_gpu_that_is_not_the_current_one(variant):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    case = case_for(variant, device="cuda:1")
    assert case.judge((loaded(variant, "cuda:1")(*case.inputs),)).fault is None
    assert torch.cuda.current_device() == 0
