import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from tests.support.dense import serving_row
from tests.support.parts import blocked, row_for, spd
from tuner.runtime.graphs import schema
from tuner.variants.load.devices import Gpu


def symmetric(a):
    return (a + a.mT) / 2


@pytest.mark.parametrize("size", [(5,), (2, 3, 9), (0, 4)])
@pytest.mark.parametrize("gradient", [False, True])
def test_opcheck(dispatch, size, gradient):
    report = torch.library.opcheck(
        schema.call, ("cholesky", 2 * dispatch._router.number, [spd(*size).requires_grad_(gradient)])
    )
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize("upper", [False, True])
def test_gradcheck_to_second_order_in_both_modes(publish, upper):
    dispatch = publish(serving_row("cholesky", torch.float64))
    a = spd(2, 4, dtype=torch.float64).requires_grad_()

    def factor(x):
        return dispatch.cholesky(symmetric(x), upper=upper)

    assert "ReverseMode" in dispatch.cholesky(a).grad_fn.name()
    assert torch.autograd.gradcheck(
        factor, a, check_forward_ad=True, check_batched_grad=True, check_batched_forward_grad=True
    )
    assert torch.autograd.gradgradcheck(factor, a, check_fwd_over_rev=True)


def dual(function):
    def derivative(a):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(a, a.cos()))).tangent

    return derivative


TRANSFORMS = {
    "backward": lambda f: lambda a: torch.autograd.grad(f(a.requires_grad_()), a)[0],
    "dual": dual,
    "grad": func.grad,
    "vmap": func.vmap,
    "vmap of a later axis": lambda f: lambda a: func.vmap(f, in_dims=2)(a.permute(1, 2, 0)),
    "vmap of grad": lambda f: func.vmap(func.grad(f)),
    "grad of vmap": lambda f: func.grad(lambda a: func.vmap(f)(a).sum()),
    "forward over reverse": func.hessian,
    "forward over forward": lambda f: func.jacfwd(func.jacfwd(f)),
    "reverse over forward": lambda f: func.jacrev(func.jacfwd(f)),
    "reverse over reverse": lambda f: func.jacrev(func.jacrev(f)),
    "functionalize": func.functionalize,
    "make_fx": lambda f: lambda a: make_fx(lambda x: f(x))(2 * a)(a),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("upper", [False, True])
def test_transforms_agree_with_torch_and_use_our_kernel(dispatch, launches, transform, upper):
    a = spd(2, 3)
    ours, theirs = (
        TRANSFORMS[transform](lambda x, face=face: face.cholesky(x, upper=upper).sin().sum())(a.clone())
        for face in (dispatch, torch.linalg)
    )
    assert theirs.abs().max() > 0.01
    torch.testing.assert_close(ours, theirs)
    assert bool(launches) != (upper and ("forward" in transform or transform == "dual"))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compile_with_no_graph_break(dispatch, launches, backend):
    def loss(face, a):
        low, info = face.cholesky_ex(a)
        return face.cholesky(2 * a, upper=True).sin().sum() + face.cholesky_ex(a + 1).L.sum() + low.sum() + info.sum()

    compiled = torch.compile(lambda a: loss(dispatch, a), fullgraph=True, backend=backend)
    for size in [(3, 20), (4, 9)] if backend == "aot_eager" else [(3, 20)]:
        a = spd(*size).requires_grad_()
        launches.clear()
        ours, theirs = compiled(a), loss(torch.linalg, a)
        assert launches
        torch.testing.assert_close(
            (ours, *torch.autograd.grad(ours, a)), (theirs, *torch.autograd.grad(theirs, a)), atol=1e-3, rtol=1e-4
        )
    if torch.__version__ >= "2.13":  # the compiler of torch 2.11 drops the check from torch's own Cholesky too
        with pytest.raises(torch.linalg.LinAlgError, match="leading minor of order 1"):
            compiled(-a)


def test_forward_mode_under_compile_is_not_zero(dispatch):
    a = spd(4)
    ours = torch.compile(lambda x: func.jvp(lambda y: dispatch.cholesky_ex(y)[0], (x,), (x,))[1], backend="aot_eager")(
        a
    )
    torch.testing.assert_close(ours, torch.linalg.cholesky(a) / 2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no torch.jit.trace")
def test_a_trace_stays_right(dispatch):
    a = spd(4)
    torch.testing.assert_close(
        torch.jit.trace(lambda x: dispatch.cholesky_ex(x)[0], 2 * a)(a), torch.linalg.cholesky(a)
    )


def test_a_graph_with_no_table_stays_right(dispatch):
    a = spd(4)
    assert torch.equal(schema.call("cholesky", -1, [a])[0], torch.linalg.cholesky(a))


def test_threads(dispatch):
    inputs = [spd(1 + index % 7, 1 + index % 60) for index in range(300)]
    with ThreadPoolExecutor(6) as threads:
        torch.testing.assert_close(
            list(threads.map(dispatch.cholesky, inputs)), list(map(torch.linalg.cholesky, inputs))
        )


class Factors(torch.utils.data.Dataset):
    def __init__(self, dispatch, a):
        self.dispatch, self.a = dispatch, a

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return self.dispatch.cholesky(self.a), self.dispatch.select("cholesky", batch=8, n=60).match


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_loader_workers(dispatch, store, method):
    data = Factors(dispatch, spd(8, 60))
    expected, _ = data[0]
    (store / "dispatch.parquet").unlink()
    loader = torch.utils.data.DataLoader(
        data, batch_size=None, num_workers=1, multiprocessing_context=method, timeout=120
    )
    assert [(torch.equal(low, expected), match) for low, match in loader] == [(True, "nearest")] * 2


def test_a_fork_after_our_threads_ran_does_not_hang(dispatch):
    torch.set_num_threads(2)
    a = spd(8, 60)
    expected = dispatch.cholesky_ex(a).L.numpy()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(int((dispatch.cholesky_ex(a).L.numpy() != expected).any()))
    )
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_a_pickled_dispatch_keeps_its_accuracy(publish):
    strict, relaxed = publish(row_for(accuracy="relaxed")), publish(row_for("1x2"), accuracy="relaxed")
    matches = [pickle.loads(pickle.dumps(each)).select("cholesky", batch=4, n=48).match for each in (strict, relaxed)]
    assert matches == ["fallback", "exact"]


def test_a_pickle_that_names_the_earlier_function_loads(dispatch):
    pickled = pickle.dumps(dispatch, protocol=0)
    assert pickled.count(b"\nmake_dispatch\n") == 1
    assert pickle.loads(pickled.replace(b"\nmake_dispatch\n", b"\nopened\n")).release == dispatch.release


@pytest.mark.gpu
@pytest.mark.device
def test_on_a_gpu_nothing_synchronises_and_a_graph_captures_it(publish, launches):
    dispatch, a = publish(row_for("4x200", blocked(64), Gpu())), spd(4, 200, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with dispatch.record() as workload, dispatch.patch_torch():
        torch.cuda.set_sync_debug_mode("error")
        try:
            dispatch.cholesky_ex(a)
            torch.linalg.cholesky_ex(a)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        with torch.cuda.graph(graph):
            low, _ = dispatch.cholesky_ex(a)
    a.copy_(spd(4, 200, device="cuda"))
    graph.replay()
    torch.testing.assert_close(low, torch.linalg.cholesky(a), atol=2e-5, rtol=0)
    assert len(launches) == workload.uses[0].calls == 3
    assert workload.uses[0].time_us > 0
