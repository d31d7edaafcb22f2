"""Each family beside LAPACK, and what the gate and the compiler make of it."""

import functools
import itertools
import math
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import solve_banded

from tests.support.commands import run
from tests.support.nvcc import TARGETS, compiled_together, opcodes
from tests.support.parts import LANES, binary_of, edited
from tests.variants.ops.test_sanitizers import sanitized
from tuner.measure.checking import run_guarded
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.variants import load_variant
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import open_device
from tuner.variants.load.kernel import Kernel
from tuner.variants.ops.registry import get_op
from tuner.variants.ops.tridiagonal import gate
from tuner.variants.spec.family import family_of, has_binary
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target

OP, OP64, CPU = get_op("tridiagonal"), get_op("tridiagonal", torch.float64), torch.device("cpu")
SIMD, SIMD64 = (
    OP.variant(f"simd/lanes={LANES},fuse=2,prefetch=1"),
    OP64.variant(f"simd/lanes={LANES // 2},fuse=2,prefetch=1"),
)
THOMAS, THOMAS64 = OP.variant("thomas/tile=32,window=16,fuse=2"), OP64.variant("thomas/tile=32,window=8,fuse=2")
PCR, PCR64 = (op.variant("pcr/threads=128,fuse=2") for op in (OP, OP64))
NARROWEST64 = OP64.variant("simd/lanes=2,fuse=1,prefetch=1")  # it has too few lanes for the usual transposed store
ON_THE_CPU, ON_CUDA = (SIMD, SIMD64, NARROWEST64), (THOMAS, THOMAS64, PCR, PCR64)
BASELINES = OP.baseline_variant, OP64.baseline_variant


def precision_of(variant):
    return family_of(variant).precision


def op_of(variant):
    return get_op("tridiagonal", precision_of(variant).dtype)


def label(variant):
    return f"{precision_of(variant)}-{variant}"


def home(variant):
    """The device that runs the variant where there is no GPU."""
    return "emulator" if family_of(variant).platform == "cuda" else "cpu"


def loaded(variant, device=None):
    return load_variant(variant, device=device or home(variant), dtype=precision_of(variant).dtype)


def on(device, variant, marks=()):
    """Variants with one id are equal in any dtype, so the label keeps pytest from reusing the other dtype's kernel."""
    return pytest.param((label(variant), variant, device), marks=marks, id=f"{device}-{label(variant)}")


@pytest.fixture(
    scope="module",
    params=[
        *(on(home(each), each) for each in (*ON_THE_CPU, *ON_CUDA, *BASELINES)),
        *(on("cuda", each, [pytest.mark.gpu, pytest.mark.device]) for each in (*ON_CUDA, *BASELINES)),
    ],
)
def kernel(request):
    _, variant, device = request.param
    return loaded(variant, device)


def solved(kernel, *inputs):
    return kernel(*(x.to(kernel.device.torch_device) for x in inputs)).cpu()


def lapack(*inputs):
    """`dgtsv`, one system at a time."""
    lower, diagonal, upper, rhs = (x.double().reshape(-1, x.shape[-1]) for x in torch.broadcast_tensors(*inputs))
    bands = torch.stack([upper.roll(1, -1), diagonal, lower.roll(-1, -1)], dim=1)
    x = [torch.from_numpy(solve_banded((1, 1), a.numpy(), b.numpy())) for a, b in zip(bands, rhs, strict=True)]
    return torch.stack(x).to(inputs[-1].dtype).view(torch.broadcast_shapes(*(x.shape for x in inputs)))


@st.composite
def operand(draw, size, least, dtype):
    """With some dimensions broadcast or left out, in any order in memory, and at any alignment."""
    size = [draw(st.sampled_from([each, each, each, 1])) for each in size][draw(st.sampled_from([0, 0, 0, 1])) :]
    order = draw(st.just(range(len(size))) | st.permutations(range(len(size))))
    memory = torch.empty(math.prod(size) + (offset := draw(st.integers(0, 3))), dtype=dtype)[offset:]
    x = memory.view([size[axis] for axis in order]).permute([list(order).index(axis) for axis in range(len(size))])
    return x.copy_((torch.rand(size, dtype=dtype) + least) * torch.randn(size).sign())


@given(
    batch=st.lists(st.sampled_from([1, 2, 3, 19]), max_size=3),
    n=st.integers(1, 20) | st.integers(1, 300),
    data=st.data(),
)
def test_any_size_layout_and_broadcast_agrees_with_lapack(kernel, batch, n, data):
    while math.prod(batch) * n > 5000:
        batch.pop()
    dtype, epsilon = kernel.op.precision.dtype, kernel.op.precision.epsilon
    inputs = [data.draw(operand([*batch, n], least, dtype)) for least in (0, 2.5, 0, 0)]
    inputs[3] = torch.atleast_1d(inputs[3])
    torch.testing.assert_close(
        solved(kernel, *inputs), lapack(*inputs), atol=8 * epsilon, rtol=80 * epsilon, check_stride=False
    )


def test_no_size_is_special(kernel):
    precision = kernel.op.precision
    tolerance = 80 * precision.epsilon
    for n in (*range(1, 70), 127, 128, 129, 256, 257, 513, 5000):
        inputs = gate.systems(2, n, 1, kernel.device.torch_device, precision=precision)
        (x,) = run_guarded(kernel, inputs)
        torch.testing.assert_close(x.cpu(), lapack(*(each.cpu() for each in inputs)), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("n", [2, 3, 33, 257, 1030])
def test_systems_that_are_not_dominant_are_solved_as_by_lapack(kernel, n):
    """With 128 threads, `pcr` halves the last two sizes once and twice before they fit in a block."""
    for case in gate.general_cases(n, kernel.device.torch_device, kernel.op.precision):
        assert case.judge(run_guarded(kernel, case.inputs)).fault is None, case.name


@pytest.mark.parametrize("n", [8, 300])
def test_one_bad_pivot_is_noticed_in_any_row(kernel, n):
    """System i has its tiny pivot in row i, except for the last, which has none."""
    lower, diagonal, upper, rhs = gate.systems(n, n, 1, CPU, precision=kernel.op.precision)
    rows = torch.arange(n - 1)
    lower[rows, 0, rows], diagonal[rows, 0, rows] = 0, 1e-12
    assert gate.backward_error((lower, diagonal, upper, rhs), solved(kernel, lower, diagonal, upper, rhs)) < 10


@pytest.mark.parametrize("n", [40, 300])
def test_a_singular_or_hard_system_changes_no_bit_of_the_others(kernel, n):
    lower, diagonal, upper, rhs = gate.systems(5, n, 3, CPU, precision=kernel.op.precision)
    before = solved(kernel, lower, diagonal, upper, rhs)
    diagonal[1, :, 0] = lower[3, :, 7] = diagonal[3, :, 7] = upper[3, :, 7] = 0
    after = solved(kernel, lower, diagonal, upper, rhs)
    assert torch.equal(before[::2], after[::2])
    assert after.isfinite().all(-1).tolist() == [[each != 3] * 3 for each in range(5)]


@pytest.mark.parametrize("power", [-1, 1])
def test_columns_whose_ratio_is_beyond_the_dtype(kernel, power):
    """The matrix is dominant, but an element over its row's diagonal overflows or underflows."""
    precision = kernel.op.precision
    lower, diagonal, upper, rhs = gate.systems(3, 12, 1, CPU, precision=precision)
    scales = torch.full((12,), torch.finfo(precision.dtype).max ** (0.6 * power), dtype=precision.dtype)
    scales[6:] = 1 / scales[6:]
    x = solved(kernel, lower * scales.roll(1), diagonal * scales, upper * scales.roll(-1), rhs)
    torch.testing.assert_close(x * scales, lapack(lower, diagonal, upper, rhs), atol=80 * precision.epsilon, rtol=0)


@pytest.mark.parametrize("variant", [SIMD, THOMAS, PCR64], ids=label)
def test_a_dominant_system_never_pays_for_pivoting(variant):
    """Without its pivoting, the kernel would leave any other system with a wrong solution."""
    device, op = open_device(home(variant)), op_of(variant)
    start = "  using Number = decltype(input(0, 0));\n"
    recipe = edited(
        recipe_for(variant, device.target), "tridiagonal/pivoting.h", start, f"{start}put(0, 0, Number{{}}); return;\n"
    )
    kernel, verdicts = Kernel(op, build(recipe), device), {}
    for n in (100, 600):
        for case in op.gate.hard_cases(Shape(op.axes, (1, n, 1)), "strict", CPU):
            verdicts.setdefault(case.name, set()).add(case.judge((kernel(*case.inputs),)).fault is None)
    dominant = {case.name for case in gate.dominant_cases(2, CPU, op.precision)} | {"Poisson's equation", "diffusion"}
    # Scaled columns leave neither the rows nor the columns dominant.
    assert all(verdicts[name] == {True} for name in dominant - {"scaled columns"})
    assert verdicts["Helmholtz's equation"] == {False}


def test_more_systems_than_a_grids_y_axis_holds(kernel):
    diagonal = torch.arange(2.0, 66_002, dtype=kernel.op.precision.dtype).view(-1, 1)
    one = diagonal.new_ones(1)
    torch.testing.assert_close(solved(kernel, one, diagonal, one, diagonal**2), diagonal)


@pytest.mark.parametrize("diagonal", [torch.tensor(3.0), torch.rand(5, 300) + 1], ids=["scalar", "full"])
@pytest.mark.parametrize("variant", [*ON_THE_CPU, *ON_CUDA], ids=label)
def test_a_diagonal_matrix_is_only_a_division(variant, diagonal):
    """A sweep would spread the infinity along its row."""
    dtype = precision_of(variant).dtype
    diagonal, rhs, zero = diagonal.to(dtype), torch.randn(3, 5, 300, dtype=dtype), torch.zeros((), dtype=dtype)
    rhs[1, 2, 7] = math.inf
    assert torch.equal(loaded(variant)(zero, diagonal, zero, rhs), rhs / diagonal)


@pytest.mark.parametrize("size", [(0, 4), (3, 0)])
def test_nothing_to_solve(kernel, size):
    assert solved(kernel, *torch.ones(4, *size, dtype=kernel.op.precision.dtype)).shape == size


@pytest.mark.parametrize("variant", ON_THE_CPU, ids=label)
def test_the_thread_count_changes_no_bit(variant):
    kernel, inputs, results = loaded(variant), gate.systems(333, 70, 3, CPU, precision=precision_of(variant)), []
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
        (
            SIMD,
            "tridiagonal/pivoting.h",
            "upper_below = {};",
            "upper_below = input(kUpper, n - 1);",
            "NaN in the unused places",
        ),
        (SIMD, "simd.hpp", "given[kUpper][e] / pivot", "given[kUpper][e] / pivot * 1.0001f", "times the limit"),
        (THOMAS, "thomas.cuh", "__syncwarp();  // the window is whole", "", "is in a race"),
        (PCR, "pcr.cuh", "__syncthreads();  // both neighbours are solved", "", "is in a race"),
        (PCR64, "pcr.cuh", "scale = 1 / (", "scale = 1 / float(", "times the limit"),
        (SIMD, "simd.hpp", "pivot(stable);", ";", "in a mixed batch"),
    ],
    ids=["corner", "rounding", "barrier", "substitution", "one step in float32", "no pivoting"],
)
def test_the_gate_catches_a_planted_fault(variant, name, old, new, said):
    device = open_device(home(variant))
    binary = build(edited(recipe_for(variant, device.target), name, old, new))
    finding = Evaluator(Experiment(op_of(variant), Shape.parse(OP.axes, "40x100"), "strict"), device).gate(binary)
    outcome = "launch_error" if said == "is in a race" else "wrong"
    assert (finding.outcome, said in finding.message) == (outcome, True), finding


@pytest.mark.parametrize(
    "variant",
    [SIMD, SIMD64, *(pytest.param(each, marks=pytest.mark.full) for each in (NARROWEST64, *ON_CUDA))],
    ids=label,
)
def test_no_stray_access_under_the_sanitizers(variant, tmp_path):
    recipe, main = recipe_for(variant, get_target(home(variant))), Path(__file__).with_name("sanitized_main.cpp")
    recipe = replace(recipe, flags=(*recipe.flags, f"-DSCALAR={precision_of(variant).scalar}"))
    assert run(sanitized(recipe, tmp_path, 100, main)).stdout == "right\n"


@pytest.mark.parametrize("variant", [SIMD, SIMD64], ids=label)
def test_the_compiler_keeps_the_prefetches(variant, tmp_path):
    """They change no result, so a compiler may delete them. Large batches then take twice as long."""
    (path := tmp_path / "variant.so").write_bytes(binary_of(variant))
    assert re.search(r"\t(prefetch\w+|prfm)\s", run(["objdump", "-d", path]).stdout)


def compiled_cases():
    """The full run compiles each family at once, because most of one variant's time would go to starting the tools."""
    quick = {(label(THOMAS), "sm_90"), (label(PCR), "sm_100"), (label(THOMAS64), "sm_80")}
    for op, target in itertools.product((OP, OP64), TARGETS):
        legal = list(filter(has_binary, op.legal(Shape.parse(op.axes, "1x1"), get_target(target))))
        for variant in legal:
            is_quick = (label(variant), target) in quick
            batch = (variant,) if is_quick else tuple(each for each in legal if each.family == variant.family)
            marks = [] if is_quick else pytest.mark.full
            yield pytest.param(variant, target, batch, marks=marks, id=f"{label(variant)}-{target}")


@functools.lru_cache(maxsize=1)
def compiled_with_opcodes(batch, target, precision):
    """Variants with one id are equal in any dtype, so the precision is part of the key."""
    compiled = compiled_together(batch, target)
    assert all(any(belongs(kernel, variant) for variant in batch) for kernel in compiled.kernels)
    return compiled, opcodes(compiled.sass)


def belongs(kernel, variant):
    """A kernel's template takes the variant's sizes or none of them, and then its `fuse` or a lesser one."""
    instantiation = family_of(variant).instantiation.format(scalar="", **variant.params)
    (*sizes, fuse), (*asked, most) = ([*map(int, re.findall("[0-9]+", text))] for text in (kernel.name, instantiation))
    return sizes in ([], asked) and fuse <= most


@pytest.mark.parametrize(("variant", "target", "batch"), list(compiled_cases()))
def test_each_cuda_variant_compiles_with_no_spill(variant, target, batch, nvcc):
    compiled, code = compiled_with_opcodes(batch, target, precision_of(variant))
    kernels = [kernel for kernel in compiled.kernels if belongs(kernel, variant)]
    assert {(kernel.spill_bytes, kernel.stack_bytes) for kernel in kernels} == {(0, 0)}
    assert "warning" not in compiled.remarks
    assert not re.search(r"(div|rcp)\.(approx|full)", compiled.ptx)
    kinds = {name.partition(".")[0] for kernel in kernels for name in code[kernel.symbol]}
    assert (kinds >= {"LDG", "STG", "LDS", "STS"}, kinds & {"LD", "ST"}) == (True, set())
    assert ("BAR" in kinds) == (variant.family == "pcr")
