"""How well a search keeps eight devices busy: 32 shapes on one device, and then on eight.

The devices are only declared to Ray, and their kernels sleep. So this measures the search's scheduling, and no GPU.
"""

import tempfile
import time
from pathlib import Path

from tests.support.emulated_gpu import EightEmulatedGpus, OneEmulatedGpu
from tuner.measure.timing import HostClock
from tuner.search.request import Request
from tuner.search.run import search_on
from tuner.variants.load.devices import Device
from tuner.variants.ops.registry import named_op
from tuner.variants.spec.shape import Shape
from tuner.workers.progress import Progress
from tuner.workers.ray.opening import ray_pool

SHAPES = 32


def seconds_on(device_type: type[Device]) -> tuple[float, float]:
    """The time to start Ray and the device workers, and then the time of the search."""
    op = named_op(str(Path(__file__).with_name("sleeping_op.py")))
    shapes = tuple(Shape.parse(op.axes, f"{rows}x8") for rows in range(1, SHAPES + 1))
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as store, ray_pool(device_type, 1) as pool:
        started = time.monotonic()
        # A GPU's own clock needs a core for each device, which sleeping kernels do not.
        request = Request(Path(store), op, shapes, device_type, clock_for=lambda device: HostClock())
        report = search_on(pool, request, Progress())
        if report.errors:
            raise SystemExit("\n".join(report.errors))
        return started - start, time.monotonic() - started


def main() -> None:
    one, eight = seconds_on(OneEmulatedGpu), seconds_on(EightEmulatedGpus)
    for name, (start_up, search) in (("one device", one), ("eight devices", eight)):
        print(f"{name}: {search:.1f} s for {SHAPES} shapes, after {start_up:.1f} s of start-up")
    print(f"speed-up: {one[1] / eight[1]:.2f}×, or {sum(one) / sum(eight):.2f}× with the start-up")


if __name__ == "__main__":
    main()
