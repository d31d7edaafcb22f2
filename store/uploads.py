"""The workloads that programs have sent to the daemon, and the totals of the saved ones that the last night read."""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from tuner.store.columns import read_fields
from tuner.store.database import Database, timestamp
from tuner.store.files import write_atomically
from tuner.store.rows import as_stored
from tuner.values import Sizes

FORMAT_VERSION = 1
KEPT_DAYS = 30
MOST_KEPT = 200_000  # uses; beyond that, the oldest are deleted
_SAVED_TOTALS = "night-workloads.json"

_SCHEMA = """
CREATE TABLE uses (
    workload TEXT NOT NULL, received TEXT NOT NULL, op TEXT NOT NULL, dtype TEXT NOT NULL, device TEXT NOT NULL,
    shape TEXT NOT NULL, match TEXT NOT NULL, calls INTEGER NOT NULL, time_us REAL NOT NULL
);
CREATE INDEX uses_by_workload ON uses (workload);
CREATE INDEX uses_by_age ON uses (received);
"""


class Total(NamedTuple):
    """The time of all the uses that agree on the other fields."""

    op: str
    dtype: str
    device: str
    shape: Sizes
    match: str
    time_us: float


class Uploads(Database):
    def __init__(self, store: Path) -> None:
        super().__init__(store / "workloads.sqlite", "the uploaded workloads", FORMAT_VERSION, _SCHEMA)

    def replace(self, workload: str, uses: Sequence[tuple[Total, int]]) -> None:
        """Each use is a total and its number of calls. A program sends its counts so far, so they replace its last."""

        def store(database: sqlite3.Connection) -> None:
            database.execute("DELETE FROM uses WHERE workload = ? OR received < ?", [workload, _oldest_kept()])
            rows = [(workload, timestamp(), *total[:-1], calls, total.time_us) for total, calls in uses]
            database.executemany("INSERT INTO uses VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
            newest_to_delete = "SELECT rowid FROM uses ORDER BY rowid DESC LIMIT 1 OFFSET ?"
            database.execute(f"DELETE FROM uses WHERE rowid <= ({newest_to_delete})", [MOST_KEPT])

        self._write_repairing_indexes(store)

    def totals(self) -> list[Total]:
        """The uses of all workloads, added up."""
        query = (
            "SELECT op, dtype, device, shape, match, total(time_us) AS time_us FROM uses NOT INDEXED "
            "WHERE received >= ? AND uses.time_us BETWEEN 0 AND 1e18 GROUP BY 1, 2, 4, 3, 5"
        )
        return _undamaged(self._read(query, [_oldest_kept()]))


def write_saved_totals(store: Path, totals: Sequence[Total]) -> None:
    """The pages show them, and know nothing of the files that they came from."""
    stored = [list(as_stored(each._asdict()).values()) for each in totals]
    write_atomically(store / _SAVED_TOTALS, json.dumps(stored, separators=(",", ":"), ensure_ascii=False).encode())


def read_saved_totals(store: Path) -> list[Total]:
    """A missing or damaged file has none. The next night writes it again."""
    try:
        totals = _undamaged(Total(*each)._asdict() for each in json.loads((store / _SAVED_TOTALS).read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError):
        return []
    return [each for each in totals if 0 <= each.time_us <= 1e18]


def _undamaged(rows: Iterable[Any]) -> list[Total]:
    return [Total(**fields) for fields, fault in (read_fields(Total, row) for row in rows) if not fault]


def _oldest_kept() -> str:
    return timestamp(datetime.now(UTC) - timedelta(days=KEPT_DAYS))
