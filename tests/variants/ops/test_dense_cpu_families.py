"""The CPU families of the solves, the inverse and the backward pass, beyond their gates."""

import random
import shutil

import pytest
import torch

from tests.support.dense import DTYPES, SOLVES, SYMMETRIC, assert_right, expected, factor, random_call, variant_of
from tests.support.piped_calls import MAIN, outputs_from
from tests.support.programs import FOR_ARM, SANITIZERS, program
from tuner.variants import list_variants, load_variant
from tuner.variants.build.recipe import recipe_for
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.family import why_illegal
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import CPU_TARGETS, get_target

FAMILIES = [(name, family) for name in SOLVES + SYMMETRIC for family in ("packed", "interleaved")]
FAMILIES += [(name, "streaming") for name in SOLVES]
QUICK = [("cholesky_solve", "packed"), ("cholesky_inverse", "interleaved"), ("cholesky_backward", "packed")]


def calls_for(name, family, dtype, count):
    rng = random.Random(0)
    return [
        (*random_call(name, dtype, rng, 150 if family != "interleaved" else 50), rng.randint(1, 3))
        for _ in range(count)
    ]


def supported(name, family, calls):
    shapes = (get_op(name).with_flags(flags).signature.shape_of(*inputs) for inputs, flags, _ in calls)
    return [
        call for call, shape in zip(calls, shapes, strict=True) if family != "interleaved" or shape.get("k", 1) <= 300
    ]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("name", "family"), FAMILIES)
@pytest.mark.builds(recipes=lambda **named: [recipe_for(variant_of(**named), get_target("cpu"))])
def test_any_size_flag_broadcast_and_layout(name, family, dtype):
    kernel = load_variant(variant_of(name, family, dtype), device="cpu")
    for inputs, flags, threads in supported(name, family, calls_for(name, family, dtype, 120)):
        torch.set_num_threads(threads)
        found = kernel(*inputs, **flags)
        assert_right(found, expected(name, inputs, flags), [flags, *((x.shape, x.stride()) for x in inputs)])
        assert name in SOLVES or torch.equal(found, found.mT)


@pytest.mark.parametrize("name", SOLVES + SYMMETRIC)
@pytest.mark.parametrize("batch", [1, 3])
def test_threads_that_share_a_matrix_change_no_bit(name, batch):
    kernel = load_variant(variant_of(name, "packed", torch.float32, packs=1), device="cpu")
    lower, other = factor(batch, 333), torch.randn(batch, 333, 333)
    inputs = {"cholesky_solve": (other, lower), "cholesky_inverse": (lower,)}.get(name, (lower, other))
    results = []
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        results.append(kernel(*inputs))
    assert_right(results[0], expected(name, inputs, {}))
    assert all(torch.equal(results[0], each) for each in results)


@pytest.mark.parametrize("name", SOLVES + SYMMETRIC)
def test_a_triangle_of_16_mib_is_packed_in_either_storage_order(name):
    n, dtype = 1451, torch.float64
    kernel = load_variant(variant_of(name, "packed", dtype, packs=1), device="cpu")
    lower, other = factor(1, n, dtype=dtype), torch.randn(1, n, n, dtype=dtype)
    results = []
    for stored in (lower.contiguous(), lower.mT.contiguous().mT):
        inputs = {"cholesky_solve": (other, stored), "cholesky_inverse": (stored,)}.get(name, (stored, other))
        results.append(kernel(*inputs))
    assert_right(results[0], expected(name, inputs, {}))
    assert torch.equal(*results)


def in_full_unless_quick(name, family, dtype):
    is_quick = (name, family) in QUICK and dtype == DTYPES[QUICK.index((name, family)) % 2]
    return pytest.param(
        name, family, dtype, marks=[] if is_quick else [pytest.mark.full], id=f"{name}-{family}-{dtype}"
    )


@pytest.mark.parametrize(
    ("name", "family", "dtype"), [in_full_unless_quick(*each, dtype) for each in FAMILIES for dtype in DTYPES]
)
def test_no_stray_access_under_the_sanitizers(name, family, dtype, tmp_path):
    changes = {"packs": 1} if family == "packed" else {}
    recipe = recipe_for(variant_of(name, family, dtype, **changes), get_target("cpu"))
    program(recipe, MAIN, tmp_path, *SANITIZERS)
    assert_all_right(["env", "ASAN_OPTIONS=detect_leaks=0", tmp_path / "a.out"], name, family, dtype, 150)


@pytest.mark.full
@pytest.mark.parametrize("target", ["sse2", "avx2", "neon"])
@pytest.mark.parametrize(("name", "family"), FAMILIES)
def test_on_narrower_cpus(name, family, target, tmp_path):
    """float64 has the narrowest vectors, with two lanes."""
    if target == "neon" and not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")):
        pytest.skip("needs g++-aarch64-linux-gnu and qemu-user")
    if target != "neon" and not get_target("cpu").runs(target):
        pytest.skip(f"needs a CPU with {target}")
    dtype = torch.float32 if target == "sse2" else torch.float64
    op = get_op(name, dtype)
    shape = Shape(op.axes, (64, 32, 1 if family == "streaming" else 32)[: len(op.axes)])
    variant = next(each for each in op.starting_variants(shape, get_target(target)) if each.family == family)
    program(recipe_for(variant, get_target(target)), MAIN, tmp_path, compiler=FOR_ARM if target == "neon" else None)
    assert_all_right([*(["qemu-aarch64"] if target == "neon" else []), tmp_path / "a.out"], name, family, dtype, 40)


def assert_all_right(command, name, family, dtype, count):
    calls = supported(name, family, calls_for(name, family, dtype, count))
    for found, (inputs, flags, _) in zip(outputs_from(command, get_op(name, dtype), calls), calls, strict=True):
        assert_right(found, expected(name, inputs, flags))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", ["cholesky", *SOLVES, *SYMMETRIC])
def test_every_cpu_has_a_starting_point_at_every_shape(name, dtype):
    op = get_op(name, dtype)
    for target in CPU_TARGETS.values():
        for sizes in ((1, 1, 1), (1, 3, 2), (5000, 2, 1), (3, 100, 7), (1, 5000, 1), (2, 3000, 3000)):
            shape = Shape(op.axes, sizes[: len(op.axes)])
            starts = op.starting_variants(shape, target)
            assert starts, f"{target.name} at {shape}"
            assert [why_illegal(each, shape, target) for each in starts] == [None] * len(starts)


def test_a_variant_is_listed_and_loaded_for_a_dtype():
    listed = list_variants("cholesky_inverse", dtype=torch.float64, batch=2, n=9)
    variant, lower = variant_of("cholesky_inverse", "packed", torch.float64), factor(2, 9, dtype=torch.float64)
    assert variant in listed
    for kernel in (load_variant(variant, device="cpu"), load_variant(variant.id, device="cpu", dtype=torch.float64)):
        assert_right(kernel(lower), torch.cholesky_inverse(lower))
    with pytest.raises(ValueError, match=r"takes torch\.float64, not torch\.float32"):
        kernel(lower.float())
    with pytest.raises(ValueError, match=r"float32 and float64 only, not torch\.float16"):
        list_variants("cholesky_inverse", dtype=torch.float16, batch=2, n=9)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("family", ["packed", "interleaved", "streaming"])
@pytest.mark.parametrize("upper", [False, True])
def test_a_subnormal_diagonal_whose_inverse_overflows(family, dtype, upper):
    lower, b = factor(3, 20, dtype=dtype), torch.randn(3, 20, 2, dtype=dtype)
    a, scales = lower.mT if upper else lower, torch.ones(3, 20, 1, dtype=dtype)
    scales[1, 7] = torch.finfo(dtype).tiny / 32
    found = load_variant(variant_of("solve_triangular", family, dtype), device="cpu")(
        a * scales, b * scales, upper=upper
    )
    torch.testing.assert_close(found, torch.linalg.solve_triangular(a, b, upper=upper), rtol=1e-3, atol=1e-4)
