"""What the gate's own shapes cannot show of the CPU families that take one matrix at a time."""

import math
import random
import shutil

import pytest
import torch

from tests.support.piped_calls import MAIN, assert_cases_pass
from tests.support.programs import FOR_ARM, SANITIZERS, program
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import open_device
from tuner.variants.load.kernel import Kernel
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import CPU_TARGETS, get_target, host_target

CPU = torch.device("cpu")


def variant_for(op, family, target, sizes=(5, 100, 1)):
    starts = op.starting_variants(Shape(op.axes, sizes[: len(op.axes)]), target)
    return next(each for each in starts if each.family == family)


def runner(name, family="blocked", sizes=(5, 100, 1), **flags):
    op, device = get_op(name), open_device("cpu")
    binary = build(recipe_for(variant_for(op, family, device.target, sizes), device.target))
    kernel = Kernel(op.with_flags(flags), binary, device)
    return lambda *inputs: kernel.plan(*inputs)(*inputs)


def seeded():
    return torch.Generator().manual_seed(0)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "family", "dtype", "sizes", "target", "flags"),
    [
        ("lu_factor", "blocked", "float32", (1, 100), "cpu", SANITIZERS),
        ("solve", "blocked", "float64", (1, 600, 600), "cpu", SANITIZERS),
        ("lu_solve", "streaming", "float64", (9, 100, 1), "cpu", SANITIZERS),
        ("lu_solve", "packed", "float32", (1, 600, 600), "avx2", ()),
        ("inv", "blocked", "float32", (1, 600), "avx2", ()),
        ("inv", "blocked", "float64", (1, 100), "sse2", ()),
        ("solve", "blocked", "float64", (1, 100, 1), "neon", ()),
    ],
    ids=lambda value: "sanitized" * (value == SANITIZERS) if isinstance(value, tuple) else None,
)
def test_the_gate_passes_with_no_stray_access_on_every_target(name, family, dtype, sizes, target, flags, tmp_path):
    if target == "neon" and not (shutil.which(FOR_ARM[0]) and shutil.which("qemu-aarch64")):
        pytest.skip("needs g++-aarch64-linux-gnu and qemu-user")
    if target in ("avx2", "sse2") and not host_target().runs(target):
        pytest.skip(f"needs a CPU with {target}")
    op, built_for, rng = get_op(name, dtype), get_target(target), random.Random(0)
    recipe = recipe_for(variant_for(op, family, built_for, sizes), built_for)
    path = program(recipe, MAIN, tmp_path, *flags, compiler=FOR_ARM if target == "neon" else None)
    drawn = [(rng.randint(1, 5), n, rng.choice((1, 2, 27, 70))) for n in (19, *range(1, 10), 16, 33, 48, 64, 65, 97)]
    shapes = [Shape(op.axes, each[: len(op.axes)]) for each in (*drawn, (1, 203, 70))]  # threads share the last
    cases = [*op.gate.hard_cases(shapes[0], "strict", CPU), *(op.gate.timing_case(s, "strict", CPU) for s in shapes)]
    assert_cases_pass([*(["qemu-aarch64"] if target == "neon" else []), path], op, cases)


@pytest.mark.parametrize("name", ["lu_factor", "inv"])
def test_threads_that_share_a_matrix_change_no_bit(name):
    op = get_op(name)
    case = op.gate.timing_case(Shape(op.axes, (1, 333)), "strict", CPU)
    results = []
    for threads, batch in ((1, 1), (2, 1), (2, 3), (5, 2)):
        torch.set_num_threads(threads)
        results.append([x[-1:] for x in runner(name)(case.inputs[0].expand(batch, -1, -1))])
    assert not case.judge(tuple(results[0])).fault
    assert all(torch.equal(x, y) for each in results for x, y in zip(results[0], each, strict=True))


def test_the_first_of_equal_candidates_is_the_pivot():
    """Each row is one run of ones. Elimination then meets only 0 and ±1, so it is exact and nearly every step ties."""
    n = 90
    ends = torch.randint(n + 1, (8, n, 2), generator=seeded())
    ends[:4, :, 0] = torch.randperm(n, generator=seeded())
    ends[:4, :, 1] = (ends[:4, :, 0] + 1 + ends[:4, :, 1]).clamp(max=n)  # these are regular, and the rest singular
    a = ((ends.amin(-1, True) <= torch.arange(n)) & (torch.arange(n) < ends.amax(-1, True))).float()
    a[:4] = a[:4].flip(-1)
    expected = torch.linalg.lu_factor_ex(a)
    assert (expected.info > 0).tolist() == [False] * 4 + [True] * 4
    assert all(map(torch.equal, runner("lu_factor")(a), expected))


def test_a_determinant_far_out_of_range_has_its_logarithm():
    diagonals = torch.tensor([1e37, -1e-37, 1.5, -1.0], dtype=torch.float64)[:, None].expand(4, 101)
    sign, found, info = runner("lu_factor", determinant="slogdet", factors=False)(diagonals.float().diag_embed())
    assert (sign.tolist(), info.tolist()) == ([1, -1, 1, -1], [0] * 4)
    torch.testing.assert_close(found, diagonals.abs().log().sum(-1).float(), rtol=1e-6, atol=0)


@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize(("family", "k"), [("streaming", 1), ("packed", 20)])
def test_given_factors_with_odd_pivots_or_a_subnormal_diagonal(family, k, adjoint):
    n, tiny = 37, torch.finfo().tiny / 32
    factors, b = torch.randn(9, n, n, generator=seeded()) / n + torch.eye(n), torch.randn(9, n, k, generator=seeded())
    pivots = torch.randint(1, n + 1, (9, n), dtype=torch.int32, generator=seeded())  # some point upwards
    expected = torch.linalg.lu_solve(factors, pivots, b, adjoint=adjoint)
    pivots[:4, 1] = torch.tensor([0, n + 1, -(2**31), 2**31 - 1])
    factors[-1], b[-1] = factors[-1].tril(-1) + factors[-1].triu() * tiny, b[-1] * tiny
    x, info = runner("lu_solve", family, (9, 100, k), adjoint=adjoint)(factors, pivots, b)
    assert info.tolist() == [-1] * 4 + [0] * 5
    torch.testing.assert_close(x[4:-1], expected[4:-1])
    torch.testing.assert_close(x[-1], expected[-1], rtol=0, atol=math.sqrt(torch.finfo().eps))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["lu_factor", "lu_solve", "solve", "inv"])
def test_every_cpu_has_a_starting_point_at_every_shape(name, dtype):
    op = get_op(name, dtype)
    for target in CPU_TARGETS.values():
        for sizes in (
            (1, 1, 1),
            (1, 4, 2),
            (1, 10, 9),
            (5000, 2, 1),
            (16, 12, 300),
            (3, 100, 7),
            (1, 5000, 1),
            (2, 3000, 3000),
        ):
            assert op.starting_variants(Shape(op.axes, sizes[: len(op.axes)]), target), f"{target.name} at {sizes}"
