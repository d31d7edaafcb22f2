"""One night: spend a budget where programs spend their time, publish what is proven, prune, and report."""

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
from tuner.service.planning import Demand, demand_of, plan
from tuner.store.database import timestamp
from tuner.store.errors import StoreError
from tuner.store.files import write_atomically
from tuner.store.releases import Releases
from tuner.store.trials import TrialLog
from tuner.variants.build.ninja import prune_cache
from tuner.variants.errors import BuildError, InputError, MachineError

EXPLORING = 0.7  # of a shape's time; the rest is for its finals
MOST_LATE_FAILURES = 3  # past its budget, a night with no result tries on until so many shapes have failed


@dataclass
class Night:
    started: str = field(default_factory=timestamp)
    seconds: float = 0.0
    release: int | None = None
    results: list[tuple[Result, str]] = field(default_factory=list)  # each with why it was tuned
    skipped: list[dict[str, str]] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    pruned: dict[str, int] = field(default_factory=dict)
    report: str | None = None

    @property
    def status(self) -> Literal["improved", "unchanged", "failed"]:
        return "failed" if self.errors else "unchanged" if self.release is None else "improved"

    def document(self) -> dict[str, Any]:
        results = [result.document() | {"why": why} for result, why in self.results]
        return {"format_version": 1, "status": self.status, **vars(self), "results": results}


def run_night(config: Config, store: Path, progress: Progress) -> Night:
    """Bad input raises before anything starts. After that, a failure costs only its own shape or device."""
    night, start, releases = Night(), time.monotonic(), Releases(store)
    demand = demand_of(config, store, night.remarks.append)
    try:
        published, winners = releases.current().rows, Winners(store, "a night")
        TrialLog(store).create()
        if not (demand.listed or demand.recorded or published):
            night.remarks.append("there is nothing to tune: list shapes or suites in the file, or record a workload")
        else:
            with winners.published_if_cut_off(progress):
                for place, name in enumerate(config.devices):
                    share = (start + config.budget - time.monotonic()) / (len(config.devices) - place)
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
    name: str,
    config: Config,
    store: Path,
    demand: Demand,
    deadline: float,
    winners: Winners,
    night: Night,
    progress: Progress,
) -> None:
    device_type = device_type_of(name, config.ray_address)
    with open_pool(device_type, config.threads, config.ray_address, progress) as pool:
        rows = Releases(store).current().rows
        tasks = [(rig, task) for rig in pool.device_kinds() for task in plan(config, demand, rig, rows)]
        failed = 0
        for place, (rig, task) in enumerate(tasks):
            where, left = {"shape": str(task.shape), "device": rig.fingerprint.name}, deadline - time.monotonic()
            try:
                require_fit(config.op, [task.shape], rig.fingerprint.name, rig.memory)
            except InputError as error:
                night.skipped.append(where | {"why": str(error)})
                continue
            if left <= 0 and (night.results or failed >= MOST_LATE_FAILURES):
                night.skipped.append(where | {"why": "the budget was spent"})
                continue
            # What a shape leaves over, or overruns by, goes to or comes from those after it.
            seconds = EXPLORING * left * task.weight / sum(later.weight for _, later in tasks[place:])
            request = Request(
                config.op, (task.shape,), store, device_type, accuracy=config.accuracy, budget_s=max(seconds, 1e-3)
            )
            try:
                night.results.append((winners.tune(pool, request, task.shape, rig, progress), task.why))
            except (InputError, SearchError) as error:
                night.errors.append(f"{task.shape} on {rig.fingerprint.name}: {error}")
                failed += 1
