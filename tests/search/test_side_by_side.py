"""Shapes are tuned side by side, on two GPUs that the emulator backs."""

from dataclasses import dataclass
from pathlib import Path

from tests.search.test_gpu_path import search_on_both
from tests.support.clocks import StatedClock
from tests.support.commands import wait_until
from tests.support.emulated_gpu import EmulatedGpu
from tests.support.own_ops import own_op
from tuner.search.request import Request
from tuner.variants.spec.shape import Shape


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


def test_each_device_has_a_shape_of_its_own(store, tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    (witness := tmp_path / "witness").mkdir()
    op = own_op(tmp_path, ("(32, 128, 2048)", "(2048,)"))
    shapes = tuple(Shape.parse(op.axes, f"{rows}x8") for rows in (1, 2, 3, 4))
    report = search_on_both(Request(store, op, shapes, EmulatedGpu, hang_s=150, clock_for=Witness(witness)))
    assert ([each.shape for each in report.results], report.release, report.errors) == (list(shapes), 1, [])
    assert {path.name.split()[1] for path in witness.iterdir()} == {"gpu-emulated-0", "gpu-emulated-1"}
