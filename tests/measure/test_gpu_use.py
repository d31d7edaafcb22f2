"""Whether another process is using a GPU: against a stated utilisation, and on a real one."""

import contextlib
import ctypes
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from tuner.measure import gpu_use
from tuner.measure.gpu_use import GpuUse, nvml_utilisation
from tuner.variants.load.devices import Gpu

OTHER_PROCESS = """
import select, sys, torch
a = torch.rand(4096, 4096, device="cuda")
(a @ a).sum().item()
print("ready", flush=True)
while not select.select([0], [], [], 0 if sys.argv[1] == "busy" else None)[0]:
    (a @ a).sum().item()
"""


@pytest.fixture
def time(monkeypatch):
    time = SimpleNamespace(now=0.0)
    monkeypatch.setattr(gpu_use, "monotonic", lambda: time.now)
    monkeypatch.setattr(gpu_use, "sleep", lambda seconds: setattr(time, "now", time.now + seconds))
    return time


@pytest.mark.parametrize("lag_s", [0, 1 / 3, 2])
def test_our_own_work_is_not_taken_for_anothers_however_long_nvml_shows_it(time, lag_s):
    use = GpuUse(lambda: 100 if time.now < lag_s else 3)
    assert not use.by_others()
    assert time.now == pytest.approx(lag_s, abs=0.03)


def test_samples_on_a_free_gpu_seldom_wait_for_nvml(time):
    asked = []
    use = GpuUse(lambda: asked.append(time.now))
    for time.now in (step / 100 for step in range(500)):
        assert not use.by_others()
    assert not use.by_others(afresh=True)
    assert asked == [0, 3.01, 4.99]


def test_work_that_goes_on_while_we_are_idle_spoils_samples_until_one_has_begun_after_its_end(time):
    use = GpuUse(lambda: 60 if time.now < 5 else 0)
    assert [use.by_others() for _ in range(4)] == [True, True, True, False]


@pytest.mark.parametrize("failing", ["nvmlInit_v2", "nvmlDeviceGetHandleByUUID", "nvmlDeviceGetUtilizationRates", None])
@pytest.mark.parametrize("is_missing", [False, True])
def test_a_sample_counts_if_any_call_of_nvml_fails(monkeypatch, time, failing, is_missing):
    calls = {
        "nvmlInit_v2": lambda: 0,
        "nvmlDeviceGetHandleByUUID": lambda name, handle: 0 if name == b"GPU-12ab" else 6,
        "nvmlDeviceGetUtilizationRates": lambda handle, rates: rates.__setitem__(0, 99) or 0,
    }
    if failing:
        calls[failing] = lambda *_: 3  # NVML_ERROR_NOT_SUPPORTED
    nvml = SimpleNamespace(**{name: call for name, call in calls.items() if not (is_missing and name == failing)})
    monkeypatch.setattr(ctypes, "CDLL", lambda name: nvml)
    assert GpuUse(nvml_utilisation("12ab")).by_others() == (failing is None)


@contextlib.contextmanager
def other_process(state):
    """It ends when its input closes."""
    command = [sys.executable, "-c", OTHER_PROCESS, state]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        yield


@pytest.mark.gpu
def test_only_a_second_process_that_is_busy_disturbs_a_real_gpu():
    if int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")) > 1:
        pytest.skip("other tests share the GPU: run this one with -n0")
    utilisation = nvml_utilisation(str(Gpu().properties.uuid))
    if utilisation() is None:
        pytest.skip("NVML does not give this GPU's utilisation")
    a = torch.rand(4096, 4096, device="cuda")

    def is_disturbed():
        for _ in range(200):  # our own work, which NVML goes on showing for a while
            (a @ a).sum().item()
        return GpuUse(utilisation).by_others()

    assert not is_disturbed()
    with other_process("idle"):
        assert not is_disturbed()
    with other_process("busy"):
        assert is_disturbed()
    assert not is_disturbed()
