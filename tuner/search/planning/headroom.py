"""Finds the recorded products that already run so near the machine's peak rate that no search could pay."""

import functools
import math

from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.measure.limits import Limit
from tuner.search.planning.planner import TimeSpent
from tuner.variants.load.devices import open_device
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.workers.lease import Lease
from tuner.workers.local import local_pool
from tuner.workers.progress import Progress

NEAR_PEAK = 0.85
LEAST_INTENSITY = 8  # flops for each byte. Memory bounds a product with fewer, so the peak need not be measured for it.


def is_near_peak(spent: TimeSpent, calls: int, device: str, threads: int | None, progress: Progress) -> bool:
    op, shape, time_us = spent
    if not op.binding.is_product or (flops := op.costs.flops(shape)) < LEAST_INTENSITY * op.costs.traffic(shape):
        return False
    return calls * flops >= NEAR_PEAK * peak_rate(op, device, threads, progress) * time_us / 1e6


@functools.cache
def peak_rate(op: Op, device: str, threads: int | None, progress: Progress) -> float:
    """In flops a second, on the machine where the program ran. It is infinite if that is too busy to tell."""
    with local_pool([open_device(device)], threads, progress) as pool:
        experiment = Experiment(op, Shape.of(op.axes, dict.fromkeys(op.axes, 1)), "strict")
        with Lease(pool, pool.device_kinds()[0], experiment) as lease:
            limit = pool.complete(lease.run(Evaluator.limit))
    return limit.flops_per_s if isinstance(limit, Limit) else math.inf
