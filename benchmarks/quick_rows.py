"""Rows for a scratch table, from the fastest of a shape's starting points. Every search tries those first.

A search takes a minute or more for each shape, and the benchmarks have hundreds. These rows have real times, but their
kernels are checked only on the timing input, so they never go into a real store.
"""

import json
import random
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext

from tuner.measure.limits import QuietClock
from tuner.measure.timing import SAMPLE_S, Clock, HostClock, TimedCall
from tuner.runtime.dispatch import call_of
from tuner.store.database import timestamp
from tuner.store.rows import Serves
from tuner.store.table import Row
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.archive import kind_of
from tuner.variants.load.devices import Device
from tuner.variants.load.kernel import Kernel
from tuner.variants.spec.gate import Case
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape

MOST_ROUNDS = 30
Patch = Callable[[], AbstractContextManager[object]]


def median_times(calls: Sequence[TimedCall], seconds: float, rounds: int, clock: Clock | None = None) -> list[float]:
    """In microseconds, from shuffled rounds that go on for `seconds`. There are at least `rounds` of them."""
    clock = clock or HostClock()
    repeats = [int(SAMPLE_S * 1e6 / clock(call, 1)) + 1 for call in calls]
    samples: list[list[float]] = [[] for _ in calls]
    order, deadline = random.Random(0), time.monotonic() + seconds
    while len(samples[0]) < rounds or (len(samples[0]) < MOST_ROUNDS and time.monotonic() < deadline):
        for index in order.sample(range(len(calls)), len(calls)):
            samples[index].append(clock(calls[index], repeats[index]))
    return list(map(statistics.median, samples))


def patched_times(
    ours: TimedCall, peers: Sequence[TimedCall], patch: Patch, seconds: float, rounds: int
) -> list[float]:
    """As `median_times`, with ours first. It alone is called under the patch."""
    quiet = QuietClock()

    def clock(call: TimedCall, repeats: int) -> float:
        with patch() if call is ours else nullcontext():
            return quiet(call, repeats)

    return median_times([ours, *peers], seconds, rounds, clock)


def quick_row(op: Op, shape: Shape, case: Case, device: Device, *, with_torch: bool = True, seconds: float = 1) -> Row:
    """`case` is the op's timing case at the shape. The baseline may win, if it is `with_torch`."""
    variants = op.starting_variants(shape, device.target)
    with ThreadPoolExecutor() as builders:
        binaries = [None, *builders.map(build, (recipe_for(variant, device.target) for variant in variants))]
    kernels = [Kernel(op, binary, device) for binary in binaries]
    baseline_us = HostClock()(call_of(kernels[0], case.inputs), 1)
    is_quick = baseline_us < 1e4  # then one sample is too few, and more cost nothing
    times = median_times([call_of(kernel, case.inputs) for kernel in kernels[0 if is_quick else 1 :]], seconds, 2)
    times = times if is_quick else [baseline_us, *times]
    best = times.index(min(times[0 if with_torch else 1 :]))
    variant = [op.baseline_variant, *variants][best]
    if fault := case.judge(kernels[best].plan(*case.inputs)(*case.inputs)).fault:
        raise RuntimeError(f"{variant} at {shape}: {fault}")
    return Row(
        op=op.name,
        shape=shape.key,
        dtype=op.precision.name,
        accuracy="strict",
        device=device.kind,
        device_name=device.name,
        threads=device.threads(),
        target=device.target.name,
        serves=Serves(op.costs.served_ranges(shape, shape)),
        variant=variant.id,
        params=json.dumps(variant.params),
        time_us=times[best],
        baseline_us=times[0],
        spread=0,
        residual=0,
        driver="",
        toolchain="",
        source_hash="",
        tuned_at=timestamp(),
        kind=kind_of(binaries[best]),
        binary=binaries[best],
    )
