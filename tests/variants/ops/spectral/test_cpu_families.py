"""The CPU families that take one matrix at a time, where the gate's shapes for conformance do not reach."""

import random
import shutil

import pytest
import torch

from tests.support.piped_calls import MAIN, assert_cases_pass
from tests.support.programs import FOR_ARM, SANITIZERS, program
from tests.support.spectral import OPS, hard_cases, householder, kernel_of, matrices, shape_for, tall
from tuner.variants.build.recipe import recipe_for
from tuner.variants.ops.registry import get_op
from tuner.variants.ops.spectral.cpu import fits
from tuner.variants.spec.targets import get_target, host_target


def tall_kernel(name):
    return kernel_of(name, torch.float32, tall(get_op(name)))


@pytest.mark.parametrize(("name", "m", "n"), [("qr", 70, 33), ("qr", 600, 7), ("svd", 600, 7), ("svd", 7, 600)])
def test_a_tall_matrix_passes_the_gate(name, m, n):
    for case in hard_cases(get_op(name), m, n):
        assert case.judge(tall_kernel(name)(*case.inputs, **case.flags)).fault is None, case.name


def test_chunks_give_lapacks_factors():
    a = torch.randn(2, 5000, 37)
    a[1] = a[1].triu()
    torch.testing.assert_close(tall_kernel("qr")(a), tuple(torch.linalg.qr(a)), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("name", "m", "n"), [("eigh", 40, 40), ("qr", 3000, 30), ("svd", 3000, 30), ("svd", 30, 3000)])
def test_neither_the_threads_nor_the_batch_change_a_bit(name, m, n):
    a, kernel = matrices(name, 3, m, n), kernel_of(name) if m == n else tall_kernel(name)
    torch.set_num_threads(1)
    alone = [torch.stack(each) for each in zip(*map(kernel, a), strict=True)]
    for threads in (1, 2, 4):
        torch.set_num_threads(threads)
        assert all(map(torch.equal, kernel(a), alone))


def test_threads_that_share_a_matrix_give_it_up_together():
    torch.set_num_threads(4)
    a = torch.randn(3, 3000, 30)
    a[1, 2500, 7] = torch.nan
    assert tall_kernel("svd")(a)[1][:, 0].isnan().tolist() == [False, True, False]


@pytest.mark.parametrize("name", OPS)
def test_the_kernel_and_its_constraint_agree_on_the_largest_sizes(name):
    op = get_op(name)
    for m, n in [(128, 128), (129, 129), (129, 257), (129, 258), (512, 256), (9000, 257)][: 2 if name == "eigh" else 6]:
        assert kernel_of(name).supports(shape_for(op, 1, m, n)) == fits(m, n)


def random_cases(op, family, count):
    draw, cases = random.Random(0), []
    for seed in range(count):
        m, n = draw.randint(1, 36), draw.randint(1, 36)
        if family is tall:
            m, n = (m + n, n) if seed % 2 else (512 + m, n // 2 + 1)
            m, n = (n, m) if op.name == "svd" and seed % 4 > 1 else (m, n)
        cases += hard_cases(op, m, m if op.name == "eigh" else n, seed)
    return cases


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "dtype", "family"),
    [("eigh", "float64", householder), ("qr", "float32", householder), ("svd", "float32", tall)],
)
def test_any_size_and_mode_with_no_stray_access(name, dtype, family, tmp_path):
    op = get_op(name, dtype)
    built = program(recipe_for(family(op), host_target()), MAIN, tmp_path, *SANITIZERS)
    assert_cases_pass(["env", "ASAN_OPTIONS=detect_leaks=0", built], op, random_cases(op, family, 6))


@pytest.mark.full
def test_neon_is_right_on_an_emulated_cpu(tmp_path):
    """Its vectors hold only two numbers in float64."""
    if not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")):
        pytest.skip("needs g++-aarch64-linux-gnu and qemu-user")
    op, target = get_op("svd", "float64"), get_target("neon")
    built = program(recipe_for(tall(op, target), target), MAIN, tmp_path, compiler=FOR_ARM)
    assert_cases_pass(["qemu-aarch64", built], op, hard_cases(op, 27, 11))
