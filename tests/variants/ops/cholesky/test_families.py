"""Edge cases and properties of each family, beyond the gate."""

import math
import re
import resource

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.counting_build import unchecked
from tests.support.commands import run
from tests.support.parts import (
    CHOLESKY,
    DATAFLOW,
    FUSED,
    INTERLEAVED,
    MERGED,
    ON_ANY_GPU,
    ON_THE_EMULATOR,
    PACKED,
    PERSISTENT,
    RESIDENT_ON_TENSOR_CORES,
    WARP,
    binary_of,
    blocked,
    edited,
    hybrid,
    interleaved,
    largest_n,
    lower_only,
    packed,
    shape,
    spd,
    tiled,
    unchecked_binary,
)
from tuner.inspection.covering import covering_sample
from tuner.measure.checking import run_guarded
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.variants import load_variant
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import Device, Emulator, open_device
from tuner.variants.load.kernel import Kernel
from tuner.variants.spec.precision import FLOAT32

ON_GPU = [pytest.mark.gpu, pytest.mark.device]


@pytest.fixture(
    scope="module",
    params=[
        *(pytest.param((variant, "cpu"), marks=pytest.mark.device) for variant in (PACKED, INTERLEAVED)),
        *((variant, "emulator") for variant in ON_THE_EMULATOR),
        *(pytest.param((variant, "cuda"), marks=ON_GPU) for variant in ON_ANY_GPU),
    ],
    ids=lambda pair: f"{pair[1]}-{pair[0]}",
)
def kernel(request):
    loaded = load_variant(request.param[0], device=request.param[1])
    loaded.largest_n = largest_n(request.param[0])
    return loaded


def factor(kernel, a):
    return [output.cpu() for output in kernel(a.to(kernel.device.torch_device))]


def test_a_matrix_of_nan_fails_at_once(kernel):
    assert factor(kernel, torch.full((2, 2), math.nan))[1] == 1


def test_a_singular_matrix_leaves_its_neighbours_right(kernel):
    low, info = factor(kernel, torch.stack([torch.eye(2), torch.ones(2, 2), torch.eye(2)]))
    assert info.tolist() == [0, 2, 0]
    torch.testing.assert_close(low[::2], torch.eye(2).expand(2, 2, 2))


def test_an_infinite_pivot_gives_no_nan(kernel):
    low, info = factor(kernel, torch.diag(torch.tensor([4, math.inf, 9])))
    assert info == 0
    torch.testing.assert_close(low, torch.diag(torch.tensor([2, math.inf, 3])))


@pytest.mark.parametrize("size", [(0, 3), (2, 0), (5,), (2, 3, 5)])
def test_any_batch_dimensions(kernel, size):
    a = spd(*size)
    torch.testing.assert_close(factor(kernel, a), list(torch.linalg.cholesky_ex(a)), check_stride=True)


@given(
    batch=st.integers(1, 4),
    n=st.integers(1, 140) | st.sampled_from([32, 64, 96, 128]),
    layout=st.sampled_from(["rows", "columns", "offset", "padded", "spread"]),
    spoilt=st.lists(st.tuples(st.integers(0, 3), st.floats(0, 0.999), st.sampled_from([math.nan, 100.0])), max_size=2),
)
def test_any_size_layout_and_failure(kernel, batch, n, layout, spoilt):
    n = n if n <= kernel.largest_n else n % kernel.largest_n + 1
    batch += FLOAT32.lanes(kernel.device.target) * (n % 3 > 0)  # on a CPU, mostly past a full vector
    a, place = spd(batch, n), kernel.device.torch_device
    expected = [0] * batch
    for matrix, share, value in spoilt:
        row = int(share * n)
        a[matrix % batch, row, row // 2] = value if row else -value
        expected[matrix % batch] = min(expected[matrix % batch] or n, row + 1)
    views = {
        "rows": lambda: torch.empty(batch, n, n, device=place),
        "columns": lambda: torch.empty(batch, n, n, device=place).mT,
        "offset": lambda: torch.empty(batch * n * n + 1, device=place)[1:].view(batch, n, n),
        "padded": lambda: torch.empty(batch, n + 1, n + 4, device=place)[:, :n, :n],
        "spread": lambda: torch.empty(n, n, batch, 2, device=place)[..., 0].permute(2, 0, 1),
    }
    low, info = factor(kernel, views[layout]().copy_(lower_only(a)))
    assert info.tolist() == expected
    torch.testing.assert_close(low[info == 0], torch.linalg.cholesky(a[info == 0]), atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    ("variant", "device"),
    [
        (PACKED, "cpu"),
        (INTERLEAVED, "cpu"),
        (WARP, "emulator"),
        *(pytest.param(variant, "emulator", marks=pytest.mark.full) for variant in (blocked(), DATAFLOW)),
        *(pytest.param(variant, "cuda", marks=ON_GPU) for variant in ON_ANY_GPU),
    ],
    ids=str,
)
@pytest.mark.builds
def test_more_matrices_than_a_grids_y_axis_holds(variant, device):
    kernel = load_variant(variant, device=device)
    roots = torch.arange(1.0, 66_001).reshape(-1, 1, 1)
    low, info = factor(kernel, roots**2)
    torch.testing.assert_close(low, roots)
    assert not info.any()


@pytest.mark.parametrize(
    ("variant", "text"),
    [
        (PACKED, "1x400"),
        (PACKED, "3x389"),
        (PACKED, "7x60"),
        (packed(sharing="blocks"), "4x200"),
        (INTERLEAVED, "99x40"),
    ],
    ids=str,
)
def test_the_thread_count_changes_no_bit(variant, text):
    kernel, (batch, n) = load_variant(variant, device="cpu"), shape(text).sizes
    a, results = spd(batch, n), []
    for threads in (1, 2, 3):
        torch.set_num_threads(threads)
        results.append(run_guarded(kernel, (a,))[0])
    torch.testing.assert_close(results[0], torch.linalg.cholesky(a))
    assert all(torch.equal(results[0], other) for other in results)


@given(batch=st.integers(1, 40), n=st.integers(1, 70) | st.sampled_from([128, 255, 256]), threads=st.integers(1, 3))
def test_a_matrix_has_the_same_bits_alone_as_in_a_full_vector(batch, n, threads):
    torch.set_num_threads(threads)
    kernel, a = load_variant(INTERLEAVED, device="cpu"), spd(batch, n)
    a[1::3, n // 2, n // 2] = -1
    low, info = run_guarded(kernel, (a,))
    full, full_info = (output[:batch] for output in kernel(a[torch.arange(48) % batch]))
    assert info.tolist() == full_info.tolist() == [n // 2 + 1 if each % 3 == 1 else 0 for each in range(batch)]
    assert torch.equal(low[info == 0], full[info == 0])
    assert torch.equal(kernel(a[0])[0], full[0])


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("interleaved.hpp", "failed_ != 0 || value > 0", "failed_ != 0 || !(value <= 0)"),
        ("lone.hpp", "!(pivot > 0)", "pivot <= 0"),
    ],
    ids=["full vector", "left over"],
)
@pytest.mark.parametrize("text", ["1x20", "32x20"])
def test_the_gate_finds_a_fault_in_either_way_through_interleaved_at_any_batch(file, old, new, text):
    binary = build(edited(recipe_for(INTERLEAVED, Device().target), file, old, new))
    finding = Evaluator(Experiment(CHOLESKY, shape(text), "strict"), Device()).gate(binary)
    assert finding.message == "on a NaN in the last row, info is 0, and the first pivot that fails is 20"


@pytest.mark.parametrize(
    ("target", "lanes", "register"), [("avx512", 16, "zmm"), ("avx2", 8, "ymm"), ("sse2", 4, "xmm")]
)
@pytest.mark.parametrize("family", [packed, interleaved])
def test_each_instruction_set_compiles_and_passes_where_this_cpu_has_it(family, target, lanes, register, tmp_path):
    if Device().target.name == "neon":
        pytest.skip("needs a compiler for x86")
    (tmp_path / "binary").write_bytes(binary := binary_of(family(lanes), target))
    code = run(["objdump", "-d", tmp_path / "binary"]).stdout
    assert re.search(rf"(fmadd\d+|mul)ps .*%{register}", code)
    assert family is packed or re.search(rf"sqrtps .*%{register}", code)
    assert {"avx2": "%zmm", "sse2": "%ymm"}.get(target, "none wider") not in code
    if Device().target.runs(target):
        assert Evaluator(Experiment(CHOLESKY, shape("19x131"), "strict"), Device()).gate(binary).ok


def test_scratch_memory_is_not_faulted_in_again(monkeypatch):
    """The copy takes 35 MB, which glibc would map afresh for each call."""
    kernel, a = load_variant(PACKED, device="cpu"), torch.eye(4200)
    ready = CHOLESKY.signature.outputs(a)
    outputs = [torch.empty_strided(size, stride, dtype=dtype).zero_() for size, stride, dtype in ready]
    monkeypatch.setattr(
        kernel.device, "allocator", lambda allocate: lambda size, stride, dtype: outputs[dtype == torch.int32]
    )
    call = kernel.plan(a)
    call(a)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    call(a)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 12
    assert torch.equal(outputs[0], a)


@pytest.mark.parametrize("device", ["emulator", pytest.param("cuda", marks=ON_GPU)])
@pytest.mark.parametrize("tile", [32, 128])
def test_plain_tf32_is_relaxed_and_not_strict(device, tile):
    opened = open_device(device)
    binary = unchecked_binary(blocked(tile, split_tf32=0), opened.target)
    finding = Evaluator(Experiment(CHOLESKY, shape("1x200"), "strict"), opened).gate(binary)
    assert finding.outcome == "wrong"
    assert finding.error > 5
    assert Evaluator(Experiment(CHOLESKY, shape("1x200"), "relaxed"), opened).gate(binary).ok


@pytest.mark.parametrize(
    "variant",
    [
        hybrid(),
        *(
            pytest.param(variant, marks=pytest.mark.full)
            for variant in (
                *(DATAFLOW, MERGED, FUSED, PERSISTENT, blocked(128, 8, 4), tiled("dataflow", 128, engine="fma")),
                *(tiled("dataflow", 128, engine="wgmma_f16", merged=1), hybrid(width=512, merged=1)),
            )
        ),
    ],
    ids=str,
)
@pytest.mark.builds(recipes=lambda variant: [unchecked(recipe_for(variant, Emulator().target))])
def test_where_the_error_is_probed_and_sums_are_cut(variant):
    text = "1x650" if variant == hybrid() else "1x1100"
    binary = unchecked_binary(variant, Emulator().target)
    assert Evaluator(Experiment(CHOLESKY, shape(text), "strict"), Emulator()).gate(binary).ok


@pytest.mark.parametrize("variant", [DATAFLOW, MERGED, tiled("dataflow", 128, engine="wgmma_f16", merged=1)], ids=str)
@pytest.mark.full
def test_a_sum_that_is_cut_gives_the_same_bits_on_any_schedule(variant):
    recipe = edited(recipe_for(variant, Emulator().target), "left_looking.cuh", "kLongestSum = 16", "kLongestSum = 3")
    kernel, a = Kernel(CHOLESKY, build(recipe), Emulator()), spd(750)
    first, *others = (kernel(a)[0] for _ in range(3))
    torch.testing.assert_close(first, torch.linalg.cholesky(a))
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("scale", [2.0**-130, 2.0**125])
def test_the_ends_of_the_range_of_floats(kernel, scale):
    a = spd(min(70, kernel.largest_n))
    low, info = factor(kernel, a * scale)
    assert info == 0
    torch.testing.assert_close(low / math.sqrt(scale), torch.linalg.cholesky(a), atol=1e-4, rtol=0)


def test_tiny_huge_and_infinite_rows_side_by_side(kernel):
    """Scaling rows and columns by powers of two scales the factor's rows, whichever rows share a square."""
    n = min(140, kernel.largest_n)
    a, scales = spd(2, n), 2.0 ** torch.tensor([-60, 0, 55, -26, -24])[torch.randint(5, (2, n, 1))]
    a[1, n - 9, n - 9] = math.inf
    expected = torch.linalg.cholesky(a.double().nan_to_num(posinf=1e60)).float()
    expected[1, n - 9, n - 9] = math.inf
    low, info = factor(kernel, a * scales * scales.mT)
    assert info.tolist() == [0, 0]
    torch.testing.assert_close(low / scales, expected, atol=1e-4, rtol=0)


@pytest.mark.full
@pytest.mark.builds
@pytest.mark.parametrize(
    ("variant", "device"),
    [(PACKED, "cpu"), (INTERLEAVED, "cpu"), *((each, "emulator") for each in ON_THE_EMULATOR[1:])],
    ids=str,
)
def test_offsets_past_32_bits(variant, device):
    """The two matrices lie 2³² elements apart. Only their own pages are ever touched."""
    a = torch.empty(2**32 + 70 * 70).as_strided((2, 70, 70), (2**32, 70, 1)).copy_(spd(2, 70))
    low, _ = load_variant(variant, device=device)(a)
    torch.testing.assert_close(low, torch.linalg.cholesky(a))


TILES = [
    each
    for each in CHOLESKY.legal(shape("1x1"), Device().target)
    if each.params.get("prefetch") or [*map(each.params.get, ("block", "depth", "sharing"))] == [48, 64, "blocks"]
]
SOME_TILES = covering_sample(TILES, 5, seed=0)


def assert_right_at_every_size(kernel, most, batch=()):
    """A row serves sizes that it was not checked at, so no remainder of n may be special."""
    largest = spd(*batch, most)
    expected = torch.linalg.cholesky(largest)
    for n in range(1, most + 1):
        low, info = run_guarded(kernel, (largest[..., :n, :n].contiguous(),))
        assert (n, bool(info.any()), bool((low - expected[..., :n, :n]).abs().max() < 2e-5)) == (n, False, True)


@pytest.mark.parametrize(
    "variant", [each if each in SOME_TILES else pytest.param(each, marks=pytest.mark.full) for each in TILES], ids=str
)
@pytest.mark.builds(device="cpu")
def test_every_register_tile_at_every_edge(variant):
    most, batch = (200, ()) if variant.family == "packed" else (70, (21,))
    assert_right_at_every_size(load_variant(variant, device="cpu"), most, batch)


@pytest.mark.full
@pytest.mark.parametrize(
    "variant",
    [
        *(*ON_THE_EMULATOR, tiled("persistent", 128, engine="wgmma"), tiled("fused", 128, engine="tcgen05")),
        *(RESIDENT_ON_TENSOR_CORES, tiled("dataflow", 128, engine="tcgen05", merged=1), hybrid(width=128, merged=1)),
    ],
    ids=str,
)
@pytest.mark.builds(device="emulator")
def test_every_cuda_family_at_every_edge(variant):
    most = {"warp": 64, "resident": 256}.get(variant.family) or 2 * max(variant.params["tile"], 64) + 70
    assert_right_at_every_size(load_variant(variant, device="emulator"), most)
