"""Damaged SQLite files: what readers, a search and `doctor` say of them."""

import contextlib
import json
import random
import shutil
from dataclasses import replace

import pytest

from tests.store.test_trials import TRIAL
from tests.support.damage import NOT_UTF8, execute, overwrite
from tests.support.made_up_store import race_of
from tests.support.parts import row_for
from tuner.cli import doctor, main
from tuner.service import pages
from tuner.store.database import Database
from tuner.store.errors import StoreError
from tuner.store.jobs import Jobs
from tuner.store.races import RaceLog
from tuner.store.releases import Releases
from tuner.store.spaces import write_space
from tuner.store.trials import Filter, TrialLog
from tuner.store.uploads import Total, Uploads
from tuner.values import Sizes
from tuner.variants.errors import MachineError
from tuner.variants.load.kernel import Kernel

PAGE = 4096
USE = Total("cholesky", "float32", "cpu", Sizes({"batch": 2, "n": 3}), "exact", 5.0)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    store = tmp_path_factory.mktemp("whole")
    log, jobs, uploads = TrialLog(store), Jobs(store), Uploads(store)
    for database in (log, jobs, uploads, Database(store / "other.sqlite", "", 7, "CREATE TABLE other (x);")):
        database.create()
    for number in range(60):
        log.add(replace(TRIAL, variant=f"gemm/tiled/x={number % 3}", params={"x": 100 + number % 3}))
    RaceLog(store).add(race_of(TRIAL.setting, {"baseline": ("gemm/library/m=1", 9), "finalist": (TRIAL.variant, 2)}))
    for name, time_us in (("a", 5.0), ("b", 2.0)):
        jobs.add("search", {"op": "cholesky", "shapes": [USE.shape.text]})
        uploads.replace(name, [(USE._replace(time_us=time_us), 1)])
    for text in ("1x1", "2x2"):
        Releases(store).publish([row_for(text)])
    return store


@pytest.fixture
def filled(whole, store):
    return shutil.copytree(whole, store)


def rewritten(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


def updated(setting):
    return lambda path: execute(path, f"UPDATE trials SET {setting} WHERE id = 7")


OF_THE_FILE = {
    "header": rewritten(lambda content: b"garbage " * 8 + content[64:]),
    "version": rewritten(lambda content: content[:60] + bytes(4) + content[64:]),
    "truncated": rewritten(lambda content: content[: len(content) // 2]),
    "inner pages": rewritten(lambda content: content[:PAGE] + b"\xa5" * PAGE * 2 + content[3 * PAGE :]),
    "schema": lambda path: overwrite(path, b"CREATE TABLE", b"CREATE T\xffBLE"),
}
OF_A_ROW = {
    "bad JSON": updated("params = '{\"x\": 1'"),
    "not UTF-8": updated(f"message = {NOT_UTF8}"),
    "outcome": updated("outcome = 'oj'"),
    "shape": updated("shape = '[1]'"),
    "samples": updated("samples_us = '3'"),
    "accuracy": updated("accuracy = 'strjct'"),
    "threads": updated("threads = 'two'"),
}


def failure(capsys, *arguments):
    assert main([str(each) for each in arguments]) == 1
    output, errors = capsys.readouterr()
    assert (output, errors.count("\n")) == ("", 1)
    return errors


@pytest.fixture
def examine(cli, monkeypatch):
    """What `doctor` says of a store that is not ready."""
    monkeypatch.setattr(doctor, "_trial_build", lambda: "")
    return lambda: {each["name"]: each["detail"] for each in cli("doctor", "--json", status=1)["checks"]}["store"]


@pytest.mark.parametrize("kind", OF_THE_FILE | OF_A_ROW)
def test_a_damaged_trial_log_gives_its_cause_and_what_to_do(filled, kind, capsys, tmp_path, examine):
    (OF_THE_FILE | OF_A_ROW)[kind](path := filled / "trials.sqlite")
    before = path.read_bytes()
    commands = [["trials"], ["trials", "--json"], ["trials", "--export", tmp_path / "x"], ["report", tmp_path / "x"]]
    if kind in OF_THE_FILE:
        commands.append(["search", "--shape", "2x2"])
        assert "move it aside" in pages.overview_page(filled)
    for said in [*(failure(capsys, *command) for command in commands), examine()]:
        assert (str(path) in said, "move it aside" in said, "trial 7" in said) == (True, True, kind in OF_A_ROW), said
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "change", ["'{'", NOT_UTF8, "json_set(race, '$.winner', 2)", "json_remove(race, '$.entrants[0].samples_us[0][0]')"]
)
def test_a_damaged_race_is_named_and_the_advice_works(filled, change, capsys, tmp_path, examine, cli):
    execute(filled / "trials.sqlite", f"UPDATE races SET race = {change}")
    for said in (failure(capsys, "report", tmp_path / "x"), examine()):
        assert "race 1: " in said
    execute(filled / "trials.sqlite", said.split('run "')[1].partition('"')[0])
    cli("report", tmp_path / "x")


def test_the_advice_on_a_damaged_trial_works(filled, capsys, cli):
    OF_A_ROW["outcome"](filled / "trials.sqlite")
    execute(filled / "trials.sqlite", failure(capsys, "trials").split('"')[1])
    assert len(cli("trials", "--json")["trials"]) == 59


def test_doctor_names_every_damaged_file(filled, examine):
    names = ["jobs.sqlite", "workloads.sqlite", "other.sqlite", "dispatch.parquet", "releases/000001.parquet"]
    for name in names:
        OF_THE_FILE["inner pages" if name.endswith("sqlite") else "truncated"](filled / name)
    said = examine()
    assert [name for name in (*names, "trials.sqlite", "000002") if name in said] == names


def refused(*_):
    raise MachineError("the driver is too old")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda kernel: refused, "the driver is too old"),
        (lambda kernel: lambda a: tuple(each * 0 for each in kernel.op.binding.baseline(a)), "its result is wrong"),
    ],
)
def test_doctor_launches_a_kernel_and_checks_its_result(filled, cli, monkeypatch, call, cause):
    assert cli("doctor", "--json")["ready"]
    monkeypatch.setattr(Kernel, "plan", lambda kernel, *_, **__: call(kernel))
    (missing,) = (each for each in cli("doctor", "--json", status=1)["checks"] if each["state"] == "missing")
    assert cause in missing["detail"]


@pytest.mark.parametrize(
    "setting", [f"shape = {NOT_UTF8}", "shape = '{'", "shape = '7'", f"device = {NOT_UTF8}", "time_us = 9e999"]
)
def test_a_damaged_upload_costs_only_itself(filled, setting):
    execute(filled / "workloads.sqlite", f"UPDATE uses SET {setting} WHERE workload = 'a'")
    assert Uploads(filled).totals() == [("cholesky", "float32", "cpu", USE.shape, "exact", 2.0)]


def test_an_upload_that_is_at_odds_with_its_index_can_be_replaced(filled):
    overwrite(filled / "workloads.sqlite", b"a20", b"a\xff0")
    Uploads(filled).replace("a", [(USE, 1)])
    assert Uploads(filled).totals() == [("cholesky", "float32", "cpu", USE.shape, "exact", 7.0)]


def use_trials(store):
    log = TrialLog(store)
    yield from (log.verify, RaceLog(store).verify)
    yield lambda: [json.loads(each) for each in log.documents(Filter())]
    yield lambda: (trials := log.find()) and write_space(store / "space.parquet", trials)
    yield lambda: pages.write_report(store, store / "report.html")


def use_jobs(store):
    jobs = Jobs(store)
    yield from (jobs.counts, lambda: pages.overview_page(store), jobs.recover, jobs.claim)


def use_uploads(store):
    yield Uploads(store).totals
    yield lambda: pages.overview_page(store)
    yield lambda: Uploads(store).replace("a", [(USE, 1)])


@pytest.mark.parametrize(("name", "uses"), [("trials", use_trials), ("jobs", use_jobs), ("workloads", use_uploads)])
def test_seeded_damage_gives_an_answer_or_a_store_error(filled, name, uses):
    path, draw = filled / f"{name}.sqlite", random.Random(0)
    content = path.read_bytes()
    in_use = [place for place, byte in enumerate(content) if byte]
    for _ in range(60):
        damaged = bytearray(content)
        for place in draw.sample(in_use, draw.choice([1, 1, 4])):
            damaged[place] ^= draw.choice([1 << draw.randrange(8), draw.randrange(1, 256)])
        for beside in filled.glob(f"{path.name}-*"):
            beside.unlink()
        path.write_bytes(damaged)
        for use in uses(filled):
            with contextlib.suppress(StoreError):
                use()
