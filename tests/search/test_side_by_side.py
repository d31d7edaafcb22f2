"""Shapes are tuned side by side, on two GPUs that are declared to Ray and backed by the emulator."""

import threading
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.clocks import StatedClock
from tests.support.commands import wait_until
from tests.support.emulated_gpu import EmulatedGpu
from tests.support.own_ops import own_op
from tuner.search.request import Request
from tuner.search.run import open_pool, search
from tuner.variants.spec.shape import Shape
from tuner.workers.terms import Terms
from tuner.workers.turns import Turns


@dataclass
class Witness:
    """Leaves a file for each device and shape that is timed. No timing ends until two shapes have begun."""

    folder: Path

    def __call__(self, device):
        def sample(call, repeats):
            (self.folder / f"{len(call.args[-2])} {device.identity()}").touch()
            wait_until(lambda: len({path.name.split()[0] for path in self.folder.iterdir()}) > 1)
            return StatedClock().sample(call, repeats)

        return sample


@pytest.mark.full
def test_each_device_has_a_shape_of_its_own(store, tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    (witness := tmp_path / "witness").mkdir()
    op = own_op(tmp_path, ("(32, 128, 2048)", "(2048,)"))
    shapes = tuple(Shape.parse(op.axes, f"{rows}x8") for rows in (1, 2, 3, 4))
    report = search(Request(op, shapes, store, EmulatedGpu, hang_s=150, clock_for=Witness(witness)))
    assert ([each.shape for each in report.results], report.release, report.errors) == (list(shapes), 1, [])
    assert {path.name.split()[1] for path in witness.iterdir()} == {"gpu-emulated-0", "gpu-emulated-1"}


@pytest.mark.full
def test_the_cap_holds_on_one_machine(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with open_pool(EmulatedGpu, None, terms=Terms(max_devices=1)) as pool:
        assert len(pool.all_workers()) == 1


def test_only_one_thread_runs_at_a_time_and_an_error_stops_the_others():
    turns, running, overlaps = Turns(), set(), []

    def take_turns():
        for _ in range(3):
            running.add(threading.get_ident())
            threading.Event().wait(0.01)
            overlaps.append(len(running))
            running.clear()
            turns.pause()

    def wait_for_ever():
        while True:
            turns.pause()

    turns.run([take_turns] * 3)
    assert overlaps == [1] * 9
    with pytest.raises(ZeroDivisionError):
        turns.run([wait_for_ever, lambda: 1 / 0])
