"""What the gate's own shapes cannot show of `lanes`, `thread` and `warp`, which share their source."""

import functools
import math
import shutil

import pytest
import torch

from tests.support.nvcc import TARGETS, compiled_together, opcodes, spilling
from tests.support.parts import binary_of
from tests.support.piped_calls import MAIN, assert_cases_pass
from tests.support.programs import FOR_ARM, SANITIZERS, program
from tests.support.spectral import DTYPES, OPS, finite_hard_matrices, hard_cases, kernel_of, shape_for
from tuner.variants.build.recipe import recipe_for
from tuner.variants.build.toolchain import find_cuda_tool
from tuner.variants.load.devices import open_device
from tuner.variants.load.kernel import Kernel
from tuner.variants.ops.dense.gate import CaseMaker
from tuner.variants.ops.registry import get_op
from tuner.variants.ops.spectral import gate
from tuner.variants.ops.spectral.matrices import mirrored
from tuner.variants.spec.family import why_illegal
from tuner.variants.spec.targets import get_target, host_target


def in_full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


def lanes(op, fixed_n=0, target=None):
    """The widest vectors, and two groups where that is possible."""
    groups = "" if op.name == "qr" else f",groups={2 if fixed_n else 1}"
    return op.variant(f"lanes/fixed_n={fixed_n}{groups},lanes={op.precision.lanes(target or host_target())}")


def on_lanes(name, dtype=torch.float32, fixed_n=0):
    return kernel_of(name, dtype, lanes(get_op(name, dtype), fixed_n))


@functools.cache
def emulated(name, text):
    op = get_op(name)
    return Kernel(op, binary_of(op.variant(text), "emulator"), open_device("emulator"))


def assert_accurate(name, a, outputs):
    op = get_op(name, a.dtype)
    make = CaseMaker(op.binding, op.precision, "strict", a.device, 0)
    assert gate.judge(make, a)(outputs).fault is None


def bits(outputs):
    """They tell −0 from 0."""
    return torch.cat([x.flatten(1).view(torch.int32) for x in outputs], 1)


@pytest.mark.parametrize(("name", "fixed_n"), [("eigh", 3), ("svd", 0), in_full("eigh", 0), in_full("qr", 0)])
def test_neither_neighbours_nor_strides_nor_threads_change_a_bit(name, fixed_n):
    n, kernel, generator = fixed_n or 11, on_lanes(name, fixed_n=fixed_n), torch.Generator().manual_seed(0)
    kinds = torch.stack(list(finite_hard_matrices(name, torch.float32, n, n).values()))
    alone = torch.cat([bits(kernel(a[None])) for a in kinds])
    picks = torch.randint(len(kinds), (2003,), generator=generator)
    a, is_finite = kinds[picks], torch.rand(len(picks), generator=generator) > 0.05
    a[~is_finite, -1, 0] = math.nan
    for threads, given in enumerate((a, a.mT.contiguous().mT, torch.nn.functional.pad(a, (0, 1))[..., :n]), 1):
        torch.set_num_threads(threads)
        assert torch.equal(bits(kernel(given))[is_finite], alone[picks][is_finite])


@pytest.mark.parametrize(("m", "n"), [(1, 1), (1, 5), (8, 9), (9, 8), (3, 14), (256, 3), (64, 64)])
def test_the_svd_passes_the_gate_at_the_edges_of_its_shapes(m, n):
    """The completions come in pieces, of which the last may be one column. Long sums and sweeps add up rounding."""
    for case in hard_cases(get_op("svd"), m, n):
        assert case.judge(on_lanes("svd")(*case.inputs, **case.flags)).fault is None, case.name


@pytest.mark.parametrize(
    ("name", "dtype", "n"),
    [
        ("eigh", torch.float32, 3),
        ("svd", torch.float32, 7),
        in_full("eigh", torch.float64, 12),
        in_full("svd", torch.float64, 12),
    ],
    ids=str,
)
def test_the_sweeps_converge_on_zeros_wild_scales_and_tight_clusters(name, dtype, n):
    """The matrices are banded already, so the sweeps meet them as they are."""
    generator, limits, size = torch.Generator().manual_seed(0), torch.finfo(dtype), (500, n, n)
    small = torch.randint(-2, 3, size, generator=generator).to(dtype)
    exponents = (torch.rand(size, generator=generator, dtype=dtype) - 0.5) * math.log(limits.max)
    a = torch.cat([small, small * exponents.exp(), small * (exponents / 8).exp(), torch.eye(n) + small * limits.eps])
    a = mirrored(a.triu(-1)) if name == "eigh" else a.triu().tril(1)
    assert_accurate(name, a, on_lanes(name, dtype, n if n == 3 else 0)(a))


@pytest.mark.parametrize(("name", "fixed_n"), [("eigh", 3), ("svd", 0)])
def test_a_small_block_keeps_its_digits_beside_a_large_one(name, fixed_n):
    a = torch.block_diag(torch.tensor([[1e12]]), torch.tensor([[2.0, 1], [1, 2]]))
    values = on_lanes(name, fixed_n=fixed_n)(a[None])[-2]
    torch.testing.assert_close(values[0].sort().values, torch.tensor([1, 3, 1e12]))


@pytest.mark.full
@pytest.mark.parametrize("name", OPS)
def test_a_warp_takes_its_largest_matrices(name):
    kinds = finite_hard_matrices(name, torch.float32, 64, 64)
    a = torch.stack([kinds[kind] for kind in ("normal", "clustered", "half rank")])
    assert_accurate(name, a, emulated(name, "warp/team=32")(a))


@pytest.mark.full
@pytest.mark.parametrize("text", ["thread/fixed_n=0", "warp/team=8", "warp/team=32"])
@pytest.mark.parametrize("name", OPS)
def test_the_kernels_and_their_constraints_agree(name, text):
    op, target = get_op(name), get_target("emulator")
    sides = [(n, n) for n in range(1, 33 if text == "warp/team=8" else 70)]
    sides += [] if name == "eigh" else [pair for m in range(1, 270) for pair in ((m, 5), (29, m))]
    for shape in (shape_for(op, 1, *each) for each in sides):
        assert emulated(name, text).supports(shape) == (not why_illegal(op.variant(text), shape, target)), shape


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "dtype", "fixed_n", "target", "flags"),
    [
        ("svd", "float32", 0, "cpu", SANITIZERS),
        ("qr", "float64", 0, "cpu", SANITIZERS),
        ("eigh", "float64", 2, "cpu", SANITIZERS),
        ("svd", "float64", 2, "avx2", ()),
        ("qr", "float32", 6, "sse2", ()),
        ("eigh", "float32", 4, "neon", ()),
    ],
    ids=lambda value: "sanitized" * bool(value) if isinstance(value, tuple) else None,
)
def test_the_gate_passes_with_no_stray_access_on_every_target(name, dtype, fixed_n, target, flags, tmp_path):
    if target == "neon" and not (shutil.which(FOR_ARM[0]) and shutil.which("qemu-aarch64")):
        pytest.skip("needs g++-aarch64-linux-gnu and qemu-user")
    if target in ("avx2", "sse2") and not host_target().runs(target):
        pytest.skip(f"needs a CPU with {target}")
    op, built_for = get_op(name, dtype), get_target(target)
    recipe = recipe_for(lanes(op, fixed_n, built_for), built_for)
    path = program(recipe, MAIN, tmp_path, *flags, compiler=FOR_ARM if target == "neon" else None)
    prefix = ["qemu-aarch64"] if target == "neon" else ["env", "ASAN_OPTIONS=detect_leaks=0"]
    sides = [(fixed_n, fixed_n)] if fixed_n else [(1, 1), (16, 16), (8, 9), (37, 5), (2, 19)]
    assert_cases_pass([*prefix, path], op, [case for m, n in sides for case in hard_cases(op, m, n)])


@pytest.mark.full
@pytest.mark.usefixtures("nvcc")
@pytest.mark.parametrize(("number", "target"), list(enumerate(TARGETS)))
def test_nvcc_spills_nothing(number, target):
    """The source has nothing that depends on the GPU, so the targets take the ops and dtypes in turn."""
    if not find_cuda_tool("nvdisasm"):
        pytest.skip("needs nvdisasm, which the test extra has")
    op = get_op(OPS[number % 3], DTYPES[number % 2])
    compiled = compiled_together([op.variant("thread/fixed_n=4"), op.variant("warp/team=32")], target)
    assert (spilling(compiled), "warning" in compiled.remarks) == ([], False)
    assert [code["FFMA"] + code["DFMA"] >= 8 for code in opcodes(compiled.sass).values()] == [True, True]
