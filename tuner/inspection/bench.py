"""Races the contenders of a comparison in a device worker, for `tuner bench`. Nothing is stored or published."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tuner.inspection.contenders import Comparison, Contender
from tuner.measure.evaluator import Evaluator, TooBusy
from tuner.measure.experiment import Experiment
from tuner.measure.limits import Limit
from tuner.measure.noise import spread
from tuner.measure.timing import Samples
from tuner.store.trials import Finding
from tuner.variants.load.devices import Device, Fingerprint
from tuner.workers.device_kind import DeviceKind
from tuner.workers.errors import UndecidedError, WorkError
from tuner.workers.lease import Lease
from tuner.workers.local import local_pool
from tuner.workers.pool import Pool
from tuner.workers.progress import Progress, Unfinished


@dataclass(frozen=True)
class Timing:
    role: str
    variant: str
    time_us: float  # the median of the samples
    spread: float
    speedup: float  # over the baseline
    share_of_limit: float | None  # the least time that the device allows, divided by this time
    samples_us: Samples
    device_time_us: float | None  # None on the CPU, and where it cannot be measured: see measure/device_time.py


@dataclass(frozen=True)
class Benchmark:
    """What came of one comparison."""

    comparison: Comparison
    timings: list[Timing]  # the baseline's comes first
    failures: list[tuple[Contender, Finding]]  # those that failed on the timing input, and so were not timed
    limit: Limit | None  # it and all that follows from it are None if the machine was too busy to measure it
    least_time_us: float | None  # that the limit allows for this shape
    bound: str | None  # whether "compute" or "memory" sets that time
    on_gpu: bool

    def document(self) -> dict[str, Any]:
        contenders = [asdict(timing) for timing in self.timings]
        if not self.on_gpu:
            for contender in contenders:
                del contender["device_time_us"]
        return {
            "shape": dict(self.comparison.shape),
            "table": self.comparison.table_match,
            "limit": self.limit and {"time_us": self.least_time_us, "bound": self.bound, **asdict(self.limit)},
            "contenders": contenders,
            "failed": [
                {"variant": contender.variant, "outcome": finding.outcome, "message": finding.message}
                for contender, finding in self.failures
            ],
        }


def bench_all(
    comparisons: Sequence[Comparison], device: Device, threads: int | None, progress: Progress
) -> tuple[Fingerprint, list[Benchmark], list[Unfinished]]:
    """Returns the device as its worker saw it, the benchmarks, and the shapes that it was too busy for."""
    benchmarks, undecided = [], []
    with local_pool([device], threads, progress) as pool:
        (device_kind,) = pool.device_kinds()
        for each in comparisons:
            try:
                benchmarks.append(pool.complete(bench_on(pool, device_kind, each)))
            except UndecidedError as error:
                undecided.append(Unfinished(each.op, each.shape, device_kind.fingerprint.name, str(error)))
    return device_kind.fingerprint, benchmarks, undecided


async def bench_on(pool: Pool, device_kind: DeviceKind, comparison: Comparison) -> Benchmark:
    """Raises UndecidedError if the machine is too busy to time the contenders."""
    op, shape = comparison.op, comparison.shape
    baseline, *others = comparison.contenders
    with Lease(pool, device_kind, Experiment(op, shape, comparison.accuracy)) as lease:
        checked = [(each, await lease.run(Evaluator.check_at, each.binary, shape)) for each in others]
        racing = [baseline, *(each for each, finding in checked if finding.ok)]
        binaries = [contender.binary for contender in racing]
        all_samples = await lease.run_when_quiet(Evaluator.race, binaries, patched=False)  # the limit is the op's alone
        if isinstance(all_samples, Finding):
            raise WorkError(f"timing at {shape} failed: {all_samples.message}")
        if isinstance(device_times_us := await lease.run_when_quiet(Evaluator.device_times, binaries), Finding):
            raise WorkError(f"measuring device time at {shape} failed: {device_times_us.message}")
        if isinstance(measured := await lease.run(Evaluator.limit), Finding) and not isinstance(measured, TooBusy):
            raise WorkError(f"measuring the device's limit at {shape} failed: {measured.message}")

    failures = [(each, finding) for each, finding in checked if not finding.ok]
    limit = measured if isinstance(measured, Limit) else None  # its probes are long, so they need more quiet
    least_time_us, bound = limit.floor(op.costs.flops(shape), op.costs.traffic(shape)) if limit else (None, None)
    baseline_us, timings = statistics.median(all_samples[0]), []
    for contender, samples, device_us in zip(racing, all_samples, device_times_us, strict=True):
        time_us = statistics.median(samples)
        speedup, share = baseline_us / time_us, least_time_us and least_time_us / time_us
        timings.append(
            Timing(contender.role, contender.variant, time_us, spread(samples), speedup, share, samples, device_us)
        )
    return Benchmark(comparison, timings, failures, limit, least_time_us, bound, device_kind.fingerprint.kind == "cuda")
