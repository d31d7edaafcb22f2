"""A nightly run, or "night": it tunes the planned shapes, publishes the winners, prunes old files and reports."""

import json
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

from tuner.search.errors import SearchError
from tuner.search.request import Progress, Request, Result, Undecided
from tuner.search.run import device_type_of, open_pool
from tuner.search.winners import Winners
from tuner.search.work import Work
from tuner.service.config import Config
from tuner.service.pages import write_report
from tuner.service.planning import Demand, belongs_to, demand_of, plan
from tuner.store.database import timestamp
from tuner.store.errors import StoreError
from tuner.store.files import write_atomically
from tuner.store.releases import Releases
from tuner.store.saved_totals import write_saved_totals
from tuner.store.trials import TrialLog
from tuner.store.undecided import UndecidedLog
from tuner.variants.build.ninja import prune_cache
from tuner.variants.errors import BuildError, InputError, MachineError
from tuner.workers.terms import Terms


@dataclass
class Night:
    """What a nightly run did. The field names are those of `night.json`."""

    op: str  # this and the dtype are those of the listed shapes; each result names its own
    dtype: str
    started: str = field(default_factory=timestamp)
    seconds: float = 0.0
    release: int | None = None
    results: list[tuple[Result, str]] = field(default_factory=list)  # each with the reason that it was tuned
    skipped: list[dict[str, str]] = field(default_factory=list)
    undecided: list[Undecided] = field(default_factory=list)
    withdrawn: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    pruned: dict[str, int] = field(default_factory=dict)
    report: str | None = None

    @property
    def status(self) -> Literal["improved", "unchanged", "undecided", "failed"]:
        if self.errors:
            return "failed"
        if self.undecided:
            return "undecided"
        return "unchanged" if self.release is None else "improved"

    def document(self) -> dict[str, Any]:
        results = [result.document() | {"why": why} for result, why in self.results]
        undecided = [each.document() for each in self.undecided]
        return {"format_version": 1, "status": self.status, **vars(self), "results": results, "undecided": undecided}


def run_night(config: Config, store: Path, progress: Progress) -> Night:
    """Bad input raises before anything starts. A later failure affects only its own shape or device."""
    night = Night(config.op.name, config.op.precision.name)
    start, releases = time.monotonic(), Releases(store)
    demand = demand_of(config, store, night.remarks.append)
    winners = Winners(store, "a night")
    work = Work(winners, progress)
    try:
        has_rows = any(belongs_to(op, row) for row in releases.current().rows for op in config.tuned_ops)
        TrialLog(store).create()
        tuned = {(op.name, op.precision.name) for op in config.tuned_ops}
        has_undecided = any((key.op, key.dtype) in tuned for key in UndecidedLog(store).shapes(()))
        if not (demand.listed or demand.recorded or has_rows or has_undecided):
            only = f" for {config.op}" if config.tuned_ops == [config.op] else ""
            night.remarks.append(
                f"there is nothing to tune{only}: list shapes or suites in the configuration, or record a workload"
            )
        else:
            with winners.published_if_cut_off(progress):
                for position, name in enumerate(config.devices):
                    share = (start + config.budget - time.monotonic()) / (len(config.devices) - position)
                    try:
                        night.remarks += _tune_on(name, config, store, demand, time.monotonic() + share, work, progress)
                    except (BuildError, InputError, MachineError, SearchError) as error:
                        night.errors.append(f"{name}: {error}")
        night.release = winners.publish(progress)
        night.pruned = {
            "releases": len(releases.prune(config.keep_releases)),
            "builds": prune_cache(config.keep_builds_days),
        }
    except StoreError as error:
        night.errors.append(str(error))
    night.results = [(result, task.why) for task, result in work.results]
    night.skipped = [each.document() for each in work.skipped]
    night.undecided, night.withdrawn = work.undecided, winners.withdrawn
    night.errors += map(str, work.failed)
    night.seconds = round(time.monotonic() - start, 1)
    try:
        night.report = str(config.report or store / "report.html")
        write_atomically(store / "night.json", json.dumps(night.document(), indent=2).encode())
        write_saved_totals(store, demand.saved)
        write_report(store, Path(night.report))
    except StoreError as error:
        night.report = None
        if str(error) not in night.errors:
            night.errors.append(str(error))
    return night


def _tune_on(
    device_name: str, config: Config, store: Path, demand: Demand, deadline: float, work: Work, progress: Progress
) -> list[str]:
    """Works through the plan for one of the configured devices, and returns any remarks."""
    device_type, terms = device_type_of(device_name, config.ray_address), Terms(config.max_devices, deadline=deadline)
    with open_pool(device_type, config.threads, config.ray_address, progress, terms) as pool:
        request = Request(config.op, (), store, device_type, accuracy=config.accuracy)
        rows = Releases(store).current().rows
        planner = partial(plan, config, demand, rows=rows, undecided=UndecidedLog(store).shapes(rows))
        work.run(pool, planner, request, deadline)
        return pool.closing_remarks()
