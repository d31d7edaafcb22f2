"""The workloads that programs have sent to the daemon."""

import sqlite3
from collections.abc import Sequence
from dataclasses import astuple
from datetime import UTC, datetime, timedelta
from pathlib import Path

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


class Uploads(Database):
    """Here a use's shape is canonical JSON, and not text such as 8x2048."""

    _text_factory = staticmethod(columns.text_or_bytes)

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
        query = (
            "SELECT shape, device, total(time_us) FROM uses NOT INDEXED "
            "WHERE op = ? AND dtype = ? AND received >= ? AND time_us BETWEEN 0 AND 1e18 GROUP BY 1, 2"
        )
        return [
            (shape, device, time_us)
            for shape, device, time_us in self._read(query, [op, dtype, _oldest_kept()])
            if isinstance(shape, str) and columns.is_shape(shape) and isinstance(device, str)
        ]


def _oldest_kept() -> str:
    return timestamp(datetime.now(UTC) - timedelta(days=KEPT_DAYS))
