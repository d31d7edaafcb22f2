"""A call's *device time*: how long the GPU takes over it when the host's time to launch it is hidden.

The call is queued between two events, behind a kernel that only waits. If the first event has still not happened once
the host has queued the second, the GPU never waited for the host, and only then does the sample count. A call that
synchronises can never pass that test, and nor can one with more launches than the driver's queue holds.

Device time explains a result. No search compares it, and no table holds it.
"""

import statistics
from collections.abc import Callable

from tuner.measure.timing import ColdStart, TimedCall
from tuner.variants.load.cuda_graphs import EAGER_CALLS
from tuner.variants.load.devices import Gpu
from tuner.variants.spec.private_torch import gpu_delay

SAMPLES = 9
DELAYS = tuple(1 << bits for bits in range(20, 29, 2))  # in the GPU's cycles: from about 0.5 ms to 0.15 s


class DeviceTimer:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._prepare = gpu, ColdStart(gpu)
        self._start, self._end = (gpu.cuda.Event(enable_timing=True) for _ in range(2))
        self._wait = gpu_delay(gpu.cuda)

    def time_us(self, call: TimedCall, each_call: Callable[[], object] = lambda: None) -> float | None:
        """The median of the samples, or None if even the longest delay does not hide the host."""
        samples: list[float] = []
        with self._gpu.current():
            for _ in range(EAGER_CALLS + 1):  # the first calls may load code or capture a graph
                each_call()
                call()
            for delay in DELAYS:
                each_call()
                while (time_us := self._behind(delay, call)) is not None:
                    samples.append(time_us)
                    if len(samples) == SAMPLES:
                        return statistics.median(samples)
                    each_call()
        return None

    def _behind(self, delay: int, call: TimedCall) -> float | None:
        call = self._prepare(call)
        self._wait(delay)  # it touches no memory, so the cache stays as it is
        self._start.record()
        call()
        self._end.record()
        host_was_late = self._start.query()
        self._end.synchronize()
        return None if host_was_late else float(self._start.elapsed_time(self._end)) * 1e3
