import collections
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from tests.support import emulated_gpu
from tests.support.commands import tuner
from tests.support.dense import serving_row
from tests.support.emulated_gpu import Driver
from tests.support.own_ops import own_op, row_of
from tests.support.parts import CHOLESKY, spd
from tests.variants.ops.tridiagonal.test_families import OP as TRIDIAGONAL
from tests.variants.ops.tridiagonal.test_families import SIMD
from tuner import load_dispatch
from tuner.runtime import counting
from tuner.runtime.tally import Ledger, Tally
from tuner.store.shape_lists import iterate_shapes
from tuner.variants.load.devices import Gpu
from tuner.variants.spec.shape import Shape


def test_every_way_of_calling_is_counted_once_and_ranked_by_time(dispatch, tmp_path, monkeypatch, python_only):
    monkeypatch.setattr(counting, "perf_counter_ns", itertools.count(step=10**9).__next__)  # 1 s a call
    small, large = spd(1, 8), spd(2, 3, 100)
    dispatch.cholesky(small)
    with dispatch.record() as workload:
        dispatch.cholesky_ex(small[0])
        dispatch.cholesky(small.clone().requires_grad_(), upper=True)
        dispatch.cholesky(small.double())
        with dispatch.patch_torch():
            torch.linalg.cholesky(small)
            for face in (dispatch, torch.linalg) * 5:
                face.cholesky(large)
        with pytest.raises(RuntimeError, match="recording already"):
            dispatch.record()
    dispatch.cholesky(small)
    uses = [(use.shape, use.dtype, use.match, use.calls) for use in workload.uses]
    assert uses[0] == ("6x100", "float32", "fallback", 10)
    assert sorted(uses[1:]) == [("1x8", "float32", "exact", 3), ("1x8", "float64", "fallback", 1)]
    assert str(workload).splitlines()[1].split()[:6] == ["cholesky", "float32", "cpu", "6x100", "fallback", "10"]
    assert workload.histogram().splitlines()[0].endswith("%  " + "#" * 40)
    workload.save(tmp_path / "shapes.csv")
    saved = list(iterate_shapes(tmp_path / "shapes.csv", CHOLESKY.axes))
    assert [(each.shape, each.time_us) for each in saved] == [(use.shape, round(use.time_us)) for use in workload.uses]


@pytest.mark.parametrize("patch", [False, True])
@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.int64], ids=str)
def test_any_op_is_counted_once_whatever_its_inputs(publish, tmp_path, patch, gradient, dtype):
    own = own_op(tmp_path)
    dispatch = publish(
        row_of(own, "whole/order=left", Shape.parse(own.axes, "5x3")),
        row_of(TRIDIAGONAL, SIMD.id, Shape.parse(TRIDIAGONAL.axes, "5x3")),
    )
    with dispatch.record() as workload, dispatch.patch_torch() if patch else torch.enable_grad():
        for width in (3, 50):
            x, other = torch.ones(5, width, requires_grad=gradient), torch.full((width,), 4, dtype=dtype)
            dispatch.call("scaled", x, other)
            dispatch.tridiagonal(x, other, x, x)
    tuned = "exact" if dtype == torch.float32 else "fallback"
    assert sorted((use.op, use.shape, use.match, use.calls) for use in workload.uses) == [
        (op, shape, match, 1)
        for op in ("scaled", "tridiagonal")
        for shape, match in (("5x3", tuned), ("5x50", "fallback"))
    ]


def test_a_call_is_counted_by_its_own_dispatch_under_the_patch_of_another(dispatch):
    other, a = load_dispatch(), spd(100)
    with dispatch.record() as ours, other.record() as theirs, dispatch.patch_torch(), other.patch_torch():
        dispatch.cholesky(a)
        dispatch.cholesky(torch.eye(3, dtype=torch.complex64, requires_grad=True))
    assert ([use.calls for use in ours.uses], theirs.uses) == ([1, 1], [])


def test_threads_lose_no_count(dispatch):
    with dispatch.record() as workload, ThreadPoolExecutor(4) as threads:
        list(threads.map(dispatch.cholesky_ex, [spd(4)] * 2000))
    assert [use.calls for use in workload.uses] == [2000]


def test_memory_is_bounded_and_the_costliest_shapes_are_kept(dispatch, monkeypatch):
    monkeypatch.setattr("tuner.runtime.tally.MOST_KINDS", 4)
    monkeypatch.setattr(counting, "perf_counter_ns", itertools.count(step=10**9).__next__)  # 1 s a call
    workload = dispatch.record()
    assert workload.histogram() == ""
    for n in (1, 2, 2, 2, *range(3, 9), *[9] * 5, *range(10, 15), *[1] * 4):
        dispatch.cholesky(spd(n))
    assert [(use.shape, use.calls) for use in workload.uses] == [("1x9", 5), ("1x1", 4), ("1x2", 3)]
    assert "and 12 calls" in str(workload)


@pytest.fixture
def on_gpu(monkeypatch):
    """A counter, and its tally."""
    monkeypatch.setattr(counting, "_pending", collections.deque())
    return counting.GpuCounter([tally := Tally()], Ledger(print), 0), tally


def test_on_a_gpu_calls_are_sampled_and_none_waits(monkeypatch, on_gpu):
    monkeypatch.setattr(Gpu, "cuda", driver := Driver())
    counter, tally = on_gpu
    for _ in range(100):
        counter.time(lambda: (), ())
    assert driver.calls == ["record"] * 2 * (4 + 3)
    driver.capturing = True
    driver.calls.clear()
    for _ in range(100):
        counter.time(lambda: (), ())
    assert (driver.calls, tally.calls) == ([], 200)


@pytest.mark.parametrize("calls", [1, 2, 20, 100])
def test_on_a_gpu_a_slow_first_call_counts_only_once(monkeypatch, on_gpu, calls):
    now_s = [0.0]
    monkeypatch.setattr(Gpu, "cuda", Driver())
    monkeypatch.setattr(emulated_gpu, "time", SimpleNamespace(perf_counter=lambda: now_s[0]))
    (counter, tally), slow_s = on_gpu, {0: 0.3, 2: 0.02}  # a library starts, and then a graph is captured
    for number in range(calls):
        counter.time(now_s.__setitem__, (0, now_s[0] + slow_s.get(number, 0.001)))
        assert tally.time_us <= now_s[0] * 1e6 * 1.001
    counting.collect_samples(wait=True)
    assert tally.time_us == pytest.approx(now_s[0] * 1e6)


# As with CUDA's own, a child may neither destroy the events of its parent nor ask about them.
FORKS_WHILE_RECORDING = """
import os, sys, torch, tuner
from tests.support import emulated_gpu
from tuner.runtime import counting
from tuner.variants.load.devices import Gpu
parent = os.getpid()
class Event(emulated_gpu.Event):
    def query(self, own=os.getpid, parent=parent, abort=os.abort):
        return own() == parent or abort()
    __del__ = query
emulated_gpu.Event, Gpu.cuda = Event, emulated_gpu.Driver()
counting.Counter = lambda *given: counting.GpuCounter(*given, 0)
dispatch = tuner.load_dispatch()
own = dispatch.record()
for _ in range(2):
    dispatch.cholesky(torch.eye(3))
    if not os.fork():
        own.uses, own.stop()
        del own
        sys.exit()
    print(os.wait()[1], flush=True)
"""


def test_a_forked_child_leaves_the_events_of_its_parent_alone(dispatch, tmp_path):
    command = ["run", "--record", tmp_path / "workload.csv", "--", sys.executable, "-c", FORKS_WHILE_RECORDING]
    assert tuner(*command).stdout.split() == ["0", "0"]


@pytest.mark.gpu
def test_data_loader_workers_outlive_a_recording_on_a_gpu(tmp_path):
    code = """
import torch
loader = torch.utils.data.DataLoader(torch.eye(8).repeat(6, 1, 1), num_workers=2, multiprocessing_context="fork")
for epoch in range(3):
    print(sum(torch.linalg.cholesky(a.cuda()).sum().item() for a in loader))
"""
    done = tuner("run", "--record", tmp_path / "workload.csv", "--", sys.executable, "-c", code)
    assert done.stdout.split() == ["48.0"] * 3
    assert "cuda:0" in (tmp_path / "workload.csv").read_text()


def test_the_solves_in_a_backward_pass_that_falls_back_are_served_but_not_counted_again(publish, launches):
    dispatch = publish(serving_row("solve_triangular", torch.float32))
    a, b = spd(2, 8), spd(2, 8)
    with dispatch.record() as workload, dispatch.patch_torch():
        factor = torch.linalg.cholesky(a.requires_grad_())
        factor.sum().backward()
        assert len(launches) == 2
        torch.linalg.solve_triangular(factor.detach(), b, upper=False)
    counts = {use.op: use.calls for use in workload.uses}
    assert counts == {"cholesky": 1, "cholesky_backward": 1, "solve_triangular": 1}
