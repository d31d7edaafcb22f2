"""The shapes that a search left undecided, which the next `tuner tune` or night tries again."""

import json
from collections.abc import Collection, Iterable

from tuner.store.columns import read_fields
from tuner.store.database import timestamp
from tuner.store.rows import Key, Row
from tuner.store.trials import KEY, KEY_COLUMNS, OF_KEY, LaterTable

NOISY_ROW = "the race behind its row was too noisy to decide"
QUIET_SPREAD = 0.25  # samples with a larger spread cannot show a small lead

_TABLE = f"undecided ({KEY_COLUMNS}, why TEXT NOT NULL, created TEXT NOT NULL, PRIMARY KEY ({KEY}))"
_FIELD = "CASE WHEN json_valid(race) THEN json_extract(race, '$.{}') END"  # of a race


class UndecidedLog(LaterTable):
    def add(self, key: Key, why: str) -> None:
        with self._writing() as database:
            database.execute(f"CREATE TABLE IF NOT EXISTS {_TABLE}")
            database.execute("REPLACE INTO undecided VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", [*key, why, timestamp()])

    def forget(self, keys: Iterable[Key]) -> None:
        if self._has("undecided"):
            with self._writing() as database:
                database.executemany(f"DELETE FROM undecided WHERE {OF_KEY}", keys)

    def shapes(self, rows: Iterable[Row]) -> dict[Key, str]:
        """Why each key is undecided, given the table's rows. A row that has come since, as by a merge, decides it."""
        tuned = {row.key: row for row in rows}
        found = dict.fromkeys(self.noisy_rows(tuned.values()), NOISY_ROW)
        for row in self._select(f"{KEY}, why, created", "undecided"):
            fields, fault = read_fields(Key, row)
            if not fault and not ((key := Key(**fields)) in tuned and tuned[key].tuned_at > str(row["created"])):
                found[key] = str(row["why"])
        return found

    def noisy_rows(self, rows: Collection[Row]) -> set[Key]:
        """The keys of the rows that an undecided race made or last kept. Tables in the first format hold such rows.

        Such a race made only rows of torch. Where it is not in this log, the row's own spread is all that can tell.
        """
        what = f"{KEY}, row_tuned_at, {_FIELD.format('reason')}, max(id)"
        latest = f"WHERE row_tuned_at IN (SELECT value FROM json_each(?)) GROUP BY {KEY}, row_tuned_at"
        races = self._select(what, "races", latest, [json.dumps([row.tuned_at for row in rows])])
        reasons = {(Key.parse(key), tuned_at): reason for *key, tuned_at, reason, _ in races}

        def is_noisy(row: Row) -> bool:
            reason = reasons.get((row.key, row.tuned_at))
            return reason == "noise" if reason else row.binary is None and row.spread > QUIET_SPREAD

        return {row.key for row in rows if is_noisy(row)}

    def unwatched_until(self, key: Key) -> str:
        """When an undecided race last made or kept a row for the key, or "" if none has.

        The machine was busy then, and whatever ran that race did not drop the disturbed samples of its trials.
        """
        noisy = f"WHERE {OF_KEY} AND row_tuned_at != '' AND {_FIELD.format('reason')} = 'noise'"
        return max((str(at or "") for (at,) in self._select(_FIELD.format("created"), "races", noisy, key)), default="")
