"""Clocks, and how samples are taken. A call is timed whole: allocation and launch included."""

import math
import random
import statistics
from collections.abc import Callable, Sequence
from time import monotonic, perf_counter_ns  # bound now, before any op file has run
from typing import Protocol

import torch

from tuner.variants.errors import InputError
from tuner.variants.load.devices import Device, Gpu

Call = Callable[[], object]

WARM_UP_S = 0.01
SAMPLE_S = 0.002  # shorter calls are repeated to fill a sample
FEWEST_ROUNDS, MOST_ROUNDS, RACE_S = 20, 40, 10.0


class Clock(Protocol):
    def __call__(self, call: Call, repeats: int) -> float:
        """One sample, in microseconds a call."""


class HostClock:
    """Back-to-back calls, with the caches as the last call left them."""

    def __call__(self, call: Call, repeats: int) -> float:
        start = perf_counter_ns()
        for _ in range(repeats):
            call()
        return (perf_counter_ns() - start) / repeats / 1e3


class EventClock:
    """Events around single calls, each on an idle GPU whose L2 holds none of its data.

    Because the GPU is idle at the first event, the host's time to launch counts in full, for torch as
    for us. Queued behind the flush, part of it would be hidden.
    """

    MOST_REPEATS = 9

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._ballast = torch.zeros(gpu.properties.L2_cache_size // 2, dtype=torch.float32, device=gpu.place)
        self._start, self._end = (gpu.cuda.Event(enable_timing=True) for _ in range(2))

    def __call__(self, call: Call, repeats: int) -> float:
        with self._gpu.current():
            return statistics.median(self._once(call) for _ in range(min(repeats, self.MOST_REPEATS)))

    def _once(self, call: Call) -> float:
        self._ballast.sum()  # twice the L2, and a read, which leaves no dirty line for the call to write back
        self._gpu.synchronize()
        self._start.record()
        call()
        self._end.record()
        self._end.synchronize()
        return float(self._start.elapsed_time(self._end)) * 1e3


def clock_for(device: Device) -> Clock:
    if device.kind == "emulator":
        raise InputError("the emulator shows whether a kernel is right, and cannot time it")
    return EventClock(device) if isinstance(device, Gpu) else HostClock()


def warm_up(clock: Clock, call: Call) -> float:
    """Calls for WARM_UP_S, or once, and returns the fastest time."""
    deadline, fastest = monotonic() + WARM_UP_S, clock(call, 1)
    while monotonic() < deadline:
        fastest = min(fastest, clock(call, 1))
    return fastest


def sample(clock: Clock, call: Call, give_up_us: float = math.inf) -> tuple[float, ...]:
    """A trial's samples. A call that is slower than `give_up_us` gets only one."""
    fastest = warm_up(clock, call)
    if fastest > give_up_us:
        return (fastest,)
    count = min(max(round(1e5 / fastest), 5), 21)
    return tuple(clock(call, _repeats(fastest)) for _ in range(count))


def interleave(
    clock: Clock, calls: Sequence[Call], each_round: Callable[[], object] = lambda: None
) -> list[tuple[float, ...]]:
    """Samples of each call, taken in rounds of shuffled order, so that drift and neighbours favour none."""
    for call in calls:
        clock(call, 1)  # a first call may load or plan, and says nothing of the rest
    repeats = [_repeats(warm_up(clock, call)) for call in calls]
    samples: list[list[float]] = [[] for _ in calls]
    order, deadline = random.Random(0), monotonic() + RACE_S
    for done in range(MOST_ROUNDS):
        if done >= FEWEST_ROUNDS and monotonic() > deadline:
            break
        each_round()
        for index in order.sample(range(len(calls)), len(calls)):
            samples[index].append(clock(calls[index], repeats[index]))
    return [tuple(each) for each in samples]


def spread(samples: Sequence[float]) -> float:
    """The interquartile range over the median."""
    low, middle, high = statistics.quantiles(samples, n=4)
    return (high - low) / middle


def _repeats(time_us: float) -> int:
    return math.ceil(SAMPLE_S * 1e6 / time_us)
