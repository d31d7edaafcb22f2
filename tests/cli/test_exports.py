"""Exports for other tools."""

import contextlib
import csv
import json
import sqlite3
from dataclasses import replace
from wsgiref.util import setup_testing_defaults

import optuna
import pyarrow.parquet as pq
import pytest

from tests.support.made_up_store import TIED, TWO_FAMILIES, WINNER, add_trials, id_of, row_of, setting_of, trial_of
from tuner.search.sampling import optuna_export
from tuner.store.releases import Releases
from tuner.store.table import read_table
from tuner.store.trials import Finding, Outcome, TrialLog

CLASHING = setting_of("own", m=5, threads=7)  # one of its axes has the name of a column
TRIALS = [
    trial_of(TWO_FAMILIES, WINNER, 100),
    trial_of(TWO_FAMILIES, id_of(TWO_FAMILIES, "packed", lanes=16, sharing="rows"), 90),
    replace(trial_of(TWO_FAMILIES, id_of(TWO_FAMILIES, "packed", lanes=8), 1), finding=Finding(Outcome.CRASH, "why")),
    trial_of(TIED, id_of(TIED, "packed", tile=1), 5),
    trial_of(CLASHING, id_of(CLASHING, "loop", tile=1), 5),
]


def from_dashboard(url, path):
    request = {"PATH_INFO": path}
    setup_testing_defaults(request)
    return json.loads(b"".join(pytest.importorskip("optuna_dashboard").wsgi(url)(request, lambda *_: None)))


def test_studies_open_in_optuna_and_other_studies_are_kept(cli, store, tmp_path):
    add_trials(store, TRIALS)
    url = f"sqlite:///{tmp_path}/studies.db"
    optuna.create_study(storage=url, study_name="theirs").add_trial(optuna.create_trial(value=1))
    assert cli("trials", "--export", url, "--last", 3).startswith("Wrote 3 trials in 3 studies")
    assert cli("trials", "--export", url).startswith("Wrote 5 trials in 3 studies")
    theirs, ours, *rest = (optuna.load_study(study_name=name, storage=url) for name in optuna.get_all_study_names(url))
    assert (len(theirs.trials), len(rest), ours.study_name[:25]) == (1, 2, "cholesky float32 20000x11")
    assert (ours.best_value, ours.best_params) == (90, {"family": "packed", "lanes": 16, "sharing": "rows"})
    assert (ours.user_attrs["batch"], ours.user_attrs["n"]) == (20000, 11)
    outcomes = [(trial.state.name, trial.user_attrs["message"]) for trial in ours.trials]
    assert outcomes == [("FAIL", "why"), ("COMPLETE", ""), ("COMPLETE", "")]


def test_a_second_export_brings_studies_up_to_date_and_keeps_what_the_user_added(cli, store, tmp_path):
    add_trials(store, TRIALS[:2])
    cli("trials", "--export", url := f"sqlite:///{tmp_path}/studies.db")
    study = optuna.load_study(study_name=optuna_export._name(TWO_FAMILIES), storage=url)
    storage, before = optuna.storages.RDBStorage(url), study.trials
    notes = {"dashboard:note_str:0": "of the study", f"dashboard:{before[1]._trial_id}:note_str:0": "of a trial"}
    for name, text in notes.items():
        storage.set_study_system_attr(study._study_id, name, text)
    study.set_user_attr("owner", "Ann")
    study.add_trial(optuna.create_trial(value=500))
    TrialLog(store).amend(TrialLog(store).find()[1], Finding(Outcome.WRONG, "too far"))
    add_trials(store, [trial_of(TWO_FAMILIES, id_of(TWO_FAMILIES, "another", lanes=64), 70)])
    for options in (("--last", 2), ("--last", 1)):
        cli("trials", "--export", url, *options)
    study = optuna.load_study(study_name=study.study_name, storage=url)
    assert (storage.get_study_system_attrs(study._study_id), study.user_attrs["owner"]) == (notes, "Ann")
    assert [trial.value for trial in study.trials] == [100, None, 500, 70]
    assert [(each._trial_id, each.params) for each in study.trials[:2]] == [
        (each._trial_id, each.params) for each in before
    ]
    assert study.trials[0].distributions["family"] == study.trials[3].distributions["family"]


def test_the_dashboard_shows_the_studies(cli, store, tmp_path):
    add_trials(store, TRIALS[:3])
    cli("trials", "--export", url := f"sqlite:///{tmp_path}/studies.db")
    listed = from_dashboard(url, "/api/studies")["study_summaries"]
    shown = from_dashboard(url, f"/api/studies/{listed[0]['study_id']}")
    assert [trial["state"] for trial in shown["trials"]] == ["Complete", "Complete", "Fail"]


def test_a_bad_place_for_studies_is_refused_and_left_alone(cli, store, tmp_path, monkeypatch):
    add_trials(store, TRIALS)
    (notes := tmp_path / "notes").write_text("my notes\n" * 99)
    with contextlib.closing(sqlite3.connect(tmp_path / "other")) as database:
        database.execute("CREATE TABLE other (x)")
    optuna.create_study(storage=f"sqlite:///{tmp_path}/taken", study_name=optuna_export._name(TIED))
    before = {
        path: path.read_bytes() for path in (notes, tmp_path / "other", tmp_path / "taken", store / "trials.sqlite")
    }
    for path, cause in zip(
        before, ("not a database", "not one of Optuna's", "did not write", "belongs to"), strict=True
    ):
        assert cause in cli("trials", "--export", f"sqlite:///{path}", status=2)
        assert path.read_bytes() == before[path]
    for url in ("sqlite://studies.db", "sqlite:///", "postgresql://localhost/studies"):
        assert "sqlite:///FILE" in cli("trials", "--export", url, status=2)
    assert "cannot write" in cli("trials", "--export", f"sqlite:///{tmp_path}/no/folder", status=2)
    monkeypatch.setattr(optuna_export, "MOST_EXPORTED", 4)
    assert "over the limit of 4" in cli("trials", "--export", f"sqlite:///{tmp_path}/new", status=2)


@pytest.mark.parametrize("command", ["trials --export", "export"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_exports_have_a_column_for_each_axis(cli, store, tmp_path, command, suffix):
    add_trials(store, TRIALS[2:])
    Releases(store).publish([row_of(trial.setting, trial.variant, 1, 2) for trial in TRIALS[2:]])
    cli(*command.split(), path := tmp_path / f"out.{suffix}")
    rows = pq.read_table(path).to_pylist() if suffix == "parquet" else csv.DictReader(path.read_text().splitlines())
    assert [[int(row[name] or 0) for name in ("batch", "n", "k", "m", "axis.threads", "threads")] for row in rows] == [
        [20000, 11, 0, 0, 0, 2],
        [512, 32, 8, 0, 0, 2],
        [0, 0, 0, 5, 7, 2],
    ]
    if (command, suffix) == ("export", "parquet"):
        assert read_table(path).rows == Releases(store).current().rows
