"""The pages, live or as one file. They are HTML and inline SVG: no script, and nothing from the network."""

import functools
import itertools
import json
import math
import statistics
from pathlib import Path
from typing import Any

import jinja2

from tuner import formatting
from tuner.service.pages.studies import study_of
from tuner.store import columns
from tuner.store.database import timestamp
from tuner.store.errors import DamageError, TableError
from tuner.store.files import write_atomically
from tuner.store.jobs import Job, Jobs
from tuner.store.releases import Note, Releases
from tuner.store.table import Key, Table, changes, read_table
from tuner.store.trials import Filter, Summary, TrialLog

MOST_LISTED = 500  # rows, and likewise studies
MOST_REPORTED = 30  # studies drawn in one file
MOST_RELEASES, MOST_CHANGES, MOST_FAILURES, MOST_JOBS = 8, 50, 50, 10

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "time": formatting.time_text,
    "shape": formatting.shape_text,
    "first_line": formatting.first_line,
    "count": formatting.count,
}
_templates.filters["job_detail"] = lambda job: formatting.job_detail(vars(job))
_templates.filters["device"] = lambda each: formatting.device_text(each.device_name, each.threads)


def sign_in_page(problem: str = "") -> str:
    return _templates.get_template("sign_in.html").render(problem=problem)


def overview_page(store: Path) -> str:
    return _overview(store, live=True)


def study_page(store: Path, number: int) -> str | None:
    log = TrialLog(store)
    summary = next((each for each in log.summaries() if each.first_id == number), None)
    return _templates.get_template("study.html").render(study=study_of(log, summary)) if summary else None


def write_report(store: Path, path: Path) -> None:
    write_atomically(path, _overview(store, live=False).encode(errors="replace"))


def current_table(store: Path) -> tuple[Table, str]:
    """The table, or an empty one and what is wrong."""
    path = Releases(store).current_path
    return _table(path) if path.exists() else (Table(), "")


def last_night(store: Path) -> dict[str, Any] | None:
    """None if there is no record of one that can be shown."""
    try:
        night: dict[str, Any] = json.loads((store / "night.json").read_bytes())
        columns.moment(night["started"])
        lists = all(isinstance(night[name], list) for name in ("results", "skipped", "errors", "remarks"))
        whole = (
            lists and "status" in night and all({"shape", "device", "why"} <= set(each) for each in night["skipped"])
        )
    except (OSError, ValueError, TypeError, LookupError):
        return None
    return night if whole else None


def _overview(store: Path, *, live: bool) -> str:
    """A live page shows what it can, with the cause of what is missing. A report is whole, or is not written."""
    log, (table, problem) = TrialLog(store), current_table(store)
    log_problem = queue_problem = ""
    try:
        summaries, failures = log.summaries(), log.find(Filter(failed=True), last=MOST_FAILURES)[::-1]
    except DamageError as error:
        if not live:
            raise
        summaries, failures, log_problem = [], [], str(error)
    try:
        jobs: list[Job] = Jobs(store).latest(MOST_JOBS) if live else []
    except DamageError as error:
        jobs, queue_problem = [], str(error)
    shown = summaries[: MOST_LISTED if live else MOST_REPORTED]
    links = {each.first_id: f"/studies/{each.first_id}" if live else f"#study-{each.first_id}" for each in shown}
    rows = sorted(
        table.rows, key=lambda row: (row.op, row.device_name, row.threads, list(json.loads(row.shape).values())[::-1])
    )
    gains = [row.baseline_us / row.time_us for row in rows]
    return _templates.get_template("overview.html").render(
        live=live,
        now=timestamp(),
        table=table,
        problems=[each for each in (problem, log_problem, queue_problem) if each],
        has_log=not log_problem,
        night=last_night(store),
        groups=[
            list(group)
            for _, group in itertools.groupby(
                rows[:MOST_LISTED], key=lambda row: (row.op, row.device_name, row.threads)
            )
        ],
        unlisted=max(0, len(rows) - MOST_LISTED),
        mean_gain=statistics.geometric_mean(gains) if gains else None,
        axis=math.ceil(max(gains, default=1) + 0.01),
        row_links={_key(each): links[each.first_id] for each in reversed(shown)},
        links=links,
        summaries=summaries,
        shown=shown,
        studies=[] if live else [study_of(log, each, MOST_LISTED) for each in shown],
        failures=failures,
        releases=_releases(Releases(store)),
        most_changes=MOST_CHANGES,
        jobs=jobs,
    )


def _key(summary: Summary) -> Key:
    return Key(*(getattr(summary.setting, name) for name in Key._fields))


def _releases(releases: Releases) -> list[dict[str, Any]]:
    """The latest first, each against the one kept before it."""
    numbers = releases.numbers()
    found = []
    for before, number in list(itertools.pairwise([None, *numbers]))[: -MOST_RELEASES - 1 : -1]:
        table, problem = _table(releases.path(number or 0))
        earlier = _table(releases.path(before))[0] if before else Table()
        listed = [] if problem or (before is None and number != 1) else changes(earlier, table)
        found.append(
            {"number": number, "before": before, "note": Note.of(table), "problem": problem, "changes": listed}
        )
    return found


def _table(path: Path) -> tuple[Table, str]:
    try:
        file = path.stat()
    except OSError as error:  # it has just been pruned
        return Table(), f"{path}: {error.strerror}"
    return _read(path, file.st_ino, file.st_mtime_ns)


@functools.lru_cache(MOST_RELEASES + 2)
def _read(path: Path, inode: int, modified: int) -> tuple[Table, str]:
    try:
        table = read_table(path)
    except TableError as error:
        return Table(), str(error)
    return Table(table.rows, table.release, table.note), ""
