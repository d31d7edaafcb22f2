"""Each family beside LAPACK, and what the gate and the compiler make of it."""

import math
import re
from collections import Counter
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import solve_banded

from tests.support.commands import run
from tests.support.parts import LANES, edited
from tests.variants.ops.test_sanitizers import sanitized
from tuner.measure.checking import run_guarded
from tuner.measure.evaluator import Evaluator, Job
from tuner.variants import load_variant
from tuner.variants.build.disassembly import inspect, opcodes
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import open_device
from tuner.variants.ops.registry import get_op
from tuner.variants.ops.tridiagonal import gate
from tuner.variants.spec.family import has_binary
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target

OP, CPU = get_op("tridiagonal"), torch.device("cpu")
SIMD = OP.variant(f"simd/lanes={LANES},fuse=2,prefetch=1")
THOMAS, PCR = OP.variant("thomas/tile=32,window=16,fuse=2"), OP.variant("pcr/threads=128,fuse=2")
HOME = {SIMD: "cpu", THOMAS: "emulator", PCR: "emulator"}


@pytest.fixture(
    scope="module",
    params=[
        *HOME.items(),
        (OP.baseline_variant, "cpu"),
        *(pytest.param((each, "cuda"), marks=[pytest.mark.gpu, pytest.mark.device]) for each in (THOMAS, PCR)),
    ],
    ids=lambda pair: f"{pair[1]}-{pair[0]}",
)
def kernel(request):
    return load_variant(request.param[0], device=request.param[1])


def solved(kernel, *inputs):
    return kernel(*(x.to(kernel.device.place) for x in inputs)).cpu()


def lapack(*inputs):
    """`dgtsv`, one system at a time."""
    lower, diagonal, upper, rhs = (x.double().reshape(-1, x.shape[-1]) for x in torch.broadcast_tensors(*inputs))
    bands = torch.stack([upper.roll(1, -1), diagonal, lower.roll(-1, -1)], dim=1)
    x = [torch.from_numpy(solve_banded((1, 1), a.numpy(), b.numpy())) for a, b in zip(bands, rhs, strict=True)]
    return torch.stack(x).float().view(torch.broadcast_shapes(*(x.shape for x in inputs)))


@st.composite
def operand(draw, size, least):
    """With some dimensions broadcast or left out, in any order in memory, and at any alignment."""
    size = [draw(st.sampled_from([each, each, each, 1])) for each in size][draw(st.sampled_from([0, 0, 0, 1])) :]
    order = draw(st.just(range(len(size))) | st.permutations(range(len(size))))
    memory = torch.empty(math.prod(size) + (offset := draw(st.integers(0, 3))))[offset:]
    x = memory.view([size[axis] for axis in order]).permute([list(order).index(axis) for axis in range(len(size))])
    return x.copy_((torch.rand(size) + least) * torch.randn(size).sign())


@given(
    batch=st.lists(st.sampled_from([1, 2, 3, 19]), max_size=3),
    n=st.integers(1, 20) | st.integers(1, 300),
    data=st.data(),
)
def test_any_size_layout_and_broadcast_agrees_with_lapack(kernel, batch, n, data):
    while math.prod(batch) * n > 5000:
        batch.pop()
    inputs = [data.draw(operand([*batch, n], least)) for least in (0, 2.5, 0, 0)]
    inputs[3] = torch.atleast_1d(inputs[3])
    torch.testing.assert_close(solved(kernel, *inputs), lapack(*inputs), atol=1e-6, rtol=1e-5, check_stride=False)


def test_no_size_is_special(kernel):
    for n in (*range(1, 70), 127, 128, 129, 256, 257, 513, 5000):
        inputs = gate.systems(2, n, 1, kernel.device.place)
        (x,) = run_guarded(kernel, inputs)
        torch.testing.assert_close(x.cpu(), lapack(*(each.cpu() for each in inputs)), atol=1e-5, rtol=1e-5)


def test_more_systems_than_a_grids_y_axis_holds(kernel):
    diagonal = torch.arange(2.0, 66_002).view(-1, 1)
    torch.testing.assert_close(solved(kernel, torch.ones(1), diagonal, torch.ones(1), diagonal**2), diagonal)


@pytest.mark.parametrize("diagonal", [torch.tensor(3.0), torch.rand(5, 300) + 1], ids=["scalar", "full"])
@pytest.mark.parametrize(("variant", "device"), HOME.items(), ids=str)
def test_a_diagonal_matrix_is_only_a_division(variant, device, diagonal):
    """A sweep would spread the infinity along its row."""
    rhs, zero = torch.randn(3, 5, 300), torch.zeros(())
    rhs[1, 2, 7] = math.inf
    assert torch.equal(load_variant(variant, device=device)(zero, diagonal, zero, rhs), rhs / diagonal)


@pytest.mark.parametrize("size", [(0, 4), (3, 0)])
def test_nothing_to_solve(kernel, size):
    assert solved(kernel, *torch.ones(4, *size)).shape == size


def test_the_thread_count_changes_no_bit():
    kernel, inputs, results = load_variant(SIMD, device="cpu"), gate.systems(333, 70, 3, CPU), []
    for threads in (1, 2, 3):
        torch.set_num_threads(threads)
        results += run_guarded(kernel, inputs)
    assert all(torch.equal(results[0], other) for other in results)


@pytest.mark.parametrize(
    ("sizes", "shape"),
    [
        ([(6, 9)] * 4, "6x9"),
        ([(6, 9)] * 3 + [(4, 6, 9)], "6x9x4"),
        ([(6, 1, 9), (), (9,), (6, 4, 9)], "6x9x4"),
        ([(), (), (), (6, 4, 9)], "1x9x24"),
        ([(6, 1, 9)] * 3 + [(2, 6, 4, 9)], "12x9x4"),
    ],
)
def test_right_hand_sides_that_share_coefficients_are_counted_apart(sizes, shape):
    assert str(OP.signature.shape_of(*map(torch.empty, sizes))) == shape


@pytest.mark.parametrize(
    ("variant", "name", "old", "new", "said"),
    [
        (SIMD, "simd.hpp", "if (at == 0) given[kLower][0] = Vector{};", "", "NaN in the unused places"),
        (SIMD, "simd.hpp", "given[kUpper][e] / pivot", "given[kUpper][e] / pivot * 1.0001f", "times the limit"),
        (THOMAS, "thomas.cuh", "__syncwarp();  // the window is whole", "", "on the timing input"),
        (PCR, "pcr.cuh", "[s % 2]", "[0]", "on the timing input"),
    ],
    ids=["corner", "rounding", "barrier", "one copy"],
)
def test_the_gate_catches_a_planted_fault(variant, name, old, new, said):
    device = open_device(HOME[variant])
    binary = build(edited(recipe_for(variant, device.target), name, old, new))
    finding = Evaluator(Job(OP, Shape.parse(OP.axes, "40x100"), "strict"), device).gate(binary)
    assert (finding.outcome, said in finding.message) == ("wrong", True), finding


@pytest.mark.parametrize(
    "variant", [SIMD, *(pytest.param(each, marks=pytest.mark.full) for each in (THOMAS, PCR))], ids=str
)
def test_no_stray_access_under_the_sanitizers(variant, tmp_path):
    recipe, main = recipe_for(variant, get_target(HOME[variant])), Path(__file__).with_name("sanitized_main.cpp")
    assert run(sanitized(recipe, tmp_path, 100, main)).stdout == "right\n"


def compiled_cases():
    quick = ((THOMAS, "sm_90"), (PCR, "sm_100"))
    for target in ("sm_80", "sm_90", "sm_100"):
        for variant in filter(has_binary, OP.legal(Shape.parse(OP.axes, "1x1"), get_target(target))):
            yield pytest.param(variant, target, marks=[] if (variant, target) in quick else pytest.mark.full)


@pytest.mark.parametrize(("variant", "target"), list(compiled_cases()), ids=str)
def test_each_cuda_variant_compiles_with_no_spill(variant, target, nvcc):
    compiled = inspect(recipe_for(variant, get_target(target)))
    assert {(kernel.spill_bytes, kernel.stack_bytes) for kernel in compiled.kernels} == {(0, 0)}
    assert "warning" not in compiled.remarks
    assert not re.search(r"(div|rcp)\.(approx|full)", compiled.ptx)
    kinds = {name.partition(".")[0] for name in sum(opcodes(compiled.sass()).values(), Counter())}
    assert (kinds >= {"LDG", "STG", "LDS", "STS"}, kinds & {"LD", "ST"}) == (True, set())
    assert ("BAR" in kinds) == (variant.family == "pcr")
