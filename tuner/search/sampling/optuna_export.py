"""Writes trials as Optuna studies in a SQLite file, for optuna-dashboard and Optuna's other tools."""

import contextlib
import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution, distribution_to_json
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.pool import StaticPool

from tuner.formatting import device_text, shape_text
from tuner.store.axis_columns import axis_columns
from tuner.store.errors import FileError
from tuner.store.trials import Setting, Trial

MOST_EXPORTED = 200_000  # trials
_MARK = "exported_by"  # the user attribute that tells our studies from others in the file


def write_studies(path: Path, trials: Sequence[Trial]) -> int:
    """Writes one study for each setting, and returns how many. Only earlier exports of these are replaced."""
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
            if _name(setting) in existing:
                optuna.delete_study(study_name=_name(setting), storage=storage)
            _create_study(storage, setting)
            with database:
                _insert_trials(database, storage.get_study_id_from_name(_name(setting)), group)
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
    about = {_MARK: "variant-tuner", "objective": "time_us", **vars(setting), "shape": json.loads(setting.shape)}
    about |= {axis: size for axis, (size,) in axis_columns([setting.shape], about).items()}
    for name, value in about.items():
        study.set_user_attr(name, value)


def _insert_trials(database: sqlite3.Connection, study: int, trials: Sequence[Trial]) -> None:
    """Writes to Optuna's tables, which have not changed since its version 3.2. Its own way takes 30 ms for a trial."""
    values_of: dict[str, set[int | str]] = defaultdict(set)
    for trial in trials:
        for name, value in trial.point.items():
            values_of[name].add(value)
    distributions = {name: _distribution(values) for name, values in values_of.items()}
    described = {name: distribution_to_json(distribution) for name, distribution in distributions.items()}

    def insert(table: str, **values: object) -> int | None:
        query = f"INSERT INTO {table} ({', '.join(values)}) VALUES ({', '.join('?' * len(values))})"
        return database.execute(query, list(values.values())).lastrowid

    for number, trial in enumerate(trials):
        finding, moment = trial.finding, _in_utc(trial.created)
        state = "FAIL" if finding.time_us is None else "COMPLETE"
        row = insert(
            "trials", study_id=study, number=number, state=state, datetime_start=moment, datetime_complete=moment
        )
        if finding.time_us is not None:
            insert("trial_values", trial_id=row, objective=0, value=finding.time_us, value_type="FINITE")
        for name, value in trial.point.items():
            code = distributions[name].to_internal_repr(value)
            insert("trial_params", trial_id=row, param_name=name, param_value=code, distribution_json=described[name])
        about = {"id": trial.id, "variant": trial.variant, "outcome": finding.outcome, "message": finding.message}
        for name, value in about.items():
            insert("trial_user_attributes", trial_id=row, key=name, value_json=json.dumps(value))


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
