import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.linalg import cholesky as imported_early

from tests.support.commands import python
from tests.support.parts import row_for, spd


def test_it_reaches_early_imports_and_other_threads_and_then_leaves(dispatch, launches):
    a = spd(3, 9)
    with contextlib.suppress(ZeroDivisionError), dispatch.patch_torch(), ThreadPoolExecutor(1) as thread:
        imported_early(a)
        thread.submit(imported_early, a).result()
        torch.distributions.MultivariateNormal(torch.zeros(9), a)
        count = len(launches)
        raise ZeroDivisionError
    imported_early(a)
    assert len(launches) == count >= 3


def test_with_no_other_thread_torchs_own_kernels_come_back(dispatch):
    code = """
import torch, tuner
kernels = lambda: torch._C._dispatch_dump("aten::linalg_cholesky_ex")
before = kernels()
with tuner.load_dispatch().patch_torch():
    print(kernels() == before)
print(kernels() == before)
"""
    assert python(code, PYTHONWARNINGS="error::UserWarning").split() == ["False", "True"]


def test_patches_nest_and_may_close_in_any_order(dispatch, publish, launches):
    a, relaxed = spd(4, 100), publish(row_for("4x100", accuracy="relaxed"), accuracy="relaxed")
    outer, counts = contextlib.ExitStack(), []
    outer.enter_context(dispatch.patch_torch())
    with relaxed.patch_torch():
        with dispatch.patch_torch():
            counts.append((imported_early(a), len(launches))[1])
        outer.close()
        counts.append((imported_early(a), len(launches))[1])
    counts.append((imported_early(a), len(launches))[1])
    assert counts == [0, 1, 1]


def test_torchs_own_derivatives_and_vmap_sit_above_it(dispatch, launches):
    a, hessian = spd(2, 3), torch.func.vmap(torch.func.hessian(lambda x: imported_early(x).sum()))
    with dispatch.patch_torch():
        ours = hessian(a)
    torch.testing.assert_close(ours, hessian(a))
    assert launches == [(2, 3, 3)]


def test_it_opens_and_closes_while_other_threads_call(dispatch):
    code = """
import threading, torch, tuner
dispatch, done, counts = tuner.load_dispatch(), threading.Event(), []
called = threading.Event()
def work(a):
    expected = torch.eye(len(a), dtype=a.dtype) * 2
    while not done.is_set():
        counts.append(torch.equal(torch.linalg.cholesky(a), expected))
        called.set()
    counts.append(None)
threads = [threading.Thread(target=work, args=(4 * a,)) for a in (torch.eye(40), torch.eye(90), torch.eye(30).double())]
[thread.start() for thread in threads]
for _ in range(300):
    with dispatch.patch_torch():
        called.clear()
        assert called.wait(120)
done.set()
[thread.join() for thread in threads]
print(counts.count(None), counts.count(False), counts.count(True) > 10)
"""
    assert python(code) == "3 0 True"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_unmodified_gpytorch_model_trains_to_the_same_loss(dispatch, launches, monkeypatch):
    if not hasattr(torch.jit, "script"):  # GPyTorch decorates two functions with it, which run as plain Python too
        monkeypatch.setattr(torch.jit, "script", lambda function: function, raising=False)
    gpytorch = pytest.importorskip("gpytorch")
    x = torch.linspace(0, 1, 50)
    y = torch.sin(6 * x) + 0.2 * torch.randn(50)

    class Model(gpytorch.models.ExactGP):
        def __init__(self):
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
            self.mean, self.kernel = (
                gpytorch.means.ConstantMean(),
                gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel()),
            )

        def forward(self, points):
            return gpytorch.distributions.MultivariateNormal(self.mean(points), self.kernel(points))

    def train():
        model, losses = Model(), []
        optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
        for _ in range(30):
            optimiser.zero_grad()
            loss = -gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)(model(x), y)
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        return losses

    plain = train()
    assert launches == []
    with dispatch.patch_torch():
        patched = train()
    assert patched == pytest.approx(plain, abs=1e-4)
    assert plain[-1] < plain[0] - 0.3
    assert launches == [(50, 50)] * 30


def test_an_operator_is_replaced_only_once_a_row_or_a_recording_needs_it(dispatch):
    code = """
import torch, tuner
from tests.support.dense import serving_row
from tuner.store.files import store_folder
from tuner.store.releases import Releases

names = ("linalg_cholesky_ex", "cholesky_solve", "cholesky_inverse")
kernels = lambda: [torch._C._dispatch_dump(f"aten::{name}") for name in names]
before, dispatch = kernels(), tuner.load_dispatch()
replaced = lambda: print("".join(str(int(now != then)) for now, then in zip(kernels(), before)))
with dispatch.patch_torch():
    replaced()
    Releases(store_folder()).publish([serving_row("cholesky_solve", torch.float64)])
    dispatch.reload()
    replaced()
    with dispatch.record():
        replaced()
"""
    assert python(code).split() == ["100", "110", "111"]
