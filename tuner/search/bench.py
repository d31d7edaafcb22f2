"""Races the contenders of a comparison in a device worker, for `tuner bench`. Nothing is stored or published."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from tuner.measure.contenders import Comparison, Contender
from tuner.measure.experiment import Experiment
from tuner.measure.limits import Limit
from tuner.measure.noise import spread
from tuner.measure.timing import Samples
from tuner.search.cluster.calls import CheckAt, MeasureDeviceTimes, MeasureLimit, Race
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
    device_time_us: float | None  # None on the CPU, and where it cannot be measured: see measure/device_time.py


@dataclass(frozen=True)
class Benchmark:
    """The outcome of one comparison."""

    comparison: Comparison
    timings: list[Timing]  # the baseline's comes first
    failures: list[tuple[Contender, Finding]]  # those that failed on the timing input, and so were not timed
    limit: Limit
    least_time_us: float  # that the limit allows for this shape
    bound: str  # whether "compute" or "memory" sets that time
    on_gpu: bool

    def document(self) -> dict[str, Any]:
        contenders = [asdict(timing) for timing in self.timings]
        if not self.on_gpu:
            for contender in contenders:
                del contender["device_time_us"]
        return {
            "shape": dict(self.comparison.shape),
            "table": self.comparison.table_match,
            "limit": {"time_us": self.least_time_us, "bound": self.bound, **asdict(self.limit)},
            "contenders": contenders,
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
        return device_kind.fingerprint, [bench_on(pool, device_kind, comparison) for comparison in comparisons]


def bench_on(pool: "Pool", device_kind: DeviceKind, comparison: Comparison) -> Benchmark:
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

    binaries = [contender.binary for contender in racing]
    all_samples = pool.run(device_kind, experiment, Race(binaries))
    if isinstance(all_samples, Finding):
        raise SearchError(f"timing at {shape} failed: {all_samples.message}")
    device_times_us = pool.run(device_kind, experiment, MeasureDeviceTimes(binaries))
    if isinstance(device_times_us, Finding):
        raise SearchError(f"measuring device time at {shape} failed: {device_times_us.message}")
    limit = pool.run(device_kind, experiment, MeasureLimit())
    if isinstance(limit, Finding):
        raise SearchError(f"measuring the device's limit at {shape} failed: {limit.message}")

    least_time_us, bound = limit.floor(op.costs.flops(shape), op.costs.traffic(shape))
    baseline_us, timings = statistics.median(all_samples[0]), []
    for contender, samples, device_us in zip(racing, all_samples, device_times_us, strict=True):
        time_us = statistics.median(samples)
        speedup, share = baseline_us / time_us, least_time_us / time_us
        timings.append(
            Timing(contender.role, contender.variant, time_us, spread(samples), speedup, share, samples, device_us)
        )
    return Benchmark(comparison, timings, failures, limit, least_time_us, bound, device_kind.fingerprint.kind == "cuda")
