"""What the gate's own shapes cannot show of `lanes` and `thread`."""

import math
import random
import shutil
from functools import partial

import pytest
import torch

from benchmarks.counting_build import unchecked
from tests.support.nvcc import TARGETS, compiled_together, opcodes, spilling
from tests.support.piped_calls import MAIN, assert_cases_pass
from tests.support.programs import FOR_ARM, SANITIZERS, program
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.build.toolchain import find_cuda_tool
from tuner.variants.load.devices import open_device
from tuner.variants.load.kernel import Kernel
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target, host_target

OPS = ("lu_factor", "lu_solve", "solve", "inv")


def in_full(*values):
    return [pytest.param(value, marks=pytest.mark.full) for value in values]


DEVICES = ("cpu", *in_full("emulator"))


def variant_for(op, target, fixed_n=0):
    if target.platform == "cuda":
        return op.variant(f"thread/fixed_n={fixed_n}")
    return op.variant(f"lanes/fixed_n={fixed_n},lanes={op.precision.lanes(target)}")


def runner(name, dtype, device, fixed_n=0, **flags):
    op, opened = get_op(name, dtype), open_device(device)
    binary = build(recipe_for(variant_for(op, opened.target, fixed_n), opened.target))
    kernel = Kernel(op.with_flags(flags), binary, opened)
    return lambda *inputs: kernel.plan(*inputs)(*inputs)


def normal(*size, dtype=torch.float32):
    return torch.randn(size, dtype=dtype, generator=torch.Generator().manual_seed(0))


def cases_at(op, orders):
    """The hard cases, and batches that end within a group. 27 right-hand sides make three chunks."""
    cpu, rng = torch.device("cpu"), random.Random(0)
    shapes = [Shape(op.axes, (rng.randint(1, 70), n, rng.choice((1, 2, 27)))[: len(op.axes)]) for n in orders]
    return [*op.gate.hard_cases(shapes[0], "strict", cpu), *(op.gate.timing_case(s, "strict", cpu) for s in shapes)]


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "dtype", "fixed_n", "target", "flags"),
    [
        ("lu_solve", "float32", 0, "cpu", SANITIZERS),
        ("lu_factor", "float32", 3, "cpu", SANITIZERS),
        ("inv", "float64", 0, "emulator", SANITIZERS),
        ("lu_factor", "float64", 0, "cpu", ()),
        ("lu_solve", "float64", 5, "avx2", ()),
        ("solve", "float32", 0, "avx2", ()),
        ("lu_factor", "float64", 2, "sse2", ()),
        ("lu_solve", "float64", 0, "neon", ()),
        ("inv", "float32", 3, "neon", ()),
    ],
    ids=lambda value: "sanitized" * bool(value) if isinstance(value, tuple) else None,
)
def test_the_gate_passes_with_no_stray_access_on_every_target(name, dtype, fixed_n, target, flags, tmp_path):
    if target == "neon" and not (shutil.which(FOR_ARM[0]) and shutil.which("qemu-aarch64")):
        pytest.skip("needs g++-aarch64-linux-gnu and qemu-user")
    if target in ("avx2", "sse2") and not host_target().runs(target):
        pytest.skip(f"needs a CPU with {target}")
    op, built_for = get_op(name, dtype), get_target(target)
    recipe = unchecked(recipe_for(variant_for(op, built_for, fixed_n), built_for))
    path = program(recipe, MAIN, tmp_path, *flags, compiler=FOR_ARM if target == "neon" else None)
    prefix = ["qemu-aarch64"] if target == "neon" else ["env", "ASAN_OPTIONS=detect_stack_use_after_return=0"]
    orders = [fixed_n] * 6 if fixed_n else (11, 1, 2, 16) if target == "emulator" else (11, 1, 2, 16, 33, 67)
    assert_cases_pass([*prefix, path], op, cases_at(op, orders))


@pytest.mark.parametrize("fixed_n", [0, 3])
def test_neither_neighbours_nor_strides_nor_threads_change_a_bit(fixed_n, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    n = fixed_n or 21
    a = normal(40000 // n, n, n)
    a[1], a[2, 0, 0] = 0, math.nan
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        invert = runner("inv", "float32", "cpu", fixed_n)
        padded = torch.nn.functional.pad(a, (0, 1, 0, 1))[:, :n, :n]
        results += [invert(x)[0][3:] for x in (a, a.mT.contiguous().mT, padded)] + [invert(a[3:])[0]]
    assert all(torch.equal(results[0], each) for each in results)
    assert torch.equal(invert(a[7:8])[0][0], results[0][4])


@pytest.mark.parametrize("device", DEVICES)
def test_the_first_of_equal_candidates_is_the_pivot(device):
    """Powers of two keep the elimination exact, so LAPACK meets the same ties."""
    a = normal(200, 3, 3).sign()
    factors, pivots, info = runner("lu_factor", "float32", device)(a)
    expected = torch.linalg.lu_factor_ex(a)
    assert (torch.equal(pivots, expected.pivots), torch.equal(info, expected.info)) == (True, True)
    assert torch.equal(factors, expected.LU)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["float32", *in_full("float64")])
def test_logarithms_are_accurate_over_the_whole_range(dtype, device):
    dtype = getattr(torch, dtype)
    limits = torch.finfo(dtype)
    wide = torch.linspace(math.log(limits.tiny * limits.eps), math.log(limits.max) - 0.1, 300, dtype=torch.float64)
    x = torch.cat([wide.exp(), torch.linspace(0.5, 2, 301), torch.tensor([0, 1, math.inf, math.nan])]).to(dtype)
    slogdet = runner("lu_factor", dtype, device, determinant="slogdet", factors=False)
    sign, found, _ = slogdet(-x.view(-1, 1, 1))
    torch.testing.assert_close(found, x.log(), rtol=3 * limits.eps, atol=0, equal_nan=True)
    assert torch.equal(sign[:-1], -x[:-1].sign())


def test_the_largest_determinants_stay_in_range():
    diagonals = torch.tensor([1.414, 0.708, 1e30, 1e-30])[:, None].expand(4, 128)
    found = runner("lu_factor", "float32", "cpu", determinant="slogdet", factors=False)(diagonals.diag_embed())[1]
    torch.testing.assert_close(found, diagonals.log().sum(-1), rtol=1e-6, atol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("fixed_n", [0, 3])
@pytest.mark.parametrize("adjoint", [False, True])
def test_given_pivots_may_point_upwards_or_out_of_range(adjoint, fixed_n, device):
    n = fixed_n or 9
    factors, b = normal(40, n, n) / n + torch.eye(n), normal(40, n, 2)
    pivots = torch.randint(1, n + 1, (40, n), dtype=torch.int32, generator=torch.Generator().manual_seed(0))
    expected = torch.linalg.lu_solve(factors, pivots, b, adjoint=adjoint)
    pivots[:4, 1] = torch.tensor([0, n + 1, -(2**31), 2**31 - 1])
    x, info = runner("lu_solve", "float32", device, fixed_n, adjoint=adjoint)(factors, pivots, b)
    assert info.tolist() == [-1] * 4 + [0] * 36
    torch.testing.assert_close(x[4:], expected[4:])


@pytest.mark.full
def test_a_gpu_thread_solves_with_subnormal_pivots():
    """On the CPU, torch redoes such a matrix."""
    a, b = normal(5, 3, 3) + 4 * torch.eye(3), normal(5, 3, 1)
    x, info = runner("solve", "float32", "emulator", 3)(a * 2.0**-132, b * 2.0**-132)
    assert not info.any()
    torch.testing.assert_close(x, torch.linalg.solve(a, b), atol=1e-4, rtol=0)


@pytest.mark.full
@pytest.mark.usefixtures("nvcc")
@pytest.mark.parametrize(("number", "target"), list(enumerate(TARGETS)))
def test_nvcc_keeps_fixed_matrices_in_registers(number, target):
    """The source has nothing that depends on the GPU, so the targets take the ops in turn."""
    if not find_cuda_tool("nvdisasm"):
        pytest.skip("needs nvdisasm, which the test extra has")
    sizes = (("float32", 0), ("float64", 8))
    variants = [variant_for(get_op(OPS[number % 4], dtype), get_target(target), n) for dtype, n in sizes]
    compiled = compiled_together(variants, target)
    assert (spilling(compiled), "warning" in compiled.remarks) == ([], False)
    kernels = opcodes(compiled.sass)
    assert [code["FFMA"] + code["DFMA"] >= 8 for code in kernels.values()] == [True] * len(sizes)
