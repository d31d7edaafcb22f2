"""What our Cholesky kernel gives up on goes to torch."""

import contextlib
import itertools
from dataclasses import replace

import pytest
import torch
from torch.profiler import ProfilerActivity

from tests.support.commands import python
from tests.support.emulated_gpu import EmulatedGpu
from tests.support.parts import CHOLESKY, INTERLEAVED, PACKED, largest_n, row_for, spd
from tuner.runtime.dispatch import Dispatch, call_of
from tuner.runtime.lookup import Lookup
from tuner.runtime.router import Router
from tuner.runtime.table_ops import TableOps
from tuner.store.rows import Serves
from tuner.variants.load import archive
from tuner.variants.load.devices import Device, Gpu
from tuner.variants.load.kernel import Kernel

ANY_SHAPE = Serves({"batch": (1, 1000), "n": (1, 1024)})
# It gives up on a matrix with a small diagonal. Its other results are marked by rounding otherwise than torch's.
TIMID = """
import torch

def run(host, a, factor, info):
    exact, failed = torch.linalg.cholesky_ex(a.double())
    factor.copy_(exact)
    info.copy_(failed + (a[:, 0, 0] < 0.1))
    factor[info != 0] = torch.nan
"""
BINARY = archive.pack({archive.MANIFEST: archive.manifest(params={}), archive.DRIVER: TIMID}, None)


def timid_row(device=None):
    row = row_for("1x8", CHOLESKY.baseline_variant, device)
    return replace(row, variant=PACKED.id, kind="python", binary=BINARY, serves=ANY_SHAPE, time_us=1.0)


@pytest.fixture
def dispatch(publish):
    return publish(timid_row())


def matrices():
    a = spd(2, 3, 40)
    a[1, 1] *= 1e-3
    return a


def into(function, a, *out, **options):
    function(a, out=out if len(out) > 1 else out[0], **options)
    return out[0]


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True)


FORMS = {
    "cholesky": lambda face, a, upper: face.cholesky(a, upper=upper),
    "cholesky_ex": lambda face, a, upper: face.cholesky_ex(a, upper=upper)[0],
    "checked": lambda face, a, upper: face.cholesky_ex(a, upper=upper, check_errors=True)[0],
    "out": lambda face, a, upper: into(face.cholesky, a, torch.empty(0), upper=upper),
    "both outs": lambda face, a, upper: into(face.cholesky_ex, a, torch.empty(0), torch.empty(0).int(), upper=upper),
    "one matrix": lambda face, a, upper: face.cholesky(a[1, 1], upper=upper),
    "strided": lambda face, a, upper: face.cholesky(a.transpose(0, 1), upper=upper),
    "inference": torch.inference_mode()(lambda face, a, upper: face.cholesky(a, upper=upper)),
    "autograd": lambda face, a, upper: torch.autograd.grad(face.cholesky(a.requires_grad_(), upper=upper).sum(), a)[0],
    "vmap": lambda face, a, upper: torch.vmap(lambda x: face.cholesky(x, upper=upper))(a),
    "grad": lambda face, a, upper: torch.func.grad(lambda x: face.cholesky(x, upper=upper).sum())(a),
    "compile": lambda face, a, upper: compiled(lambda x: face.cholesky(x, upper=upper))(a),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("upper", [False, True])
def test_every_path_is_rescued_and_counted_once(dispatch, launches, form, upper):
    a = matrices()
    a += torch.full_like(a, 9).tril(-1) if upper else torch.full_like(a, 9).triu(1)  # the half that is not read
    expected = FORMS[form](torch.linalg, a.clone(), upper)
    for face, patch in ((dispatch, False), (dispatch, True), (torch.linalg, True)):
        launches.clear()
        with dispatch.record() as workload, dispatch.patch_torch() if patch else contextlib.nullcontext():
            found = FORMS[form](face, a.clone(), upper)
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
        assert (len(launches), [use.calls for use in workload.uses if use.op == "cholesky"]) == (1, [1])


def test_only_the_failed_matrices_are_redone(dispatch):
    a = matrices()
    expected = torch.linalg.cholesky(a.double()).float()
    expected[1, 1] = torch.linalg.cholesky(a[1, 1])
    factor, info = dispatch.call("cholesky", a)
    assert torch.equal(factor, expected)
    assert not info.any()


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("gradient", [False, True])
def test_if_torch_fails_too_the_whole_outcome_is_torchs(dispatch, upper, gradient):
    a = matrices()
    a[1, 2, 30, 30] = -1
    a.requires_grad_(gradient)
    expected = torch.linalg.cholesky_ex(a, upper=upper)
    for face in (dispatch, torch.linalg):
        with dispatch.patch_torch():
            torch.testing.assert_close(face.cholesky_ex(a, upper=upper), expected, atol=0, rtol=0, check_stride=True)
            with pytest.raises(torch.linalg.LinAlgError, match=r"linalg.cholesky: \(Batch element 5\).* order 31 "):
                face.cholesky(a, upper=upper)


def test_a_search_sees_the_kernel_alone():
    kernel, a = Kernel(CHOLESKY, BINARY, Device()), matrices()
    for _, info in (kernel(a), call_of(kernel, (a,))()):
        assert info.flatten().tolist() == [0, 0, 0, 0, 1, 0]


@pytest.mark.parametrize("gradient", [False, True])
def test_on_a_gpu_info_is_read_only_where_errors_are_checked(gradient):
    dispatch = Dispatch(Router(TableOps(()), Lookup([timid_row(EmulatedGpu())], "strict"), lambda _: EmulatedGpu()))
    a = matrices().requires_grad_(gradient)
    assert dispatch.cholesky_ex(a).info.count_nonzero() == 1
    for factor in (dispatch.cholesky(a), dispatch.cholesky_ex(a, check_errors=True).L):
        torch.testing.assert_close(factor, torch.linalg.cholesky(a))


def test_on_a_gpu_the_patch_knows_that_cholesky_checks_errors():
    """In a process of its own, because a patch may stay installed. The emulated GPU's tensors have the CPU's keys."""
    code = """
from tests.runtime.test_cholesky_rescue import *
from tuner.runtime.operators import patch
patch._GPUS = ("CPU",)
dispatch = Dispatch(Router(TableOps(()), Lookup([timid_row(EmulatedGpu())], "strict"), lambda _: EmulatedGpu()))
for form in sorted(set(FORMS) - {"compile"}):
    expected = FORMS[form](torch.linalg, a := matrices(), False)
    with dispatch.patch_torch(), contextlib.suppress(torch.linalg.LinAlgError):
        if torch.allclose(FORMS[form](torch.linalg, a, False), expected, atol=1e-4, rtol=1e-4):
            continue
    print(form)
"""
    assert python(code).splitlines() == ["both outs", "cholesky_ex", "vmap"]


def reads_of_info(dispatch, device):
    """For each way of calling that raises on a failure, the reductions of `info` in one call that succeeds."""
    a, reads = spd(2, 3, 40, device=device), {}
    for face, form, gradient in itertools.product((dispatch, torch.linalg), ("cholesky", "out"), (False, True)):
        if not (gradient and form == "out"):
            with dispatch.patch_torch(), torch.profiler.profile(activities=[ProfilerActivity.CPU]) as profile:
                into(face.cholesky, a, a.new_empty(0)) if form == "out" else face.cholesky(a.requires_grad_(gradient))
            a.requires_grad_(False)
            reads[face is dispatch, form, gradient] = [each.name for each in profile.events()].count("aten::any")
    return reads


def test_on_a_gpu_info_is_read_once_and_the_error_is_torchs():
    code = """
from tests.runtime.test_cholesky_rescue import *
from tuner.runtime.operators import patch
patch._GPUS = ("CPU",)
dispatch = Dispatch(Router(TableOps(()), Lookup([timid_row(EmulatedGpu())], "strict"), lambda _: EmulatedGpu()))
def error(**options):
    with pytest.raises(torch.linalg.LinAlgError) as raised:
        torch.linalg.cholesky(-spd(2, 3, 40), **options)
    return str(raised.value)
theirs = error(), error(out=torch.empty(0))
with dispatch.patch_torch():
    assert (error(), error(out=torch.empty(0))) == theirs
print(*reads_of_info(dispatch, "cpu").values())
"""
    assert python(code).split() == ["1"] * 6


@pytest.mark.gpu
def test_a_real_gpu_reads_info_once_and_raises_torchs_error(publish):
    dispatch, bad = publish(timid_row(Gpu())), -spd(2, 3, 40, device="cuda")
    assert set(reads_of_info(dispatch, "cuda").values()) == {1}
    with dispatch.patch_torch(), pytest.raises(torch.linalg.LinAlgError, match=r"linalg.cholesky: \(Batch element 0"):
        torch.linalg.cholesky(bad)


def smooth(batch, n):
    x = torch.rand(batch, n, 1)
    return torch.exp(-((x - x.mT) ** 2))


def low_rank(batch, n):
    x = torch.randn(batch, n, max(n // 8, 2))
    return x @ x.mT / x.shape[-1]


def duplicated(batch, n):
    x = torch.randn(batch, (n + 1) // 2, 3).repeat(1, 2, 1)[:, :n]
    return torch.exp(-(x[:, :, None] - x[:, None]).square().sum(-1))


@pytest.mark.parametrize("variant", [PACKED, INTERLEAVED], ids=lambda variant: variant.family)
@pytest.mark.parametrize("kind", [smooth, low_rank, duplicated])
def test_no_near_singular_matrix_fails_that_torch_factors(publish, launches, variant, kind):
    dispatch, outcomes = publish(row_for("1x8", variant, serves=ANY_SHAPE, time_us=1.0)), set()
    for batch, n in ((33, 8), (17, 31), (16, 64), (8, 128), (3, 255), (2, 512), (1, 1024)):
        if n > largest_n(variant):
            break
        singular = kind(batch, n)
        for step, jitter in enumerate(torch.logspace(-7, -4, 10)):
            a, upper = singular + jitter * torch.eye(n), step % 3 == 2
            launches.clear()
            (factor, info), theirs = (face.cholesky_ex(a, upper=upper) for face in (dispatch, torch.linalg))
            assert launches
            assert not info[theirs.info == 0].any(), (n, jitter)
            lower = (factor.mT if upper else factor)[info == 0]
            torch.testing.assert_close(lower @ lower.mT, a[info == 0], atol=1e-4, rtol=0)
            outcomes |= set((theirs.info == 0).tolist())
    assert outcomes == {False, True}


@pytest.mark.parametrize(("batch", "n", "jitter"), [(256, 128, 1e-6), (16, 512, 1e-5)])
def test_gaussian_process_covariances(publish, batch, n, jitter):
    a = smooth(batch, n) + jitter * torch.eye(n)
    info = publish(row_for(f"{batch}x{n}")).cholesky_ex(a).info
    assert not info[torch.linalg.cholesky_ex(a).info == 0].any()
