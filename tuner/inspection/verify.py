"""Gates and times a table's kernels on this machine, for `tuner verify`. Nothing is built, stored or published."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from tuner.formatting import shape_text
from tuner.inspection.serving_rows import CannotRun, Service, ServingRows, Unused
from tuner.measure import promotion, timing
from tuner.measure.evaluator import Evaluator, TooBusy
from tuner.measure.experiment import Experiment
from tuner.measure.failures import Disqualified, Unloadable, Unsupported
from tuner.measure.preflight import require_fit
from tuner.runtime.lookup import orders_of
from tuner.store.table import Row
from tuner.store.trials import Finding, Outcome
from tuner.variants.errors import InputError, KernelError
from tuner.variants.load.devices import Device
from tuner.workers.errors import WorkError
from tuner.workers.lease import Lease
from tuner.workers.local import local_pool
from tuner.workers.progress import Progress

CLEARLY_SLOWER = 1.1  # a kernel is slow if it is proven to take more than this many times as long as the baseline
SLOW_RACES = 2  # in this many races in a row, so that a table of many rows does not fail by chance

# A row is `unchecked` if its kernel could not be tested, and `unused` if it has none or serves no call here.
Status = Literal["ok", "wrong", "slow", "unchecked", "undecided", "unused"]
FAILING = ("wrong", "slow", "unchecked")
_GRAVITY = (*FAILING, "undecided", "ok")


@dataclass(frozen=True)
class Verified:
    row: Row
    status: Status
    message: str = ""
    service: Service | None = None
    time_us: float | None = None  # this and the baseline's are for the storage order with the least speed-up
    baseline_us: float | None = None


def verify(
    rows: Sequence[Row],
    serving: ServingRows,
    progress: Progress,
    clock_for: Callable[[Device], timing.Clock] = timing.clock_for,
) -> list[Verified]:
    """`rows` are some or all of those that `serving` was made from. The results are in their order."""
    results: list[Verified] = []
    by_worker: dict[tuple[Device, int], list[Service]] = defaultdict(list)
    for row in rows:
        try:
            for service in serving.services_of(row):
                by_worker[service.device, service.threads].append(service)
        except Unused as reason:
            results.append(Verified(row, "unused", str(reason)))
        except (CannotRun, KernelError) as error:
            results.append(Verified(row, "unchecked", str(error)))
    for (device, threads), services in by_worker.items():
        with local_pool([device], threads, progress) as pool:
            for service in services:
                progress.note(f"verifying {service.op} at {shape_text(service.row.shape, service.row.op)}")
                experiment = Experiment(service.op, service.shape, service.accuracy, clock_for=clock_for)
                try:
                    with Lease(pool, pool.device_kinds()[0], experiment) as lease:
                        results.append(pool.complete(_verified(service, lease)))
                except (InputError, WorkError) as error:  # the shape is too big, or its inputs cannot be made here
                    results.append(Verified(service.row, "unchecked", str(error), service))
    places = {row.key: place for place, row in enumerate(rows)}
    return sorted(results, key=lambda each: places[each.row.key])


async def _verified(service: Service, lease: Lease) -> Verified:
    row, device = service.row, service.device
    require_fit(service.op, [service.shape], device.name, device.memory())
    baseline = await lease.run(Evaluator.gate, None)
    if not baseline.ok:
        return Verified(row, "unchecked", f"the baseline itself fails: {baseline.message}", service)
    gate = await lease.run(Evaluator.gate, row.binary)
    if not gate.ok:
        return _failed(service, gate)
    for end in service.ends:
        finding = await lease.run(Evaluator.check_range, row.binary, end)
        if not (finding.ok or isinstance(finding, Unsupported)):  # a call that it does not support goes to torch
            return _failed(service, finding, f"at {end}, in its range, ")

    if service.why_unused:
        return Verified(row, "unused", service.why_unused, service)
    timed = [await _timed(service, lease, order) for order in orders_of(row, service.op)]
    return min(timed, key=lambda each: (_GRAVITY.index(each.status), (each.baseline_us or 0) / (each.time_us or 1)))


async def _timed(service: Service, lease: Lease, order: int) -> Verified:
    row, slow_races, spoilt_races = service.row, 0, 0
    while spoilt_races < promotion.MOST_RACES:
        samples = await lease.run(Evaluator.race, [None, row.binary], order, brief=True)
        if isinstance(samples, TooBusy):
            spoilt_races, why = spoilt_races + 1, samples.message
            continue
        if isinstance(samples, Disqualified) and samples.index == promotion.BASELINE:
            return Verified(row, "unchecked", f"the baseline itself fails: {samples.message}", service)
        if isinstance(samples, Finding):
            return _failed(service, samples, "while it was timed, ")
        theirs, ours = samples
        time_us, baseline_us = statistics.median(ours), statistics.median(theirs)
        if promotion.beats([time * CLEARLY_SLOWER for time in theirs], ours):
            if (slow_races := slow_races + 1) == SLOW_RACES:
                message = f"it takes {time_us / baseline_us:.2f} times as long as torch"
                return Verified(row, "slow", message, service, time_us, baseline_us)
        elif promotion.is_conclusive([theirs, ours], 1, promotion.BASELINE):
            return Verified(row, "ok", "", service, time_us, baseline_us)
        else:
            slow_races, spoilt_races, why = 0, spoilt_races + 1, "its times were too noisy to show that it is ahead"
    return Verified(row, "undecided", why, service)


def _failed(service: Service, finding: Finding, where: str = "") -> Verified:
    says_nothing = isinstance(finding, Unloadable | Unsupported) or finding.outcome is Outcome.LOST
    status: Status = "unchecked" if says_nothing else "wrong"
    return Verified(service.row, status, where + finding.message, service)
