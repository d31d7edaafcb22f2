"""A nightly run, or "night": it tunes the planned shapes, publishes the winners, prunes old files and reports."""

import json
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tuner.measure.preflight import require_fit
from tuner.search.errors import SearchError
from tuner.search.request import Progress, Request, Result
from tuner.search.run import device_type_of, open_pool
from tuner.search.winners import Winners
from tuner.service.config import Config
from tuner.service.pages import write_report
from tuner.service.planning import Demand, Task, belongs_to, demand_of, plan
from tuner.store.database import timestamp
from tuner.store.errors import StoreError
from tuner.store.files import write_atomically
from tuner.store.releases import Releases
from tuner.store.trials import TrialLog
from tuner.variants.build.ninja import prune_cache
from tuner.variants.errors import BuildError, InputError, MachineError

EXPLORATION_SHARE = 0.7  # a shape explores for this part of its time, and the rest is for its finals
# A night that has no result yet goes on past its budget, until this many shapes have failed.
MOST_LATE_FAILURES = 3


@dataclass
class Night:
    """What a nightly run did. The field names are those of `night.json`."""

    op: str
    dtype: str
    started: str = field(default_factory=timestamp)
    seconds: float = 0.0
    release: int | None = None
    results: list[tuple[Result, str]] = field(default_factory=list)  # each with the reason that it was tuned
    skipped: list[dict[str, str]] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    pruned: dict[str, int] = field(default_factory=dict)
    report: str | None = None

    @property
    def status(self) -> Literal["improved", "unchanged", "failed"]:
        if self.errors:
            return "failed"
        return "unchanged" if self.release is None else "improved"

    def skip(self, task: Task, device: str, why: str) -> None:
        op = task.op
        self.skipped.append(
            {"op": op.name, "dtype": op.precision.name, "shape": str(task.shape), "device": device, "why": why}
        )

    def document(self) -> dict[str, Any]:
        results = [result.document() | {"why": why} for result, why in self.results]
        return {"format_version": 1, "status": self.status, **vars(self), "results": results}


def run_night(config: Config, store: Path, progress: Progress) -> Night:
    """Bad input raises before anything starts. A later failure affects only its own shape or device."""
    night = Night(config.op.name, config.op.precision.name)
    start, releases = time.monotonic(), Releases(store)
    demand = demand_of(config, store, night.remarks.append)
    try:
        has_rows = any(belongs_to(config.op, row) for row in releases.current().rows)
        winners = Winners(store, "a night")
        TrialLog(store).create()
        if not (demand.listed or demand.recorded or has_rows):
            night.remarks.append(
                f"there is nothing to tune for {night.op} in {night.dtype}: "
                "list shapes or suites in the configuration, or record a workload"
            )
        else:
            with winners.published_if_cut_off(progress):
                for position, name in enumerate(config.devices):
                    share = (start + config.budget - time.monotonic()) / (len(config.devices) - position)
                    try:
                        _tune_on(name, config, store, demand, time.monotonic() + share, winners, night, progress)
                    except (BuildError, InputError, MachineError, SearchError) as error:
                        night.errors.append(f"{name}: {error}")
        night.release = winners.publish(progress)
        night.pruned = {
            "releases": len(releases.prune(config.keep_releases)),
            "builds": prune_cache(config.keep_builds_days),
        }
    except StoreError as error:
        night.errors.append(str(error))
    night.seconds = round(time.monotonic() - start, 1)
    try:
        night.report = str(config.report or store / "report.html")
        write_atomically(store / "night.json", json.dumps(night.document(), indent=2).encode())
        write_report(store, Path(night.report))
    except StoreError as error:
        night.report = None
        if str(error) not in night.errors:
            night.errors.append(str(error))
    return night


def _tune_on(
    device_name: str,
    config: Config,
    store: Path,
    demand: Demand,
    deadline: float,
    winners: Winners,
    night: Night,
    progress: Progress,
) -> None:
    """Works through the plan for one of the configured devices, and adds what happens to `night`."""
    device_type = device_type_of(device_name, config.ray_address)
    with open_pool(device_type, config.threads, config.ray_address, progress) as pool:
        rows = Releases(store).current().rows
        tasks = [(kind, task) for kind in pool.device_kinds() for task in plan(config, demand, kind, rows)]
        failures = 0
        for position, (kind, task) in enumerate(tasks):
            device, seconds_left = kind.fingerprint.name, deadline - time.monotonic()
            try:
                require_fit(task.op, [task.shape], device, kind.memory)
            except InputError as error:
                night.skip(task, device, str(error))
                continue
            if seconds_left <= 0 and (night.results or failures >= MOST_LATE_FAILURES):
                night.skip(task, device, "the budget was spent")
                continue
            # If a shape finishes early, the remaining shapes share its spare time. If it runs over, they get less.
            share = task.weight / sum(remaining.weight for _, remaining in tasks[position:])
            budget_s = max(EXPLORATION_SHARE * share * seconds_left, 1e-3)
            request = Request(task.op, (task.shape,), store, device_type, accuracy=config.accuracy, budget_s=budget_s)
            try:
                night.results.append((winners.tune(pool, request, task.shape, kind, progress), task.why))
            except (InputError, SearchError) as error:
                night.errors.append(f"{task.op.name} in {task.op.precision} at {task.shape} on {device}: {error}")
                failures += 1
