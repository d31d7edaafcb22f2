"""Races the contenders of a comparison in a device worker, for `tuner bench`. Nothing is stored or published."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from tuner.measure.contenders import Comparison, Contender
from tuner.measure.experiment import Experiment
from tuner.measure.limits import Limit
from tuner.measure.timing import Samples, spread
from tuner.search.cluster.calls import CheckAt, MeasureLimit, Race
from tuner.search.device_kind import DeviceKind
from tuner.search.errors import SearchError
from tuner.search.request import Progress
from tuner.search.run import open_pool
from tuner.store.trials import Finding
from tuner.variants.load.devices import Device, Fingerprint

if TYPE_CHECKING:
    from tuner.search.cluster.pool import Pool


@dataclass(frozen=True)
class Timing:
    role: str
    variant: str
    time_us: float  # the median of the samples
    spread: float
    speedup: float  # over the baseline
    share_of_limit: float  # the least time that the device allows, divided by this time
    samples_us: Samples


@dataclass(frozen=True)
class Benchmark:
    """The outcome of one comparison."""

    comparison: Comparison
    timings: list[Timing]  # the baseline's comes first
    failures: list[tuple[Contender, Finding]]  # those that failed on the timing input, and so were not timed
    limit: Limit
    least_time_us: float  # that the limit allows for this shape
    bound: str  # whether "compute" or "memory" sets that time

    def document(self) -> dict[str, Any]:
        return {
            "shape": dict(self.comparison.shape),
            "table": self.comparison.table_match,
            "limit": {"time_us": self.least_time_us, "bound": self.bound, **asdict(self.limit)},
            "contenders": [asdict(timing) for timing in self.timings],
            "failed": [
                {"variant": contender.variant, "outcome": finding.outcome, "message": finding.message}
                for contender, finding in self.failures
            ],
        }


def bench(
    comparisons: Sequence[Comparison], device_type: type[Device], threads: int | None, progress: Progress
) -> tuple[Fingerprint, list[Benchmark]]:
    """Returns the device that was used, and the outcome of each comparison on it."""
    with open_pool(device_type, threads, progress=progress) as pool:
        device_kind = pool.device_kinds()[0]
        return device_kind.fingerprint, [_measure(pool, device_kind, comparison) for comparison in comparisons]


def _measure(pool: "Pool", device_kind: DeviceKind, comparison: Comparison) -> Benchmark:
    op, shape = comparison.op, comparison.shape
    experiment = Experiment(op, shape, comparison.accuracy)
    baseline, *others = comparison.contenders
    racing, failures = [baseline], []
    for contender in others:
        finding = pool.run(device_kind, experiment, CheckAt(contender.binary, shape))
        if finding.ok:
            racing.append(contender)
        else:
            failures.append((contender, finding))

    all_samples = pool.run(device_kind, experiment, Race([contender.binary for contender in racing]))
    if isinstance(all_samples, Finding):
        raise SearchError(f"timing at {shape} failed: {all_samples.message}")
    limit = pool.run(device_kind, experiment, MeasureLimit())
    if isinstance(limit, Finding):
        raise SearchError(f"measuring the device's limit at {shape} failed: {limit.message}")

    least_time_us, bound = limit.floor(op.costs.flops(shape), op.costs.traffic(shape))
    baseline_us, timings = statistics.median(all_samples[0]), []
    for contender, samples in zip(racing, all_samples, strict=True):
        time_us = statistics.median(samples)
        speedup, share = baseline_us / time_us, least_time_us / time_us
        timings.append(Timing(contender.role, contender.variant, time_us, spread(samples), speedup, share, samples))
    return Benchmark(comparison, timings, failures, limit, least_time_us, bound)
