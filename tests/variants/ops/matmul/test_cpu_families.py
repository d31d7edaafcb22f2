"""What the gate cannot see of the CPU's products: stray accesses, other instruction sets and other thread counts."""

import itertools
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch

from tests.support.commands import run
from tests.support.programs import FOR_ARM, SANITIZERS, program
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import open_device
from tuner.variants.load.kernel import Kernel
from tuner.variants.ops.dense.matrices import in_other_order
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.family import family_of
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import CPU_TARGETS, get_target, host_target

MAIN = Path(__file__).with_name("cpu_main.cpp")
TINY, SMALL, ONE_ROW = "tiny/", "small/prefetch=2,rows=5", "small/prefetch=0,rows=1"
DIRECT, WIDE, PACKED = "direct/rows=6,streams=32", "direct/rows=2,streams=8", "packed/block=128,rows=6"


def built(name, dtype, target, folder, *flags, compiler=None):
    variant = get_op("matmul", dtype).variant(name)
    scalar = f"-DSCALAR={family_of(variant).precision.scalar}"
    return program(recipe_for(variant, get_target(target)), MAIN, folder, scalar, *flags, compiler=compiler)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "dtype"), [(TINY, "float64"), (SMALL, "float32"), (DIRECT, "float32"), (PACKED, "float64")]
)
def test_sanitizers_find_nothing_at_any_size_and_layout(name, dtype, tmp_path):
    command = ["env", "ASAN_OPTIONS=detect_leaks=0", built(name, dtype, "cpu", tmp_path, *SANITIZERS), 400]
    assert run(command).stdout == "right\n"


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "dtype", "target"),
    [
        *((name, "float32", "cpu") for name in (TINY, ONE_ROW, PACKED)),
        (WIDE, "float64", "cpu"),
        (TINY, "float32", "avx2"),
        (DIRECT, "float32", "avx2"),
        (DIRECT, "float64", "sse2"),
    ],
)
def test_results_are_exact_in_buffers_that_end_at_a_guard_page(name, dtype, target, tmp_path):
    if target != "cpu" and not host_target().runs(target):
        pytest.skip(f"needs a CPU with {target}")
    assert run([built(name, dtype, target, tmp_path), 500]).stdout == "right\n"


@pytest.mark.full
@pytest.mark.parametrize(("name", "dtype"), [(DIRECT, "float32"), (SMALL, "float64")])
def test_neon_is_right_on_an_emulated_cpu(name, dtype, tmp_path):
    if not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")):
        pytest.skip("needs g++-aarch64-linux-gnu and qemu-user")
    assert run(["qemu-aarch64", built(name, dtype, "neon", tmp_path, compiler=FOR_ARM), 100]).stdout == "right\n"


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        (DIRECT, [(1, 3, 25, 40000), (1, 7, 1030, 2100), (1, 2001, 3, 300), (1, 1, 1001, 700), (3, 70, 90, 300)]),
        pytest.param(SMALL, [(1, 9001, 20, 20), (301, 10, 20, 20)], marks=pytest.mark.full),
        pytest.param(PACKED, [(1, 301, 290, 600), (3, 50, 700, 300)], marks=pytest.mark.full),
    ],
)
def test_the_thread_count_changes_no_bit(name, shapes, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    op, device = get_op("matmul"), open_device("cpu")
    binary = build(recipe_for(op.variant(name), device.target))

    def result(threads, *inputs):
        torch.set_num_threads(threads)
        return Kernel(op, binary, device).plan(*inputs)(*inputs)[0]

    for batch, m, n, k in shapes:
        a, b = torch.randn(batch, m, k), torch.randn(batch, k, n)
        for inputs in itertools.product((a, in_other_order(a)), (b, in_other_order(b))):
            alone = result(1, *inputs)
            torch.testing.assert_close(alone, a @ b, atol=1e-5 * k**0.5, rtol=0)
            assert all(torch.equal(result(threads, *inputs), alone) for threads in (2, 5))


@pytest.mark.parametrize("target", CPU_TARGETS.values(), ids=lambda target: target.name)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_shape_has_a_few_starting_points(dtype, target):
    op = get_op("matmul", dtype)
    for sizes in itertools.product((1, 100), *[(1, 4, 20, 129, 5000)] * 3):
        assert 1 <= len(op.starting_variants(Shape.parse(op.axes, "x".join(map(str, sizes))), target)) <= 8, sizes
