"""The daemon's job queue, and the time at which its schedule last queued a nightly run."""

import contextlib
import json
import sqlite3
from collections import Counter
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from tuner.store.columns import Column, Timestamp, one_of, read_fields
from tuner.store.database import Database, timestamp
from tuner.values import Sizes

FORMAT_VERSION = 1
IMPLIED_DTYPE = "float32"  # the dtype of a stored search that names none
MOST_QUEUED = 100
MOST_STARTS = 5  # a job fails once the daemon has died this many times while running it

_SCHEMA = """
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY, kind TEXT NOT NULL, request TEXT NOT NULL, state TEXT NOT NULL,
    created TEXT NOT NULL, started TEXT, finished TEXT, starts INTEGER NOT NULL DEFAULT 0,
    progress TEXT NOT NULL DEFAULT '{}', result TEXT NOT NULL DEFAULT 'null', error TEXT
);
CREATE INDEX jobs_by_state ON jobs (state);
CREATE TABLE schedule (rule TEXT PRIMARY KEY, since TEXT NOT NULL);
"""


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


def _is_sendable(found: object) -> bool:
    """Raises for NaN and for half a surrogate pair, which `json.loads` accepts and the API cannot send."""
    json.dumps(found, allow_nan=False, ensure_ascii=False).encode()
    return isinstance(found, dict)


def _is_request(found: Any) -> bool:
    """Checks only what a list of jobs shows. The job's own process checks the rest."""
    shapes, ranges = found.get("shapes", []), found.get("ranges", [])
    is_listed = isinstance(shapes, list) and isinstance(ranges, list) and all(isinstance(each, str) for each in ranges)
    return _is_sendable(found) and is_listed and all(map(Sizes.parse, shapes))


def _is_result(found: Any) -> bool:
    return found is None or (_is_sendable(found) and "release" in found and all(map(_is_win, found.get("results", ()))))


def _is_win(found: Any) -> bool:
    Sizes.parse(json.dumps(found["shape"]))  # raises unless it is a shape
    return bool(found["variant"] and min(found["time_us"], found["baseline_us"]) > 0)


@dataclass(frozen=True)
class Job:
    id: int
    kind: Annotated[str, one_of(("search", "nightly"))]
    request: Annotated[dict[str, Any], Column("a request", _is_request, is_json=True)]
    state: State
    created: Timestamp
    started: Timestamp | None
    finished: Timestamp | None
    starts: int  # how often it was started, not counting starts that a clean stop of the daemon ended
    progress: Annotated[dict[str, Any], Column("a report of progress", _is_sendable, is_json=True)]
    result: Annotated[dict[str, Any] | None, Column("a result", _is_result, is_json=True)]
    error: str | None


NO_PROGRESS = {"shape": "", "trials": 0, "most": 0, "doing": ""}
_FIELDS = [each.name for each in fields(Job)]
_ENDED = (State.DONE, State.FAILED, State.CANCELLED)
_HAS_ENDED = f"coalesce(state, '') IN {tuple(map(str, _ENDED))}"
# Queries read the rows and not the index, because the two disagree after a bad byte in an indexed value.
_SELECT = f"SELECT {', '.join(_FIELDS)} FROM jobs NOT INDEXED"


class Jobs(Database):
    """A job whose row is damaged reads as failed, with the cause as its error. Other jobs still run."""

    def __init__(self, store: Path) -> None:
        super().__init__(store / "jobs.sqlite", "the job queue", FORMAT_VERSION, _SCHEMA)

    def add(self, kind: str, request: dict[str, Any]) -> Job | None:
        """Queues a job, or returns None if the queue is full."""
        with self._writing() as database:
            (waiting,) = database.execute("SELECT count(*) FROM jobs WHERE state = 'queued'").fetchone()
            return _insert(database, kind, request) if waiting < MOST_QUEUED else None

    def get(self, number: int) -> Job | None:
        rows = self._read(f"{_SELECT} WHERE id = ?", [number])
        return _decode(rows[0]) if rows else None

    def latest(self, count: int, *, ended: bool = False) -> list[Job]:
        """The latest to be added, or else the latest to have ended, come first."""
        which = f"WHERE {_HAS_ENDED} ORDER BY finished DESC, started IS NULL," if ended else "ORDER BY"
        query = f"{_SELECT} {which} id DESC LIMIT ?"
        return list(map(_decode, self._read(query, [count])))

    def unfinished(self) -> list[Job]:
        """The jobs that are not stored as ended, oldest first."""
        return list(map(_decode, self._read(f"{_SELECT} WHERE NOT {_HAS_ENDED} ORDER BY id")))

    def counts(self) -> dict[str, int]:
        """The number of jobs in each state."""
        ended = self._read(f"SELECT state, count(*) FROM jobs NOT INDEXED WHERE {_HAS_ENDED} GROUP BY state")
        return Counter(dict(ended)) + Counter(job.state for job in self.unfinished())

    def claim(self) -> Job | None:
        """Marks the oldest waiting job as running, and returns it."""
        number = next((job.id for job in self.unfinished() if job.state is State.QUEUED), None)
        settings = "state = 'running', started = ?, starts = starts + 1, error = NULL"
        return self.get(number) if number and self._change(number, settings, [timestamp()], "queued") else None

    def report(self, number: int, **parts: object) -> None:
        """The job's own process writes its `progress`, `result` and `error`. Only the daemon changes its state."""
        values = [_storable(value) if name == "error" else json.dumps(value) for name, value in parts.items()]
        self._change(number, ", ".join(f"{name} = ?" for name in parts), values, "running")

    def finish(self, number: int, state: State, error: str | None = None) -> None:
        """Ends a job, unless it has already ended. If the job reported an error itself, that one is kept."""
        settings = "state = ?, finished = ?, error = coalesce(error, ?)"
        self._change(number, settings, [state, timestamp(), _storable(error)], "queued", "running")

    def put_back(self, number: int) -> None:
        """Queues a running job again when the daemon stops cleanly. That start does not count towards MOST_STARTS."""
        self._change(number, "state = 'queued', starts = starts - 1", [], "running")

    def recover(self) -> None:
        """Queues again any job that was running when a daemon died, and records the failure of damaged jobs."""
        for job in self.unfinished():
            if job.state is State.FAILED:
                self._change(job.id, "state = 'failed', finished = ?, error = ?", [timestamp(), job.error])
            elif job.state is State.RUNNING and job.starts >= MOST_STARTS:
                self.finish(job.id, State.FAILED, f"the daemon died {MOST_STARTS} times while it ran")
            elif job.state is State.RUNNING:
                self._change(job.id, "state = 'queued'", [], "running")

    def last_scheduled(self, rule: str, now: datetime) -> datetime:
        """When this cron rule last queued a run. A new rule, or one with a damaged time, counts from now."""
        for (since,) in self._read("SELECT since FROM schedule WHERE rule = ?", [rule]):
            with contextlib.suppress(ValueError, TypeError):  # a time with no zone cannot be compared
                if (moment := datetime.fromisoformat(since)) < now + timedelta(days=1):
                    return moment
        with self._writing() as database:
            database.execute("DELETE FROM schedule")
            database.execute("INSERT INTO schedule VALUES (?, ?)", [rule, timestamp(now)])
        return now

    def queue_nightly(self, now: datetime) -> None:
        """Queues a nightly run, unless one is already waiting or running."""
        with self._writing() as database:
            database.execute("UPDATE schedule SET since = ?", [timestamp(now)])
            pending = "SELECT 1 FROM jobs WHERE kind = 'nightly' AND state IN ('queued', 'running')"
            if not database.execute(pending).fetchone():
                _insert(database, "nightly", {})

    def _change(self, number: int, settings: str, values: list[Any], *states: str) -> bool:
        """Updates the job, and says whether it did. If any `states` are given, the job must be in one of them."""
        condition = f" AND state IN ({', '.join('?' * len(states))})" if states else ""
        query = f"UPDATE jobs NOT INDEXED SET {settings} WHERE id = ?{condition}"
        return self._write_repairing_indexes(
            lambda database: database.execute(query, [*values, number, *states]).rowcount > 0
        )


def _storable(error: object) -> str | None:
    """Replaces what UTF-8 cannot encode, since a message may quote a file name in another encoding."""
    return None if error is None else str(error).encode(errors="replace").decode()


def _insert(database: sqlite3.Connection, kind: str, request: dict[str, Any]) -> Job:
    query = "INSERT INTO jobs (kind, request, state, created) VALUES (?, ?, 'queued', ?)"
    number = database.execute(query, [kind, json.dumps(request), timestamp()]).lastrowid
    return _decode(database.execute(f"{_SELECT} WHERE id = ?", [number]).fetchone())


def _decode(row: sqlite3.Row) -> Job:
    found, fault = read_fields(Job, row)
    if found.get("progress"):
        found["progress"] = NO_PROGRESS | found["progress"]
    if fault:
        blank = dict.fromkeys(_FIELDS) | {"kind": "unknown", "request": {}, "created": "", "starts": 0, "progress": {}}
        state = found["state"] if found.get("state") in _ENDED else State.FAILED
        found = blank | found | {"state": state, "error": f"the job is damaged: {fault}"}
    return Job(**found | {"id": row["id"]})
