"""Undecided is not a result, and a kernel that is shown to be wrong stops serving. Times come from the tests' clock."""

import contextlib
from dataclasses import replace
from functools import partial

import pytest

from tests.support.clocks import StatedClock
from tests.support.made_up_store import race_of
from tests.support.parts import CHOLESKY, binary_of, row_for, shape
from tests.support.planted import planted_family
from tests.support.searches import Told, published
from tuner.cli import main
from tuner.formatting import job_detail
from tuner.inspection import bench
from tuner.measure.experiment import Experiment
from tuner.program.recording import Recorded, Recording
from tuner.search import exploration, run, scheduler, whole_program
from tuner.search.planning.planner import UNDECIDED, TimeSpent
from tuner.search.study import Study
from tuner.store.races import RaceLog
from tuner.store.releases import Releases
from tuner.store.trials import Setting, TrialLog
from tuner.store.undecided import UndecidedLog
from tuner.workers.errors import WorkError
from tuner.workers.progress import Progress

FAST, SLOW, TORCH = "delay=1,fault=none", "delay=100,fault=none", "method=batched"
LONG_AGO = "2020-01-01T00:00:00+00:00"


@pytest.fixture
def busy(pool, request_for):
    """A search during which the calls that take these times never have their cores."""

    def search(*times_us, **options):
        request = request_for(**options)
        request = replace(request, clock_for=replace(request.clock_for, disturbed_us=times_us))
        return run.search_on(pool, request, Progress())

    return search


@pytest.fixture
def commands(pool, request_for, monkeypatch):
    """Makes commands use the tests' pool and planted kernels. It returns a way to set their clock."""
    planted = request_for().op

    def use(clock):
        def study(settings, op, *rest):
            return Study(replace(settings, clock_for=clock), planted, *rest)

        monkeypatch.setattr(scheduler, "Study", study)
        monkeypatch.setattr(run, "ray_pool", lambda *_: contextlib.nullcontext(pool))
        monkeypatch.setattr(bench, "local_pool", lambda *_: contextlib.nullcontext(pool))
        monkeypatch.setattr(bench, "Experiment", partial(Experiment, clock_for=clock))

    return use


def test_no_speed_up_is_published_over_a_torch_that_waited_for_its_cores(busy, search, store):
    report = busy(40_000)
    assert (report.release, report.results, report.errors, published(store)) == (None, [], [], [])
    assert ["waiting for a core" in each.why for each in report.undecided] == [True]
    assert [trial.finding.time_us for trial in TrialLog(store).find()] == [1]
    assert (search().results[0].row.baseline_us, UndecidedLog(store).shapes([])) == (40_000, {})


@pytest.mark.parametrize("delays", [(1,), (1, 100)], ids=["alone", "beside a slower one"])
def test_torch_does_not_win_while_a_kernel_could_not_be_timed(busy, store, delays):
    assert (len(busy(1, delays=delays, torch_us=5).undecided), published(store)) == (1, [])


def test_a_slow_variant_that_finds_no_quiet_moment_does_not_stop_a_faster_one(busy, store):
    assert (busy(100, delays=(1, 100)).undecided, published(store)) == ([], [FAST])


def test_trials_stop_when_the_machine_stays_busy(busy, monkeypatch, request_for, pool):
    monkeypatch.setattr(exploration, "MOST_TOO_BUSY", 1)
    request = replace(request_for(), clock_for=StatedClock(disturbed_us=(1, 40_000)))
    assert run.search_on(pool, request, told := Told()).undecided
    assert sum("could not time" in note for note in told.notes) == 1


def test_undecided_has_its_own_status_is_shown_and_is_tuned_by_the_next_night(commands, cli, store):
    commands(StatedClock(disturbed_us=(40_000,)))
    said = cli("search", "--shape", "4x40", "--device", "cpu", status=4)
    assert ("Undecided: cholesky in float32 at 4x40" in said, "no new kernel beat" in said) == (True, False)
    assert "Undecided, and to be tuned again: cholesky in float32 at 4x40" in cli("show")
    assert [each["shape"] for each in cli("bench", "--shape", "4x40", "--json", status=4)["undecided"]] == ["4x40"]
    night = cli("nightly", "--json", status=4)
    assert (night["status"], night["release"], night["results"]) == ("undecided", None, [])
    job = {"error": None, "state": "done", "result": night}
    assert job_detail(job) == "undecided at 4x40: the machine was too busy"

    commands(StatedClock())
    assert [each["why"] for each in cli("nightly", "--json")["results"]] == [UNDECIDED]
    assert (published(store), cli("show", "--json")["undecided"]) == ([FAST], [])


def old_row_of_torch(store, kind, reasons, spread=0.01):
    """A row as an undecided race of the first release published it, with races that had these reasons."""
    row = row_for("4x40", CHOLESKY.baseline_variant, threads=kind.fingerprint.threads)
    row = replace(row, spread=spread, tuned_at=LONG_AGO, time_us=8000.0, baseline_us=8000.0)
    Releases(store).publish([row])
    TrialLog(store).create()
    setting = Setting(**row.key._asdict(), target=row.target, driver=row.driver)
    for reason in reasons:
        RaceLog(store).add(race_of(setting, {"baseline": (row.variant, 8000)}, reason, 0, row_tuned_at=LONG_AGO))
    return row


@pytest.mark.parametrize(
    ("reasons", "spread", "is_untuned"),
    [
        (["noise"], 0.01, True),
        (["noise", "lead"], 0.01, False),
        (["lead"], 0.9, False),
        ([], 0.9, True),
        ([], 0.01, False),
    ],
)
def test_tune_plans_a_row_from_an_undecided_race_as_untuned(pool, store, cli, reasons, spread, is_untuned):
    (kind,) = pool.device_kinds()
    row = old_row_of_torch(store, kind, reasons, spread)
    recorded = [TimeSpent(CHOLESKY, shape("4x40"), 20_000)]  # 2% of a program of one second
    tasks = whole_program._plan(store, [row], recorded, 1000, kind).waiting()
    assert ([task.why for task in tasks], "(undecided)" in cli("show")) == ([UNDECIDED] * is_untuned, is_untuned)


@pytest.mark.parametrize(("torch_us", "winner"), [(900, FAST), (0.5, TORCH)])
def test_such_a_row_is_replaced_and_the_trials_of_its_time_are_not_trusted(pool, search, store, torch_us, winner):
    search(publish=False, shapes=(shape("4x40"),))
    with TrialLog(store)._writing() as database:
        database.execute("UPDATE trials SET created = ?", [LONG_AGO])
    old_row_of_torch(store, pool.device_kinds()[0], ["noise"])
    assert search(torch_us=torch_us).results[0].trials_reused == 0
    rows = Releases(store).current().rows
    assert (published(store), rows[0].baseline_us, UndecidedLog(store).shapes(rows)) == ([winner], torch_us, {})


def test_an_old_job_that_was_noisy_is_marked():
    result = {"release": 3, "results": [{"shape": {"batch": 512, "n": 24}, "noisy": True}]}
    detail = job_detail({"error": None, "state": "done", "result": result})
    assert detail == "published release 3; undecided at 512x24: the machine was too busy"


@pytest.mark.parametrize(
    ("use", "status", "words"),
    [
        (("cholesky", "float32"), 1, ("timed out during startup", "run the command again when it is quieter")),
        (("mine", "float32"), 0, ("no shape was begun", "give its op file with --op")),
    ],
)
def test_tune_gives_the_cause_and_a_remedy_if_it_tuned_nothing(monkeypatch, capsys, use, status, words):
    def session(*_):
        raise WorkError("Ray did not start: The current node timed out during startup.")

    recording = Recording([Recorded(*use, "cpu", "4x40", 1, "fallback", 2, 8e5, use[0] == "cholesky")], 1, 0, False, 1)
    monkeypatch.setattr("tuner.workers.ray.opening.session", session)
    monkeypatch.setattr("tuner.cli.tune.record_command", lambda *_, **__: recording)
    assert main(["tune", "--", "true"]) == status
    said = "".join(capsys.readouterr())
    assert ([each in said for each in words], "no new kernel beat" in said) == ([True, True], False)


def test_a_wrong_row_stops_serving_even_if_the_search_decides_nothing(search, busy, store, tmp_path):
    search(shapes=(shape("4x40"), shape("4x200")))
    near, far = sorted(Releases(store).current().rows, key=lambda row: row.shape["n"])
    odd = binary_of(next(planted_family(tmp_path / "family", ("odd_n",)).variants()))
    other = replace(near, binary=odd, shape=shape("4x44").key)
    Releases(store).publish([replace(near, binary=odd), other])
    report = busy(40_000, shapes=(shape("4x41"),))
    assert (Releases(store).current().rows, report.release, len(report.withdrawn)) == ((far,), 3, 2)
    assert {key.shape for key in UndecidedLog(store).shapes([far])} == {near.shape, other.shape, shape("4x41").key}


def test_a_built_in_winner_that_is_wrong_at_an_end_of_its_range_is_not_published(search, store):
    at = shape("4x42")
    assert any(end["n"] % 2 for end in CHOLESKY.costs.range_ends(at))
    options = {"faults": ("odd_n", "none"), "delays": (1, 100)}
    search(shapes=(at,), only=lambda params: (params["fault"] == "none") == (params["delay"] == 100), **options)
    assert published(store) == [SLOW]
