"""The families that are Python over torch calls: `hybrid`, and `library` on streams and in blocks."""

import contextlib
import io
import weakref
import zipfile

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support.commands import python
from tests.support.emulated_gpu import STREAM, EmulatedGpu
from tests.support.matmul_flags import MATMUL_FLAGS, matmul_flags
from tests.support.parts import CHOLESKY, binary_of, hybrid, row_for, shape, spd, variant_of
from tuner.runtime.dispatch import Dispatch
from tuner.runtime.lookup import Lookup
from tuner.runtime.router import Router
from tuner.runtime.table_ops import TableOps
from tuner.store.releases import Releases
from tuner.variants import load_variant
from tuner.variants.errors import KernelError
from tuner.variants.load import archive, cuda_graphs, devices
from tuner.variants.load.kernel import Kernel
from tuner.variants.ops.cholesky import gate
from tuner.variants.ops.cholesky.cuda import hybrid_driver
from tuner.variants.ops.dense import matrices
from tuner.variants.ops.dense.derivatives import product
from tuner.variants.ops.registry import get_op

ON_STREAMS = variant_of("library", method="streams", streams=2)
IN_BLOCKS = variant_of("library", method="blocked", width=64)
DRIVEN = [hybrid(), hybrid("fma"), ON_STREAMS, IN_BLOCKS]


def on_gpu(variant):
    gpu = EmulatedGpu()
    gpu.cuda.calls.clear()
    return Kernel(CHOLESKY, binary_of(variant, "emulator"), gpu), gpu.cuda.calls


class ProductsAsOnAGpu(TorchDispatchMode):
    """Refuses a product of halves wherever torch's CUDA build does, and any operator that runs under changed flags."""

    def __init__(self, halved):
        super().__init__()
        self.halved, self.flags = halved, matmul_flags()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        matmul = torch.backends.cuda.matmul
        assert matmul_flags() == self.flags
        if self.halved and "baddbmm" in function.name():
            assert not matmul.allow_fp16_accumulation
            assert matmul.allow_fp16_reduced_precision_reduction_split_k
        return function(*arguments, **options or {})


def dispatch_of(*rows):
    return Dispatch(Router(TableOps(()), Lookup(rows, "strict"), lambda _: EmulatedGpu()))


def test_a_hybrid_row_loads_in_a_fresh_process_with_no_compiler(store, tmp_path):
    Releases(store).publish([row_for("2x200", hybrid(), EmulatedGpu())])
    code = """
import torch, tuner
from tests.support.emulated_gpu import EmulatedGpu
from tests.support.parts import shape, spd
dispatch, a = tuner.load_dispatch(), spd(2, 200)
dispatch._router._open = lambda _: EmulatedGpu()
print(dispatch.select("cholesky", batch=2, n=200).variant)
ours, theirs = dispatch.cholesky(a), torch.linalg.cholesky(a)
print(torch.allclose(ours, theirs, atol=1e-5), torch.equal(ours, theirs))
"""
    assert python(code, PATH="", TUNER_CACHE=tmp_path / "empty").split() == [hybrid().id, "True", "False"]
    assert Releases(store).current().rows[0].kind == "python"


@pytest.mark.parametrize(("variant", "forks", "sides"), [(hybrid(), 2, 1), (ON_STREAMS, 2, 2)], ids=str)
def test_side_streams_start_after_the_callers_and_end_before_it(variant, forks, sides):
    (kernel, calls), a = on_gpu(variant), spd(3, 200)
    torch.testing.assert_close(kernel(a)[0], torch.linalg.cholesky(a))
    forked, used, waits = set(), set(), 0
    for call in (call for call in calls if isinstance(call, tuple)):
        if call[0] == "on":
            assert call[1] in forked
            used.add(call[1])
        elif call[0] == STREAM:
            forked.remove(call[2])
        else:
            assert call[2] == STREAM
            forked.add(call[0])
            waits += 1
    assert (forked, waits, len(used), "synchronize" in calls) == (set(), forks, sides, False)


def test_replay_captures_once_for_each_stream_and_keeps_few_graphs(monkeypatch):
    cuda_graphs._graph_for.cache_clear()
    kernel, calls = on_gpu(hybrid(replay=1))
    inputs = [spd(2, 70) for _ in range(5)]
    with torch.inference_mode():
        results = [kernel(a)[0] for a in inputs[:3]]
    results += [kernel(a.requires_grad_())[0] for a in inputs[3:]]
    torch.testing.assert_close(results, [torch.linalg.cholesky(a) for a in inputs])
    assert calls.count("capture") == 1
    with kernel.device.on_side_stream(0):
        for a in inputs:
            kernel(a)
    assert calls.count("capture") == 2
    for n in range(1, 9):
        kernel(spd(n))
    assert cuda_graphs._graph_for.cache_info().currsize == cuda_graphs.MOST_GRAPHS
    monkeypatch.setattr(kernel.device.cuda, "capturing", True)  # the caller's own graph takes the launches
    for a in inputs:
        kernel(a)
    assert calls.count("capture") == 2


@pytest.mark.parametrize("variant", DRIVEN, ids=str)
def test_a_programs_own_settings_do_not_round_the_products(variant):
    kernel, a = load_variant(variant, device="emulator"), spd(2, 150)
    plain = kernel(a)[0]
    with torch.autocast("cpu"):
        assert torch.equal(kernel(a.clone().requires_grad_())[0], plain)
    if variant != hybrid():  # whose products are of halves on a GPU, which the setting does not touch
        torch.set_float32_matmul_precision("medium")
        try:
            assert torch.equal(kernel(a)[0], torch.linalg.cholesky(a))
        finally:
            torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("flags", MATMUL_FLAGS)
@pytest.mark.parametrize("variant", [hybrid(), hybrid(replay=1), hybrid("fma", replay=1), IN_BLOCKS], ids=str)
def test_a_driver_survives_each_matmul_flag_and_changes_none(variant, flags):
    (kernel, _), a = on_gpu(variant), spd(1, 150)
    expected = torch.linalg.cholesky_ex(a)
    for _ in range(cuda_graphs.EAGER_CALLS + 1):  # a graph from before the flag was set
        kernel(a)
    with MATMUL_FLAGS[flags](), ProductsAsOnAGpu(halved=variant.params.get("engine") == "mma_f16"):
        results = [kernel(a) for _ in range(cuda_graphs.EAGER_CALLS + 1)]
    for result in results:
        torch.testing.assert_close(tuple(result), tuple(expected))


def test_a_published_hybrid_row_goes_to_torch_only_while_halves_cannot_be_multiplied():
    dispatch, a = dispatch_of(row_for("2x200", hybrid(), EmulatedGpu())), spd(2, 200)
    theirs = torch.linalg.cholesky(a)
    with dispatch.patch_torch():
        ours = torch.linalg.cholesky(a)
        with MATMUL_FLAGS["fp16 accumulation"]():
            assert torch.equal(torch.linalg.cholesky(a), theirs)
        assert torch.equal(torch.linalg.cholesky(a), ours)
    assert not torch.equal(ours, theirs)


@pytest.mark.parametrize(
    ("engine", "flags", "captures"),
    [("mma_f16", "no reduced reductions", 1), ("mma_f16", "deterministic", 1), ("fma", "medium precision", 0)],
)
def test_a_graph_is_not_replayed_under_other_flags(engine, flags, captures):
    (kernel, calls), a = on_gpu(hybrid(engine, replay=1)), spd(2, 70)
    for _ in range(cuda_graphs.EAGER_CALLS + 1):
        kernel(a)
    calls.clear()
    with MATMUL_FLAGS[flags]():
        results = [kernel(a)[0] for _ in range(cuda_graphs.EAGER_CALLS + 1)]
    assert calls.count("capture") == captures
    assert all(torch.equal(each, results[0]) for each in results)


def test_products_in_derivatives_ignore_autocast():
    x = torch.randn(3, 8, 8)
    with torch.autocast("cpu"):
        found = product(x, x)
    assert torch.equal(found, x @ x)


@pytest.mark.parametrize("variant", [hybrid("fma"), IN_BLOCKS], ids=str)
def test_float64_input_is_factored_in_float64_and_left_unchanged(variant):
    a = spd(2, 150, dtype=torch.float64)
    before = a.clone()
    factor, _ = load_variant(variant, device="emulator", dtype=torch.float64)(a)
    assert torch.equal(a, before)
    torch.testing.assert_close(factor, torch.linalg.cholesky(a), atol=1e-14, rtol=0)


@pytest.mark.parametrize("n", [45, 64, 96, 128])
@pytest.mark.parametrize("width", [64, 4096])
def test_blocks_of_torch_calls_factor_nearly_singular_float64_input(width, n):
    variant = variant_of("library", method="blocked", width=width)
    case = gate.nearly_singular(3, n, torch.device("cpu"), get_op("cholesky", "float64").gate.precision)
    assert case.judge(load_variant(variant, device="emulator", dtype=torch.float64)(*case.inputs)).fault is None


@pytest.fixture
def as_cusolver(monkeypatch):
    """A pivot that is NaN is no failure, and spoils the rest of its matrix."""
    lapack = torch.linalg.cholesky_ex

    def cholesky_ex(a, out=None):
        factor, info = lapack(a.nan_to_num())
        spoilt = a.tril().isnan().any(-1).cumsum(-1) > 0
        results = factor.masked_fill(torch.diag_embed(spoilt), torch.nan), info.masked_fill(spoilt.any(-1), 0)
        return results if out is None else [to.copy_(x) for to, x in zip(out, results, strict=True)]

    monkeypatch.setattr(torch.linalg, "cholesky_ex", cholesky_ex)


@pytest.mark.parametrize("variant", [ON_STREAMS, IN_BLOCKS], ids=str)
def test_nan_is_a_failure_although_cusolver_reports_none(as_cusolver, variant):
    kernel = load_variant(variant, device="emulator")
    for case in list(get_op("cholesky").gate.hard_cases(shape("1x150"), "relaxed", torch.device("cpu")))[-2:]:
        assert case.judge(kernel(*case.inputs)).fault is None, case.name
    assert not matrices.torch_factors(case.inputs[0])


def test_a_streams_graphs_share_a_pool_that_outlives_them_all(monkeypatch):
    """torch frees cuBLAS's workspace when a graph goes, so its memory must stay in a pool that only our graphs use."""
    pools, alive = [], weakref.WeakSet()

    class Graph:
        def capture_begin(self, pool, capture_error_mode):
            self.own_pool = pool or object()
            pools.append(self.own_pool)
            alive.add(self)

        def pool(self):
            return self.own_pool

        def replay(self):
            pass

        capture_end = replay

    monkeypatch.setattr(devices, "_first_graphs", {})
    monkeypatch.setattr(EmulatedGpu.cuda, "CUDAGraph", Graph, raising=False)
    gpu = EmulatedGpu()
    for stream in (contextlib.nullcontext(), gpu.on_side_stream(0)):
        with stream:
            for _ in range(3):
                devices.Gpu.capture(gpu, lambda: None)
    assert [pools.index(each) for each in pools] == [0, 0, 0, 3, 3, 3]
    assert {graph.pool() for graph in alive} == set(pools)
    assert len(alive) == 2


def test_a_drivers_torch_calls_reach_torch_under_the_patch(launches):
    dispatch, a = dispatch_of(row_for("1x40", ON_STREAMS, EmulatedGpu())), spd(3, 40)
    expected = torch.linalg.cholesky(a)
    with dispatch.patch_torch():
        assert torch.equal(torch.linalg.cholesky(a), expected)
    assert launches == [(3, 40, 40)]


def test_torch_knows_the_product_of_halves_that_a_gpu_is_asked_for():
    class Witness(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments, options):
            asked.append(function.name())
            return options["out"]

    asked, out, half = [], torch.empty(2, 8, 8, device="meta"), torch.empty(2, 8, 8, dtype=torch.half, device="meta")
    with Witness():
        hybrid_driver._multiply(None, out, half, half, add=True)
    assert asked == ["aten::baddbmm.dtype_out"]


def test_an_archive_is_reproducible_and_a_bad_one_says_why():
    binary = binary_of(hybrid(), "emulator")
    assert binary == binary_of(hybrid(), "emulator")
    assert zipfile.ZipFile(io.BytesIO(binary)).namelist() == ["driver.py", "kernel.so", "manifest.json"]
    manifest = archive.manifest(params={})
    for bad, cause in (
        (binary[:-30], "does not open"),
        (archive.pack({archive.MANIFEST: '{"version": 2}'}, None), "has version 2"),
        (archive.pack({archive.MANIFEST: manifest, archive.DRIVER: "import gone"}, None), "No module named 'gone'"),
    ):
        with pytest.raises(KernelError, match=cause):
            Kernel(CHOLESKY, bad, EmulatedGpu())
