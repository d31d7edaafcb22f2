"""Writes trials as Optuna studies in a SQLite file, for optuna-dashboard and Optuna's other tools."""

import contextlib
import functools
import itertools
import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    IntDistribution,
    distribution_to_json,
    json_to_distribution,
)
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.pool import StaticPool

from tuner.formatting import device_text, shape_text
from tuner.store.axis_columns import axis_columns
from tuner.store.errors import FileError
from tuner.store.trials import Setting, Trial

MOST_EXPORTED = 200_000  # trials
_MARK = "exported_by"  # the user attribute that tells our studies from others in the file


def write_studies(path: Path, trials: Sequence[Trial]) -> int:
    """Writes one study for each setting, and returns how many.

    An earlier export is brought up to date in place. Nothing is deleted and no id changes, because the dashboard keeps
    a user's notes and artifacts under the ids of studies and trials.
    """
    by_setting: dict[Setting, list[Trial]] = defaultdict(list)
    for trial in trials:
        by_setting[trial.setting].append(trial)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with _storage(path) as (storage, database):
        existing = {study.study_name: study.user_attrs for study in storage.get_all_studies()}
        for name in map(_name, by_setting):
            if existing.get(name, {_MARK: ""}).get(_MARK) is None:
                raise FileError(f"{path} has a study named {name!r} that this command did not write")
        for setting, group in by_setting.items():
            if _name(setting) not in existing:
                _create_study(storage, setting)
            with database:
                _write_trials(database, storage.get_study_id_from_name(_name(setting)), group)
    return len(by_setting)


@contextlib.contextmanager
def _storage(path: Path) -> Iterator[tuple[optuna.storages.RDBStorage, sqlite3.Connection]]:
    """Yields two ways into a copy of the file in memory. At the end, the copy is written back in one transaction."""
    try:
        with (
            contextlib.closing(sqlite3.connect(path, timeout=10)) as file,
            contextlib.closing(sqlite3.connect(":memory:", check_same_thread=False)) as memory,
        ):
            tables = {name for (name,) in file.execute("SELECT name FROM sqlite_master")}
            if tables and "studies" not in tables:
                raise FileError(f"{path} is a database, but not one of Optuna's")
            version = file.execute("PRAGMA data_version").fetchone()
            file.backup(memory)
            options = {"creator": lambda: memory, "poolclass": StaticPool}
            yield optuna.storages.RDBStorage("sqlite://", engine_kwargs=options), memory
            if file.execute("PRAGMA data_version").fetchone() != version:
                raise FileError(f"another program changed {path} during the export, so it is left as it is")
            memory.backup(file, progress=_give_up_if_locked)
    except (sqlite3.Error, SQLAlchemyError, optuna.exceptions.OptunaError, RuntimeError) as error:
        raise FileError(f"cannot write studies to {path}: {error}") from None


def _give_up_if_locked(status: int, remaining: int, total: int) -> None:
    """Python would retry for ever."""
    if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        raise sqlite3.OperationalError("another program has locked it")


def _name(setting: Setting) -> str:
    shape, device = shape_text(setting.shape, setting.op), device_text(setting.device_name, setting.threads)
    return " ".join(
        filter(None, [setting.op, setting.dtype, shape, setting.accuracy, device, setting.target, setting.driver])
    )


def _create_study(storage: optuna.storages.RDBStorage, setting: Setting) -> None:
    study = optuna.create_study(storage=storage, study_name=_name(setting), direction="minimize")
    about = {_MARK: "variant-tuner", "objective": "time_us", **vars(setting)}
    about |= {axis: size for axis, (size,) in axis_columns([setting.shape], about).items()}
    for name, value in about.items():
        study.set_user_attr(name, value)


def _write_trials(database: sqlite3.Connection, study: int, trials: Sequence[Trial]) -> None:
    """Writes to Optuna's tables, which have not changed since its version 3.2. Its own way takes 30 ms for a trial."""

    def put(table: str, **values: object) -> int:
        query = f"REPLACE INTO {table} ({', '.join(values)}) VALUES ({', '.join('?' * len(values))})"
        return database.execute(query, list(values.values())).lastrowid or 0

    rows, points = _exported(database, study)
    (last,) = database.execute("SELECT coalesce(max(number), -1) FROM trials WHERE study_id = ?", [study]).fetchone()
    numbers = itertools.count(last + 1)
    for trial in trials:
        finding, moment = trial.finding, _in_utc(trial.created)
        state = "FAIL" if finding.time_us is None else "COMPLETE"
        if row := rows.get((json.dumps(trial.id), json.dumps(trial.variant), moment)):  # the gate may have amended it
            database.execute("UPDATE trials SET state = ? WHERE trial_id = ?", [state, row])
            database.execute("DELETE FROM trial_values WHERE trial_id = ?", [row])
        else:
            times = {"datetime_start": moment, "datetime_complete": moment}
            row = put("trials", study_id=study, number=next(numbers), state=state, **times)
        points[row] = dict(trial.point)
        if finding.time_us is not None:
            put("trial_values", trial_id=row, objective=0, value=finding.time_us, value_type="FINITE")
        about = {"id": trial.id, "variant": trial.variant, "outcome": finding.outcome, "message": finding.message}
        for name, value in about.items():
            put("trial_user_attributes", trial_id=row, key=name, value_json=json.dumps(value))

    values_of: dict[str, set[int | str]] = defaultdict(set)
    for point in points.values():
        for name, level in point.items():
            values_of[name].add(level)
    distributions = {name: _distribution(values) for name, values in values_of.items()}
    described = {name: distribution_to_json(distribution) for name, distribution in distributions.items()}
    for row, point in points.items():
        for name, level in point.items():
            code = distributions[name].to_internal_repr(level)
            put("trial_params", trial_id=row, param_name=name, param_value=code, distribution_json=described[name])


def _exported(
    database: sqlite3.Connection, study: int
) -> tuple[dict[tuple[object, ...], int], dict[int, dict[str, int | str]]]:
    """The row of each trial of earlier exports, by its id, variant and time, and the parameters in each row.

    An id alone would not do, because two stores may export to one file.
    """
    found = database.execute(
        "SELECT id.value_json, variant.value_json, datetime_start, trials.trial_id FROM trials "
        "JOIN trial_user_attributes id ON id.trial_id = trials.trial_id AND id.key = 'id' "
        "JOIN trial_user_attributes variant ON variant.trial_id = trials.trial_id AND variant.key = 'variant' "
        "WHERE study_id = ?",
        [study],
    )
    rows, decode = {tuple(identity): row for *identity, row in found}, functools.cache(json_to_distribution)
    query = "SELECT param_name, param_value, distribution_json FROM trial_params WHERE trial_id = ?"
    return rows, {
        row: {name: decode(text).to_external_repr(code) for name, code, text in database.execute(query, [row])}
        for row in rows.values()
    }


def _distribution(values: set[int | str]) -> BaseDistribution:
    """A study may have only one for each parameter, so it spans the values of all the families."""
    numbers = [value for value in values if isinstance(value, int)]
    if len(numbers) == len(values):
        return IntDistribution(min(numbers), max(numbers))
    return CategoricalDistribution(sorted(values, key=str))


def _in_utc(created: str) -> str | None:
    """A trial's time as Optuna stores it, or None if it is damaged."""
    try:
        return datetime.fromisoformat(created).astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S.%f")
    except (ValueError, OverflowError):
        return None
