"""Two GPUs that the emulator backs. Their times mean nothing, and stay in a scratch store."""

import os
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from tests.support.clocks import StatedClock
from tests.support.commands import wait_until
from tests.support.emulated_gpu import EmulatedGpu
from tests.support.parts import CHOLESKY, shape, spd
from tests.support.planted import cholesky_with
from tuner import load_dispatch
from tuner.runtime.dispatch import Dispatch
from tuner.runtime.lookup import Lookup
from tuner.runtime.router import Router
from tuner.runtime.table_ops import TableOps
from tuner.search.request import Request
from tuner.search.run import search_on
from tuner.store.releases import Releases
from tuner.store.trials import TrialLog
from tuner.variants.ops.cholesky.cuda import tiles
from tuner.workers.local import local_pool
from tuner.workers.progress import Progress


def search_on_both(request):
    with local_pool([request.device_type(index) for index in range(2)], 1, Progress()) as pool:
        return search_on(pool, request, Progress())


class Witnessed(EmulatedGpu):
    """Leaves a file for each physical GPU that launches a kernel, with the number that it had in its worker."""

    def stream(self):
        folder = Path(os.environ["WITNESS"])
        if not (own := folder / f"{self.identity()} as {self.index}").exists():
            own.touch()
            # Stays busy until the next variant is built, or it could take every trial itself.
            wait_until(lambda: len(list(folder.iterdir())) == 2)
        return super().stream()


def test_search_table_and_runtime(store, tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("WITNESS", str(witness := tmp_path / "witness"))
    witness.mkdir()
    whole = tiles.blocked(CHOLESKY.precision)
    family = replace(whole, parameters={**whole.parameters, "tile": (32,), "rank": (4,)})
    family = replace(family, parameters={**family.parameters, "engine": ("fma", "mma"), "access": ("cursor",)})
    op = cholesky_with(family)
    request = Request(store, op, (shape("2x70"),), Witnessed, clock_for=StatedClock())
    report = search_on_both(replace(request, hang_s=150))  # its wait is no hang

    assert sorted(path.name for path in witness.iterdir()) == ["gpu-emulated-0 as 0", "gpu-emulated-1 as 0"]
    trials = TrialLog(store).find()
    assert len(trials) == report.results[0].trials_run == 5  # plain TF32 is not tried for strict accuracy
    assert all(trial.finding.ok for trial in trials)
    (row,) = Releases(store).current().rows
    assert (row.device, row.device_name, row.threads, row.kind) == ("cuda", "Emulated GPU", 0, "native")

    dispatch, a = Dispatch(Router(TableOps(()), Lookup([row], "strict"), lambda _: EmulatedGpu())), spd(2, 70)
    choice = dispatch.select("cholesky", device="cuda", batch=2, n=70)
    assert (choice.variant, choice.match) == (row.variant, "exact")
    EmulatedGpu.cuda.calls.clear()
    torch.testing.assert_close(dispatch.cholesky_ex(a), CHOLESKY.binding.baseline(a))
    assert EmulatedGpu.cuda.calls == []  # its GPU is the current one already
    # No real device takes such a row.
    assert {load_dispatch().select("cholesky", device=name, batch=2, n=70).match for name in ("cpu", "cuda")} == {
        "fallback"
    }


class Unalike(EmulatedGpu):
    def __init__(self, index=0):
        super().__init__(index)
        self.name = self.identity()


@pytest.mark.full
def test_each_kind_of_gpu_is_tuned_for_itself(store, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    search_on_both(Request(store, CHOLESKY, (shape("2x9"),), Unalike, trials=1))
    names = ["gpu-emulated-0", "gpu-emulated-1"]
    assert sorted(trial.setting.device_name for trial in TrialLog(store).find()) == names
    assert sorted(row.device_name for row in Releases(store).current().rows) == names
