"""The trial log, a SQLite file with one row for each trial. A trial builds, checks and times one variant."""

import contextlib
import json
import sqlite3
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from tuner.store.columns import Column, read_fields
from tuner.store.database import Database, timestamp
from tuner.store.rows import Key
from tuner.values import ACCURACIES, Accuracy, Sizes

T = TypeVar("T")

FORMAT_VERSION = 1
# For the later tables: a key's columns, their declarations, and a condition on them.
KEY = ", ".join(Key._fields)
KEY_COLUMNS = ", ".join(f"{name} {'INTEGER' if name == 'threads' else 'TEXT'} NOT NULL" for name in Key._fields)
OF_KEY = " AND ".join(f"{name} = ?" for name in Key._fields)

_SCHEMA = """
CREATE TABLE trials (
    id INTEGER PRIMARY KEY, created TEXT NOT NULL,
    op TEXT NOT NULL, shape TEXT NOT NULL, dtype TEXT NOT NULL, accuracy TEXT NOT NULL,
    device TEXT NOT NULL, device_name TEXT NOT NULL, target TEXT NOT NULL, threads INTEGER NOT NULL,
    driver TEXT NOT NULL, toolchain TEXT NOT NULL, source_hash TEXT NOT NULL,
    variant TEXT NOT NULL, params TEXT NOT NULL,
    outcome TEXT NOT NULL, message TEXT NOT NULL, time_us REAL, samples_us TEXT NOT NULL,
    error REAL, residual REAL, build_s REAL
);
CREATE INDEX trials_by_setting
    ON trials (op, shape, dtype, accuracy, device, device_name, target, threads, driver, outcome);
"""
_PARAMS = Column("parameters", lambda found: all(isinstance(each, int | str) for each in found.values()), is_json=True)
_TIMES = Column("a list of times", lambda us: type(us) is list and all(0 <= n < 1e30 for n in us), tuple, is_json=True)


class Outcome(StrEnum):
    OK = "ok"
    WRONG = "wrong"  # it ran, and failed a check
    BUILD_ERROR = "build_error"
    LAUNCH_ERROR = "launch_error"  # it did not load, or returned an error
    CRASH = "crash"
    HANG = "hang"
    LOST = "lost"  # its worker disappeared, and the variant is not known to be the cause


@dataclass(frozen=True)
class Setting:
    """The problem that a trial was given, and the device that it ran on."""

    op: str
    shape: Sizes
    dtype: str
    accuracy: Accuracy
    device: str
    device_name: str
    target: str
    threads: int
    driver: str  # the NVIDIA driver's version, on a GPU

    @property
    def key(self) -> Key:
        return Key.of(self)


@dataclass(frozen=True)
class Finding:
    """The result of a trial."""

    outcome: Outcome
    message: str = ""  # the cause of a failure
    samples_us: Annotated[tuple[float, ...], _TIMES] = ()
    error: float | None = None  # the worst error seen, as a share of the gate's limit
    residual: float | None = None  # set only for a variant that reached the finals

    @property
    def ok(self) -> bool:
        return self.outcome is Outcome.OK

    @property
    def time_us(self) -> float | None:
        return statistics.median(self.samples_us) if self.ok and self.samples_us else None


@dataclass(frozen=True)
class Trial:
    setting: Setting
    variant: str
    params: Annotated[dict[str, Any], _PARAMS]
    toolchain: str
    source_hash: str
    finding: Finding
    build_s: float | None = None
    created: str = field(default_factory=timestamp)
    id: int | None = None  # set by the log

    @property
    def point(self) -> dict[str, Any]:
        """Its family and parameters, which locate it in a search space that has several families."""
        return {"family": family_in(self.variant), **self.params}


@dataclass(frozen=True)
class Filter:
    """Selects the trials that match every field that is set."""

    equal: dict[str, object] = field(default_factory=dict)  # by column; None matches anything
    shapes: Sequence[Sizes] = ()
    name_has: str = ""  # part of the device's name, in any case
    variant_has: str = ""
    failed: bool = False
    ids: Collection[int] | None = None

    def sql(self) -> tuple[str, list[object]]:
        """Returns a WHERE condition and the values for its placeholders."""
        equal = {name: value for name, value in self.equal.items() if value is not None}
        tests = [f"{name} = ?" for name in equal] + ["instr(lower(device_name), ?)", "instr(variant, ?)"]
        if self.shapes:
            tests.append(f"shape IN ({', '.join('?' * len(self.shapes))})")
        if self.failed:
            tests.append("outcome != 'ok'")
        values = [*equal.values(), self.name_has.lower(), self.variant_has, *self.shapes]
        if self.ids is not None:
            tests.append("id IN (SELECT value FROM json_each(?))")
            values.append(json.dumps(list(self.ids)))
        return " AND ".join(tests), values


@dataclass(frozen=True)
class Summary:
    """The counts of all the trials that have one setting."""

    setting: Setting
    trials: int
    failed: int
    first_id: int  # the pages use it as the id of the study


class Outline(NamedTuple):
    """Enough of a trial to decide whether to read the rest."""

    id: int
    variant: str
    time_us: float | None  # None if it failed


def family_in(variant: str) -> str:
    """The family's name in a variant's id."""
    return variant.partition("/")[2].partition("/")[0]


_SETTING = [each.name for each in fields(Setting)]
_JSON_COLUMNS = {"shape": "{", "params": "{", "samples_us": "["}  # the JSON columns, and the first character of each
_COLUMNS = ["id", "created", *_SETTING, "toolchain", "source_hash", "variant", "params", "build_s", "time_us"]
_COLUMNS += [each.name for each in fields(Finding)]
# A SQL condition with those checks of the columns that SQLite can make quickly.
_PLAUSIBLE = " AND ".join(
    [
        f"outcome IN {tuple(map(str, Outcome))} AND accuracy IN {ACCURACIES} AND typeof(threads) = 'integer'",
        *(f"json_valid({name}) AND unicode({name}) = {ord(start)}" for name, start in _JSON_COLUMNS.items()),
    ]
)


class TrialLog(Database):
    """Reading a damaged trial raises DamageError, which names it."""

    def __init__(self, store: Path) -> None:
        super().__init__(store / "trials.sqlite", "the trial log", FORMAT_VERSION, _SCHEMA)

    def create(self) -> None:
        """Also refuses a damaged log before a search starts, since writing to it could lose more trials."""
        super().create()
        self._check_pages("quick_check")

    def verify(self) -> None:
        """Checks the file's structure, and then reads every trial."""
        super().verify()
        for row in self._every_row("trials", ", ".join(_COLUMNS)):
            self._decode(row)
            self._record(Outline, row)

    def add(self, trial: Trial) -> Trial:
        values = {**vars(trial), **vars(trial.setting), **_encode(trial.finding), "params": json.dumps(trial.params)}
        with self._writing() as database:
            marks = ", ".join(f":{name}" for name in _COLUMNS)
            cursor = database.execute(f"INSERT INTO trials ({', '.join(_COLUMNS)}) VALUES ({marks})", values)
        return replace(trial, id=cursor.lastrowid)

    def amend(self, trial: Trial, finding: Finding) -> None:
        """Replaces a trial's finding, once the full accuracy check has been run on its variant."""
        values = _encode(finding)
        with self._writing() as database:
            settings = ", ".join(f"{name} = :{name}" for name in values)
            database.execute(f"UPDATE trials SET {settings} WHERE id = :id", {**values, "id": trial.id})

    def find(self, only: Filter | None = None, *, last: int | None = None, **equal: object) -> list[Trial]:
        """Returns the matching trials, oldest first. Keywords such as `op=name` are short for `Filter(equal=...)`."""
        return [self._decode(row) for row in self._select(", ".join(_COLUMNS), only or Filter(equal), last)]

    def documents(self, only: Filter, last: int | None = None) -> list[str]:
        """Each trial as a JSON object. SQLite writes them several times faster than Python would."""
        pairs = ", ".join(f"'{name}', {f'json({name})' if name in _JSON_COLUMNS else name}" for name in _COLUMNS)
        rows = self._select(f"id, CASE WHEN {_PLAUSIBLE} THEN json_object({pairs}) END", only, last)
        for number, document in rows:
            if not isinstance(document, str):
                self.find(id=number)  # raises an error that names the damaged column
                raise self._damage_error(f"trial {number} cannot be read")
        return [document for _, document in rows]

    def outlines(self, setting: Setting) -> list[Outline]:
        """All the trials of a setting, oldest first. This is many times quicker than `find`."""
        where, values = Filter(vars(setting)).sql()
        time_us = "CASE WHEN outcome = 'ok' AND time_us BETWEEN 1e-30 AND 1e30 THEN time_us END"
        rows = self._read(f"SELECT id, variant, {time_us} FROM trials WHERE {where} ORDER BY id", values)
        return [Outline(number, str(variant), time) for number, variant, time in rows]

    def gate_errors(self, op: str | None = None) -> dict[tuple[Key, str], float]:
        """For each key and variant that has passed the gate, its worst error there, as a share of the limit."""
        where, values = Filter({"op": op}).sql()
        query = (
            f"SELECT {KEY}, variant, error FROM trials WHERE {where} AND residual NOT NULL AND error BETWEEN 0 AND 1"
        )
        errors = {}
        for *key, variant, error in self._read(f"{query} ORDER BY id", values):
            with contextlib.suppress(ValueError, TypeError):  # a damaged trial is named when it is read whole
                errors[Key.parse(key), variant] = error
        return errors

    def count(self, only: Filter) -> int:
        where, values = only.sql()
        return sum(count for (count,) in self._read(f"SELECT count(*) FROM trials WHERE {where}", values))

    def outcome_counts(self) -> dict[tuple[str, str, str], int]:
        """The number of trials for each op, dtype and outcome. A trial is left out if one of these is damaged."""
        rows = self._read("SELECT op, dtype, outcome, count(*) FROM trials GROUP BY op, dtype, outcome")
        return {row[:3]: row[3] for row in rows if all(isinstance(label, str) for label in row[:3])}

    def summaries(self) -> list[Summary]:
        """One summary for each setting, the most recently tried first."""
        names = ", ".join(_SETTING)
        query = f"SELECT {names}, count(*), sum(outcome IS NOT 'ok'), min(id), max(id) AS id FROM trials"
        rows = self._read(f"{query} GROUP BY {names} ORDER BY max(id) DESC")
        return [Summary(self._record(Setting, row), *row[-4:-1]) for row in rows]

    def _select(self, what: str, only: Filter, last: int | None) -> list[Any]:
        where, values = only.sql()
        chosen = f"SELECT id FROM trials WHERE {where} ORDER BY id DESC LIMIT ?"
        # A trial that the index lists and the table has lost comes back as nulls, and so is noticed.
        query = f"SELECT {what} FROM ({chosen}) LEFT JOIN trials USING (id) ORDER BY id"
        return self._read(query, [*values, last or -1])

    def _record(self, record: type[T], row: sqlite3.Row, **more: object) -> T:
        values, fault = read_fields(record, row)
        if fault:
            raise self._damage_error(f"trial {row['id']}: {fault}", ("trials", row["id"]))
        return record(**values, **more)

    def _decode(self, row: sqlite3.Row) -> Trial:
        return self._record(Trial, row, setting=self._record(Setting, row), finding=self._record(Finding, row))


class LaterTable(Database):
    """A table in the trial log's file that its first row adds.

    A log without the table has no such row, and a package that knows nothing of the table ignores it. So the file's
    format version is the same either way.
    """

    def __init__(self, store: Path) -> None:
        super().__init__(TrialLog(store).path, "the trial log", FORMAT_VERSION, "")

    def create(self) -> None:
        TrialLog(self.path.parent).create()

    def _has(self, table: str) -> bool:
        return bool(self._read("SELECT 1 FROM sqlite_master WHERE name = ?", [table]))

    def _select(self, what: str, table: str, rest: str = "", values: Sequence[object] = ()) -> list[Any]:
        return self._read(f"SELECT {what} FROM {table} {rest}", values) if self._has(table) else []


def _encode(finding: Finding) -> dict[str, Any]:
    return {**vars(finding), "samples_us": json.dumps(finding.samples_us), "time_us": finding.time_us}
