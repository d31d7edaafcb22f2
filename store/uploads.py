"""The workloads that programs have sent to the daemon."""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from tuner.store import columns
from tuner.store.database import Database, timestamp
from tuner.store.workloads import Use

FORMAT_VERSION = 1
KEPT_DAYS = 30
MOST_KEPT = 200_000  # uses; beyond that, the oldest are deleted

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
    shape: str
    match: str
    time_us: float


class Uploads(Database):
    """Here a use's shape is canonical JSON, and not text such as 8x2048."""

    def __init__(self, store: Path) -> None:
        super().__init__(store / "workloads.sqlite", "the uploaded workloads", FORMAT_VERSION, _SCHEMA)

    def replace(self, workload: str, uses: Sequence[Use]) -> None:
        """A program sends its counts so far, so a later upload takes the place of its earlier one."""

        def store(database: sqlite3.Connection) -> None:
            database.execute("DELETE FROM uses WHERE workload = ? OR received < ?", [workload, _oldest_kept()])
            rows = [(workload, timestamp(), *astuple(use)) for use in uses]
            database.executemany("INSERT INTO uses VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
            newest_to_delete = "SELECT rowid FROM uses ORDER BY rowid DESC LIMIT 1 OFFSET ?"
            database.execute(f"DELETE FROM uses WHERE rowid <= ({newest_to_delete})", [MOST_KEPT])

        self._write_repairing_indexes(store)

    def time_spent(self, op: str, dtype: str) -> list[tuple[str, str, float]]:
        """Returns each shape and device with its total microseconds. A damaged use is left out."""
        totals: dict[tuple[str, str], float] = defaultdict(float)
        for use in self._totals("op = ? AND dtype = ?", [op, dtype]):
            totals[use.shape, use.device] += use.time_us
        return [(shape, device, time_us) for (shape, device), time_us in totals.items()]

    def totals(self) -> list[Total]:
        """The uses of all workloads, added up. A damaged use is left out."""
        return self._totals("TRUE", [])

    def _totals(self, condition: str, values: list[str]) -> list[Total]:
        query = (
            "SELECT op, dtype, device, shape, match, total(time_us) FROM uses NOT INDEXED "
            f"WHERE {condition} AND received >= ? AND time_us BETWEEN 0 AND 1e18 GROUP BY 1, 2, 4, 3, 5"
        )
        return [
            Total(op, dtype, device, shape, str(match), time_us)
            for op, dtype, device, shape, match, time_us in self._read(query, [*values, _oldest_kept()])
            if all(isinstance(text, str) for text in (op, dtype, device, shape)) and columns.is_shape(shape)
        ]


def _oldest_kept() -> str:
    return timestamp(datetime.now(UTC) - timedelta(days=KEPT_DAYS))
