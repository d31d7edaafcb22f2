"""Clocks, and how samples are taken with them. The time of a call includes its allocations and its launch.

A sample that another process disturbed is dropped and taken again, so a busy machine is timed in its quiet moments.
"""

import contextlib
import itertools
import math
import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic, perf_counter_ns  # imported by name, so that an op file cannot replace them later
from typing import Protocol

import torch

from tuner.measure.gpu_use import GpuUse, nvml_utilisation
from tuner.measure.run_queue import RunQueue
from tuner.variants.errors import InputError
from tuner.variants.load.devices import Device, Gpu

TimedCall = Callable[[], object]
Samples = tuple[float, ...]  # times of one call, in microseconds

WARM_UP_S = 0.01
SAMPLE_S = 0.002  # shorter calls are repeated to fill a sample
SHORTEST_SAMPLE_S = 0.0005  # quiet moments are short, so a sample that is taken again is shortened, down to this
PATIENCE_S, FEWEST_TRIES = 1.5, 3  # a timing is given up once one sample has been tried for this long, and this often
LONGEST_RESTORING_SAMPLE_S = 0.02
TRIAL_US = 100_000  # a trial takes as many samples as calls fit in this time, within the next two bounds
FEWEST_SAMPLES, MOST_SAMPLES = 2, 21
FEWEST_ROUNDS, MOST_ROUNDS = 20, 40  # of a race
RACE_S = 10.0  # a race that has had its fewest rounds stops after this long
# A brief race stops after this many rounds and seconds, if no two contenders' samples come within this factor.
# Winning each of six rounds is enough for the sign test, even among three challengers.
CLEAR_ROUNDS, CLEAR_S, CLEAR_LEAD = 6, 0.25, 1.05


@dataclass(frozen=True)
class Restoring:
    """A call that mutates its inputs. They are restored before each call, and clocks leave that out of its time."""

    call: TimedCall
    restore: Callable[[], None]

    def __call__(self) -> object:
        self.restore()
        return self.call()


@dataclass(frozen=True)
class Scoped:
    """A call that must be made inside a context, such as a patch. Entering that is no part of its time."""

    call: TimedCall
    scope: Callable[[], contextlib.AbstractContextManager[object]]

    def __call__(self) -> object:
        with self.scope():
            return self.call()


class Disturbed(Exception):
    """Another process took a part of the device. The message says which part."""


class Clock(Protocol):
    def __call__(self, call: TimedCall, repeats: int) -> float:
        """Takes one sample from up to `repeats` calls: the microseconds for each call. It may raise Disturbed."""


class HostClock:
    """Times back-to-back calls on the CPU, with the caches as the last call left them."""

    def __call__(self, call: TimedCall, repeats: int) -> float:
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

    def __call__(self, call: TimedCall) -> TimedCall:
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

    def __call__(self, call: TimedCall, repeats: int) -> float:
        with self._gpu.current():
            return statistics.median(self._once(call) for _ in range(min(repeats, self.MOST_REPEATS)))

    def _once(self, call: TimedCall) -> float:
        call = self._prepare(call)
        self._start.record()
        call()
        self._end.record()
        self._end.synchronize()
        return float(self._start.elapsed_time(self._end)) * 1e3


class Watched:
    """Makes a clock raise Disturbed. The system is asked before and after a sample, and never while it is timed."""

    def __init__(self, clock: Clock, run_queue: RunQueue, gpu_use: GpuUse | None = None) -> None:
        self.clock, self._run_queue, self._gpu_use = clock, run_queue, gpu_use

    def __call__(self, call: TimedCall, repeats: int) -> float:
        was_disturbed = self._run_queue.watch()
        if repeats > 1 and isinstance(self.clock, HostClock):
            call()  # another process may have had the caches, and a short call's threads may have gone to sleep
        start = monotonic()
        time_us = self.clock(call, repeats)
        lacked_cores = was_disturbed(monotonic() - start)
        self.require_free_gpu(afresh=False)
        if lacked_cores:
            self._run_queue.spread_threads()
            raise Disturbed("other processes kept the calls waiting for a core")
        return time_us

    def require_free_gpu(self, *, afresh: bool) -> None:
        if self._gpu_use and self._gpu_use.by_others(afresh=afresh):
            raise Disturbed("another process was using the GPU")


def clock_for(device: Device) -> Clock:
    if device.kind == "emulator":
        raise InputError("the emulator shows whether a kernel is right, but cannot time it")
    if isinstance(device, Gpu):  # a call's time includes the host's, so its core matters too
        return Watched(EventClock(device), RunQueue(), GpuUse(nvml_utilisation(str(device.properties.uuid))))
    return Watched(HostClock(), RunQueue())


def unwatched(clock: Clock) -> Clock:
    return clock.clock if isinstance(clock, Watched) else clock


def confirm_quiet(clock: Clock) -> None:
    """Ends a comparison. A GPU is asked about only now and then, so this raises Disturbed if it was taken since."""
    if isinstance(clock, Watched):
        clock.require_free_gpu(afresh=True)


def undisturbed(
    clock: Clock, call: TimedCall, repeats: int = 1, each_try: Callable[[], object] = lambda: None
) -> float:
    """Takes a sample until it is not disturbed. It raises Disturbed if no quiet moment comes."""
    deadline, fewest_repeats = monotonic() + PATIENCE_S, math.ceil(repeats * SHORTEST_SAMPLE_S / SAMPLE_S)
    tries = 0
    while True:
        try:
            return clock(call, repeats)
        except Disturbed:
            tries += 1
            if tries >= FEWEST_TRIES and monotonic() > deadline:
                raise
        each_try()
        repeats = max(repeats // 2, fewest_repeats)


class Sampler:
    """Warms a call up for WARM_UP_S. Calling the sampler then takes one undisturbed sample, or raises Disturbed."""

    def __init__(
        self, clock: Clock, call: TimedCall, each_try: Callable[[], object], *, is_loaded: bool = False
    ) -> None:
        self._scope = call.scope if isinstance(call, Scoped) else contextlib.nullcontext
        call = call.call if isinstance(call, Scoped) else call
        self._clock, self._call, self._each_try = clock, call, each_try
        with self._scope():
            if not is_loaded:  # the first call may load code or make a plan, so its time is not typical
                with contextlib.suppress(Disturbed):
                    clock(call, 1)
            deadline = monotonic() + WARM_UP_S
            self.fastest_us = undisturbed(clock, call, 1, each_try)
            while monotonic() < deadline:
                with contextlib.suppress(Disturbed):
                    self.fastest_us = min(self.fastest_us, clock(call, 1))

    def __call__(self) -> float:
        repeats = math.ceil(SAMPLE_S * 1e6 / self.fastest_us)
        with self._scope():
            time_us = undisturbed(self._clock, self._call, repeats, self._each_try)
        self.fastest_us = min(self.fastest_us, time_us)
        return time_us


def sample(
    clock: Clock, call: TimedCall, give_up_us: float = math.inf, each_try: Callable[[], object] = lambda: None
) -> Samples:
    """Takes a trial's samples. A call that is slower than `give_up_us` gets only one.

    On a busy machine there may be fewer. It raises Disturbed if there is none.
    """
    take = Sampler(clock, call, each_try, is_loaded=True)
    if give_up_us < take.fastest_us < SAMPLE_S * 1e6:
        take()  # the warm-up's single calls may all have been cold, if its quiet moments were few
    if take.fastest_us > give_up_us:
        return (take.fastest_us,)
    count = min(max(round(TRIAL_US / take.fastest_us), FEWEST_SAMPLES), MOST_SAMPLES)
    samples, deadline = list[float](), monotonic() + PATIENCE_S
    with contextlib.suppress(Disturbed):
        while len(samples) < count and (len(samples) < FEWEST_SAMPLES or monotonic() < deadline):
            samples.append(take())
    return tuple(samples) or (take.fastest_us,)


def interleave(
    clock: Clock, calls: Sequence[TimedCall], each_round: Callable[[], object] = lambda: None, *, brief: bool = False
) -> list[Samples]:
    """Samples each call once a round, in shuffled order, so that neither drift nor the previous call favours any.

    If it is `brief`, it stops as soon as the order of the calls is beyond doubt. It raises Disturbed if the machine
    is too busy.
    """
    samplers = [Sampler(clock, call, each_round) for call in calls]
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
    confirm_quiet(clock)
    return [tuple(each) for each in samples]


def _are_far_apart(samples: Sequence[Sequence[float]]) -> bool:
    return all(
        max(faster) * CLEAR_LEAD < min(slower) for faster, slower in itertools.pairwise(sorted(samples, key=min))
    )
