"""Keeps the result of each shape that a search has finished, until the search ends.

If the search is interrupted, the next run takes these results and does not time the finalists again.
"""

import contextlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tuner.store.database import Database
from tuner.store.rows import Key, Row, as_stored, parsed

FORMAT_VERSION = 1

_SCHEMA = """
CREATE TABLE finals (
    key TEXT PRIMARY KEY, basis TEXT NOT NULL, rival TEXT NOT NULL, changed INTEGER NOT NULL, noisy INTEGER NOT NULL,
    row TEXT NOT NULL, binary BLOB, binary_sha256 TEXT
);
"""


@dataclass(frozen=True)
class Finished:
    row: Row  # the winner
    changed: bool  # whether it is to be published
    noisy: bool  # whether its races decided nothing, in which case it is not taken over
    basis: str  # a digest of the limits, the candidates and the trials that it was chosen from
    rival: str  # the hash of the binary that served the shape then, or empty for the baseline


class FinalsLog(Database):
    def __init__(self, store: Path) -> None:
        super().__init__(store / "finals.sqlite", "the log of finished shapes", FORMAT_VERSION, _SCHEMA)

    def add(self, finished: Finished) -> None:
        row = finished.row
        text = json.dumps({**as_stored(vars(row)), "binary": None})
        values = (json.dumps(row.key.stored()), finished.basis, finished.rival, finished.changed, finished.noisy, text)
        self.create()
        with self._writing() as database:
            database.execute(
                "REPLACE INTO finals VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (*values, row.binary, row.binary_sha256)
            )

    def find(self, key: Key, basis: str) -> Finished | None:
        """Returns None for a damaged record too. The only cost is that the shape's finals are run again."""
        for record in self._read("SELECT * FROM finals WHERE key = ? AND basis = ?", (json.dumps(key.stored()), basis)):
            with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError):
                row = Row(**parsed(json.loads(record["row"])) | {"binary": record["binary"]})
                if row.key == key and row.binary_sha256 == record["binary_sha256"]:
                    return Finished(row, bool(record["changed"]), bool(record["noisy"]), basis, record["rival"])
        return None

    def forget(self, keys: Iterable[Key]) -> None:
        if self.path.exists():
            with self._writing() as database:
                database.executemany("DELETE FROM finals WHERE key = ?", [[json.dumps(key.stored())] for key in keys])
