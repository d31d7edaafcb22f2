"""A nightly run, or "night": it tunes the planned shapes, publishes the winners, prunes old files and reports."""

import json
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

from tuner.search.request import Report, Settings
from tuner.search.run import Plan, tune
from tuner.service.config import Config
from tuner.service.pages import write_report
from tuner.service.planning import agenda_of, belongs_to, plan
from tuner.store.database import timestamp
from tuner.store.errors import StoreError
from tuner.store.files import write_atomically
from tuner.store.releases import Releases
from tuner.store.undecided import UndecidedLog
from tuner.store.uploads import write_saved_totals
from tuner.variants.build.ninja import prune_cache
from tuner.workers.progress import Progress


@dataclass(kw_only=True)
class Night(Report):
    """What a nightly run did. The field names are those of `night.json`."""

    op: str  # this and the dtype are those of the listed shapes; each result names its own
    dtype: str
    started: str = field(default_factory=timestamp)
    seconds: float = 0.0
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
        return {"format_version": 1, "status": self.status, **super().document()}


def run_night(config: Config, store: Path, progress: Progress) -> Night:
    """Bad input raises before anything starts. A later failure affects only its own shape or device."""
    night = Night(op=config.op.name, dtype=config.op.precision.name)
    start, releases = time.monotonic(), Releases(store)
    agenda = agenda_of(config, store, night.remarks.append)
    settings = Settings(
        store,
        accuracy=config.accuracy,
        total_s=config.budget,
        ray_address=config.ray_address,
        max_devices=config.max_devices,
    )
    try:
        has_rows = any(belongs_to(op, row) for row in releases.current().rows for op in config.tuned_ops)
        tuned = {(op.name, op.precision.name) for op in config.tuned_ops}
        has_undecided = any((key.op, key.dtype) in tuned for key in UndecidedLog(store).shapes(()))
        plans = [Plan(device, config.threads, partial(plan, config, agenda, store)) for device in config.devices]
        if not (agenda.listed or agenda.recorded or has_rows or has_undecided):
            plans, only = [], f" for {config.op}" if config.tuned_ops == [config.op] else ""
            night.remarks.append(
                f"there is nothing to tune{only}: list shapes or suites in the configuration, or record a workload"
            )
        tune(plans, settings, progress, night)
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
        write_saved_totals(store, agenda.saved)
        write_report(store, Path(night.report))
    except StoreError as error:
        night.report = None
        if str(error) not in night.errors:
            night.errors.append(str(error))
    return night
