"""Gathers what the overview shows. The report is the overview with the pages of some shapes added."""

import itertools
import json
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tuner.service.pages.jobs import Activity, activity_of
from tuner.service.pages.op_totals import OpTotal, mean_speedup, op_totals
from tuner.service.pages.studies import StudyView, study_of
from tuner.service.pages.tables import ReleaseView, current_table, holds_of, latest_releases
from tuner.store import columns
from tuner.store.errors import DamageError
from tuner.store.races import key_of
from tuner.store.releases import Hold, Note
from tuner.store.saved_totals import read_saved_totals
from tuner.store.table import Key, Row, Table
from tuner.store.trials import Filter, Summary, Trial, TrialLog
from tuner.store.uploads import Total, Uploads

MOST_LISTED = 500  # rows of the table, and studies, on one page
MOST_REPORTED = 30  # studies that the report draws
MOST_DRAWN_IN_REPORT = 300  # trials in one plot
MOST_FAILURES = 50

T = TypeVar("T")


@dataclass(frozen=True)
class Overview:
    op: str | None  # if set, only this op's rows, studies and failures are listed
    table: Table
    table_problem: str
    note: Note | None
    holds: list[Hold]
    problems: list[str]  # the other files that cannot be read
    night: dict[str, Any] | None
    speedup: float | None
    ops: list[OpTotal]
    groups: list[list[Row]]  # the listed rows, under one heading each
    unlisted: int
    longest_bar: int
    study_of_row: dict[Key, int]
    summaries: list[Summary] | None  # None if the trial log cannot be read
    shown: list[Summary]
    studies: list[StudyView]  # only in the report
    failures: list[Trial]
    releases: list[ReleaseView]
    activity: Activity | None  # only on the live page


def overview_of(store: Path, *, live: bool, op: str | None = None, night_work: str = "") -> Overview:
    """If the trial log is damaged, a live page shows the rest and names the cause, but a report raises the error."""
    table, table_problem = current_table(store)
    problems: list[str] = []
    try:
        log = TrialLog(store)
        summaries: list[Summary] | None = [each for each in log.summaries() if op in (None, each.setting.op)]
        failures = log.find(Filter({"op": op}, failed=True), last=MOST_FAILURES)[::-1]
    except DamageError as error:
        if not live:
            raise
        summaries, failures = None, []
        problems.append(str(error))
    try:
        recorded: list[Total] = Uploads(store).totals()
    except DamageError as error:
        recorded = []
        problems.append(str(error))
    activity = activity_of(store, night_work) if live else None
    if activity and activity.problem:
        problems.append(activity.problem)

    rows = sorted((row for row in table.rows if op in (None, row.op)), key=_place_of)
    listed = sorted(_fair_share(rows, _group_of, MOST_LISTED), key=_place_of)
    shown = _fair_share(summaries or [], lambda each: each.setting.op, MOST_LISTED if live else MOST_REPORTED)
    return Overview(
        op=op,
        table=table,
        table_problem=table_problem,
        note=Note.of(table),
        holds=holds_of(store, table),
        problems=problems,
        night=last_night(store),
        speedup=mean_speedup(table.rows),
        ops=op_totals(table.rows, [*recorded, *read_saved_totals(store)]),
        groups=[list(group) for _, group in itertools.groupby(listed, key=_group_of)],
        unlisted=len(rows) - len(listed),
        longest_bar=math.ceil(max((row.baseline_us / row.time_us for row in listed), default=1) + 0.01),
        study_of_row=_study_of_each_row(listed, (summaries or []) if live else shown),
        summaries=summaries,
        shown=shown,
        studies=[] if live else [study_of(store, each.setting, table, MOST_DRAWN_IN_REPORT) for each in shown],
        failures=failures,
        releases=latest_releases(store),
        activity=activity,
    )


def last_night(store: Path) -> dict[str, Any] | None:
    """The record of the latest nightly run, or None if it is missing or damaged."""
    try:
        night: dict[str, Any] = json.loads((store / "night.json").read_bytes())
        columns.timestamp(night["started"])
        is_complete = (
            "status" in night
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
    return _group_of(row), list(json.loads(row.shape).values())[::-1], row.accuracy


def _fair_share(items: Sequence[T], group_of: Callable[[T], Hashable], most: int) -> list[T]:
    """Takes the first items of each group in turn, so that a large group cannot crowd out the others."""
    counters: dict[Hashable, itertools.count[int]] = {}
    turns = [next(counters.setdefault(group_of(item), itertools.count())) for item in items]
    return [items[index] for index in sorted(sorted(range(len(items)), key=turns.__getitem__)[:most])]


def _study_of_each_row(rows: Sequence[Row], summaries: Sequence[Summary]) -> dict[Key, int]:
    """A key has a study for each NVIDIA driver. A row gets that of its own driver, or else the latest."""
    latest = {key_of(each.setting): each.first_id for each in reversed(summaries)}
    by_driver = {(key_of(each.setting), each.setting.driver): each.first_id for each in reversed(summaries)}
    return {row.key: by_driver.get((row.key, row.driver), latest[row.key]) for row in rows if row.key in latest}
