"""Gathers what the overview shows. The report is the overview with the pages of some shapes added."""

import itertools
import json
import math
from collections.abc import Callable, Hashable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from tuner.service.pages.charts import grouped
from tuner.service.pages.jobs import Activity
from tuner.service.pages.op_totals import mean_speedup, op_totals
from tuner.service.pages.studies import StudyView
from tuner.service.pages.tables import current_table, holds_of, latest_releases
from tuner.store.errors import DamageError
from tuner.store.releases import Note
from tuner.store.table import Key, Row
from tuner.store.trials import Filter, Summary, Trial, TrialLog
from tuner.store.uploads import Uploads, read_saved_totals

MOST_LISTED = 500  # rows of the table, and studies, on one page
MOST_REPORTED, MOST_LIVE_REPORTED = 30, 100  # studies that the report draws; it goes further for those of live rows
MOST_DRAWN_IN_REPORT = 300  # trials in one plot
MOST_FAILURES = 50

T = TypeVar("T")


class Overview:
    """With `op`, only that op's rows, studies and failures are listed.

    If the trial log is damaged, a live page shows the rest and names the cause, but a report raises the error.
    """

    def __init__(self, store: Path, *, live: bool, op: str | None = None, night_work: str = "") -> None:
        table, self.table_problem = current_table(store)
        self.op, self.table, self.note, self.holds = op, table, Note.of(table), holds_of(store, table)
        self.night, self.releases = last_night(store), latest_releases(store)
        self.beside_torch = [row for row in table.rows if row.kind != "triton"]
        self.speedup = mean_speedup(self.beside_torch)
        self.problems: list[str] = []  # of the other files that cannot be read
        self.summaries: list[Summary] | None = None  # if the trial log can be read
        self.failures: list[Trial] = []
        self.errors: dict[tuple[Key, str], float] = {}
        of_any_op: list[Summary] = []
        try:
            of_any_op, self.errors = TrialLog(store).summaries(), TrialLog(store).gate_errors(op)
            summaries = [each for each in of_any_op if op in (None, each.setting.op)]
            self.failures = TrialLog(store).find(Filter({"op": op}, failed=True), last=MOST_FAILURES)[::-1]
            self.summaries = summaries
        except DamageError as error:
            if not live:
                raise
            self.problems.append(str(error))
        recorded = read_saved_totals(store)
        try:
            recorded += Uploads(store).totals()
        except DamageError as error:
            self.problems.append(str(error))
        self.ops = op_totals(table.rows, recorded)
        self.activity = Activity(store, night_work) if live else None
        if self.activity and self.activity.problem:
            self.problems.append(self.activity.problem)

        rows = sorted((row for row in table.rows if op in (None, row.op)), key=_place_of)
        listed, summaries = _fair_share(rows, _group_of, MOST_LISTED), self.summaries or []
        self.groups, self.unlisted = list(grouped(listed, _group_of).values()), len(rows) - len(listed)
        self.longest_bar = math.ceil(max((row.baseline_us / row.time_us for row in listed), default=1) + 0.01)
        self.shown = _fair_share(summaries, _op_of, MOST_LISTED) if live else _reported(summaries, table.rows)
        self.study_of = _study_of_each_key(table.rows, of_any_op if live else self.shown)
        self.studies = [StudyView(store, each.setting, table, MOST_DRAWN_IN_REPORT) for each in self.shown if not live]


def last_night(store: Path) -> dict[str, Any] | None:
    """The record of the latest nightly run, or None if it is missing or damaged."""
    try:
        night: dict[str, Any] = json.loads((store / "night.json").read_bytes())
        is_complete = (
            datetime.fromisoformat(night["started"]).tzinfo
            and "status" in night
            and all(isinstance(night[name], list) for name in ("results", "skipped", "errors", "remarks"))
            and all({"shape", "device", "why"} <= set(each) for each in night["skipped"])
        )
    except (OSError, ValueError, TypeError, LookupError):
        return None
    return night if is_complete else None


def _group_of(row: Row) -> tuple[str, str, str, int]:
    """Rows that agree on these are listed under one heading."""
    return row.op, row.dtype, row.device_name, row.threads


def _place_of(row: Row) -> tuple[object, ...]:
    return _group_of(row), list(row.shape.values())[::-1], row.accuracy


def _fair_share(items: Sequence[T], group_of: Callable[[T], Hashable], most: int) -> list[T]:
    """Takes the first items of each group in turn, so that a large group cannot crowd out the others."""
    counters: dict[Hashable, itertools.count[int]] = {}
    turns = [next(counters.setdefault(group_of(item), itertools.count())) for item in items]
    return [items[index] for index in sorted(sorted(range(len(items)), key=turns.__getitem__)[:most])]


def _op_of(summary: Summary) -> str:
    return summary.setting.op


def _reported(summaries: Sequence[Summary], rows: Sequence[Row]) -> list[Summary]:
    live = {(row.key, row.driver) for row in rows}
    by_liveness = grouped(summaries, lambda each: (each.setting.key, each.setting.driver) in live)
    first = _fair_share(by_liveness.get(True, []), _op_of, MOST_LIVE_REPORTED)
    return first + _fair_share(by_liveness.get(False, []), _op_of, max(MOST_REPORTED - len(first), 0))


def _study_of_each_key(rows: Sequence[Row], summaries: Sequence[Summary]) -> dict[Key, int]:
    """A key has a study for each NVIDIA driver. It gets that of its row's driver, or else the latest."""
    live = {(row.key, row.driver) for row in rows}
    latest = {each.setting.key: each.first_id for each in reversed(summaries)}
    of_rows = (each for each in summaries if (each.setting.key, each.setting.driver) in live)
    return latest | {each.setting.key: each.first_id for each in of_rows}
