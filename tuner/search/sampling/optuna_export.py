"""Writes trials as Optuna studies in a SQLite file, for optuna-dashboard and Optuna's other tools."""

import contextlib
import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path

import optuna
import sqlalchemy
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from tuner.formatting import device_text, shape_text
from tuner.store.axis_columns import axis_columns
from tuner.store.errors import FileError
from tuner.store.trials import Setting, Trial

MOST_EXPORTED = 20_000  # trials
_MARK = "exported_by"  # the user attribute that tells our studies from others in the file


def write_studies(path: Path, trials: Sequence[Trial]) -> int:
    """Writes one study for each setting, and returns how many. Only earlier exports of these are replaced."""
    by_setting: dict[Setting, list[Trial]] = defaultdict(list)
    for trial in trials:
        by_setting[trial.setting].append(trial)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with _storage(path) as storage:
        existing = {study.study_name: study.user_attrs for study in storage.get_all_studies()}
        for name in map(_name, by_setting):
            if existing.get(name, {_MARK: ""}).get(_MARK) is None:
                raise FileError(f"{path} has a study named {name!r} that this command did not write")
        for setting, group in by_setting.items():
            if _name(setting) in existing:
                optuna.delete_study(study_name=_name(setting), storage=storage)
            _write_study(storage, setting, group)
    return len(by_setting)


@contextlib.contextmanager
def _storage(path: Path) -> Iterator[optuna.storages.RDBStorage]:
    """Optuna commits several times for each trial, so it works in memory. The file is written in one transaction."""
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
            options = {"creator": lambda: memory, "poolclass": sqlalchemy.StaticPool}
            yield optuna.storages.RDBStorage("sqlite://", engine_kwargs=options)
            if file.execute("PRAGMA data_version").fetchone() != version:
                raise FileError(f"another program changed {path} during the export, so it is left as it is")
            memory.backup(file, progress=_give_up_if_locked)
    except (sqlite3.Error, sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.OptunaError, RuntimeError) as error:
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


def _write_study(storage: optuna.storages.RDBStorage, setting: Setting, trials: Sequence[Trial]) -> None:
    study = optuna.create_study(storage=storage, study_name=_name(setting), direction="minimize")
    about = {_MARK: "variant-tuner", "objective": "time_us", **vars(setting), "shape": json.loads(setting.shape)}
    about |= {axis: size for axis, (size,) in axis_columns([setting.shape], about).items()}
    for name, value in about.items():
        study.set_user_attr(name, value)
    values_of: dict[str, set[int | str]] = defaultdict(set)
    for trial in trials:
        for name, value in trial.point.items():
            values_of[name].add(value)
    distributions = {name: _distribution(values) for name, values in values_of.items()}
    study.add_trials(_frozen(trial, distributions) for trial in trials)


def _distribution(values: set[int | str]) -> BaseDistribution:
    """A study may have only one for each parameter, so it spans the values of all the families."""
    numbers = [value for value in values if isinstance(value, int)]
    if len(numbers) == len(values):
        return IntDistribution(min(numbers), max(numbers))
    return CategoricalDistribution(sorted(values, key=str))


def _frozen(trial: Trial, distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    finding = trial.finding
    frozen = optuna.create_trial(
        state=TrialState.FAIL if finding.time_us is None else TrialState.COMPLETE,
        value=finding.time_us,
        params=trial.point,
        distributions={name: distributions[name] for name in trial.point},
        user_attrs={"id": trial.id, "variant": trial.variant, "outcome": str(finding.outcome)}
        | ({"message": finding.message} if finding.message else {}),
    )
    with contextlib.suppress(ValueError):  # Optuna's times are local, and have no zone
        frozen.datetime_complete = datetime.fromisoformat(trial.created).astimezone().replace(tzinfo=None)
        frozen.datetime_start = frozen.datetime_complete - timedelta(microseconds=sum(finding.samples_us))
    return frozen
