"""Clocks, and how samples are taken with them. The time of a call includes its allocations and its launch."""

import itertools
import math
import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from time import monotonic, perf_counter_ns  # imported by name, so that an op file cannot replace them later
from typing import Protocol

import torch

from tuner.variants.errors import InputError
from tuner.variants.load.devices import Device, Gpu

Call = Callable[[], object]
Samples = tuple[float, ...]  # times of one call, in microseconds

WARM_UP_S = 0.01
SAMPLE_S = 0.002  # shorter calls are repeated to fill a sample
LONGEST_RESTORING_SAMPLE_S = 0.02
TRIAL_US = 100_000  # a trial takes as many samples as calls fit in this time, within the next two bounds
FEWEST_SAMPLES, MOST_SAMPLES = 2, 21
FEWEST_ROUNDS, MOST_ROUNDS = 20, 40  # of a race
RACE_S = 10.0  # a race that has had its fewest rounds stops after this long
# A brief race stops after this many rounds and seconds, if no two contenders' samples come within this factor.
CLEAR_ROUNDS, CLEAR_S, CLEAR_LEAD = 8, 0.25, 1.05


@dataclass(frozen=True)
class Restoring:
    """A call that mutates its inputs. They are restored before each call, and clocks leave that out of its time."""

    call: Call
    restore: Callable[[], None]

    def __call__(self) -> object:
        self.restore()
        return self.call()


class Clock(Protocol):
    def __call__(self, call: Call, repeats: int) -> float:
        """Takes one sample from up to `repeats` calls, and returns the microseconds for each call."""


class HostClock:
    """Times back-to-back calls on the CPU, with the caches as the last call left them."""

    def __call__(self, call: Call, repeats: int) -> float:
        if isinstance(call, Restoring):
            return self._between_restores(call, repeats)
        start = perf_counter_ns()
        for _ in range(repeats):
            call()
        return (perf_counter_ns() - start) / repeats / 1e3

    def _between_restores(self, restoring: Restoring, repeats: int) -> float:
        """Restoring a large table may take far longer than updating a few of its rows, so this may stop early."""
        deadline, times_ns = monotonic() + LONGEST_RESTORING_SAMPLE_S, list[int]()
        while not times_ns or (len(times_ns) < repeats and monotonic() < deadline):
            restoring.restore()
            start = perf_counter_ns()
            restoring.call()
            times_ns.append(perf_counter_ns() - start)
        return statistics.fmean(times_ns) / 1e3


class ColdStart:
    """Prepares a call on a GPU: its inputs are restored, the L2 cache holds none of its data, and the GPU is idle."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        # The dtype is unrelated to the op's. It is one that `sum` reads in place, without a converted copy.
        dtype, size = torch.float32, 2 * gpu.properties.L2_cache_size
        self._cache_filler = torch.zeros(size // dtype.itemsize, dtype=dtype, device=gpu.torch_device)

    def __call__(self, call: Call) -> Call:
        """Returns what is left to time."""
        if isinstance(call, Restoring):
            call.restore()
            call = call.call
        self._cache_filler.sum()  # flushes by reading, which leaves no dirty line for the call to write back
        self._gpu.synchronize()
        return call


class EventClock:
    """Times single calls with CUDA events. Each call starts on an idle GPU whose L2 cache holds none of its data.

    Because the GPU is idle at the first event, the host's time to launch counts in full, for the baseline and for our
    kernels alike. If the call were queued behind the flush of the cache, part of that time would be hidden.
    """

    MOST_REPEATS = 9

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._prepare = gpu, ColdStart(gpu)
        self._start, self._end = (gpu.cuda.Event(enable_timing=True) for _ in range(2))

    def __call__(self, call: Call, repeats: int) -> float:
        with self._gpu.current():
            return statistics.median(self._once(call) for _ in range(min(repeats, self.MOST_REPEATS)))

    def _once(self, call: Call) -> float:
        call = self._prepare(call)
        self._start.record()
        call()
        self._end.record()
        self._end.synchronize()
        return float(self._start.elapsed_time(self._end)) * 1e3


def clock_for(device: Device) -> Clock:
    if device.kind == "emulator":
        raise InputError("the emulator shows whether a kernel is right, but cannot time it")
    return EventClock(device) if isinstance(device, Gpu) else HostClock()


def warm_up(clock: Clock, call: Call) -> float:
    """Repeats the call for WARM_UP_S, at least once, and returns its fastest time."""
    deadline, fastest = monotonic() + WARM_UP_S, clock(call, 1)
    while monotonic() < deadline:
        fastest = min(fastest, clock(call, 1))
    return fastest


def sample(clock: Clock, call: Call, give_up_us: float = math.inf) -> Samples:
    """Takes a trial's samples. A call that is slower than `give_up_us` gets only one."""
    fastest = warm_up(clock, call)
    if fastest > give_up_us:
        return (fastest,)
    count = min(max(round(TRIAL_US / fastest), FEWEST_SAMPLES), MOST_SAMPLES)
    return tuple(clock(call, _repeats(fastest)) for _ in range(count))


def interleave(
    clock: Clock, calls: Sequence[Call], each_round: Callable[[], object] = lambda: None, *, brief: bool = False
) -> list[Samples]:
    """Samples each call once a round, in shuffled order, so that neither drift nor the previous call favours any.

    If it is `brief`, it stops as soon as the order of the calls is beyond doubt.
    """
    samplers = [sampler(clock, call) for call in calls]
    samples: list[list[float]] = [[] for _ in calls]
    order, start = random.Random(0), monotonic()
    for done in range(MOST_ROUNDS):
        seconds = monotonic() - start
        if done >= FEWEST_ROUNDS and seconds > RACE_S:
            break
        if brief and done >= CLEAR_ROUNDS and seconds > CLEAR_S and _are_far_apart(samples):
            break
        each_round()
        for index in order.sample(range(len(calls)), len(calls)):
            samples[index].append(samplers[index]())
    return [tuple(each) for each in samples]


def sampler(clock: Clock, call: Call) -> Callable[[], float]:
    """Warms the call up, and returns a function that takes one sample of it."""
    clock(call, 1)  # the first call may load code or make a plan, so its time is not typical
    return partial(clock, call, _repeats(warm_up(clock, call)))


def _are_far_apart(samples: Sequence[Sequence[float]]) -> bool:
    return all(
        max(faster) * CLEAR_LEAD < min(slower) for faster, slower in itertools.pairwise(sorted(samples, key=min))
    )


def _repeats(time_us: float) -> int:
    return math.ceil(SAMPLE_S * 1e6 / time_us)
