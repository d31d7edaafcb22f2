"""Files in the first version of each format must open for ever. The fixtures are never made again."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import pytest
import torch

from tests.support.emulated_gpu import EmulatedGpu
from tests.support.parts import CHOLESKY, spd
from tuner import load_dispatch
from tuner.service import pages
from tuner.store import uploads
from tuner.store.finals import FinalsLog
from tuner.store.jobs import Jobs
from tuner.store.races import RaceLog
from tuner.store.releases import Releases
from tuner.store.shape_lists import iterate_shapes
from tuner.store.spaces import read_space
from tuner.store.table import read_table
from tuner.store.trials import TrialLog
from tuner.variants.load.devices import Device
from tuner.variants.load.kernel import Kernel

FIRST_FORMAT = Path(__file__).with_name("format-1")
FIRST_FINALS = Path(__file__).with_name("finals-format-1")
FIRST_RACES = Path(__file__).with_name("races-format-1")
FIRST_DRIVERS = Path(__file__).with_name("drivers-format-1")


def test_a_store_in_the_first_format_opens_whole(tmp_path, launches, monkeypatch):
    """These files came from a real search."""
    store = shutil.copytree(FIRST_FORMAT, tmp_path / "old")
    assert [trial.finding.ok for trial in TrialLog(store).find()] == [True] * 3
    assert [each.shape for each in iterate_shapes(store / "workload.csv", CHOLESKY.axes)] == ["16x48"]
    assert len(read_space(store / "space.parquet").times_ms) == 3
    assert Jobs(store).claim().request["shapes"] == ['{"batch":16,"n":48}']
    monkeypatch.setattr(uploads, "KEPT_DAYS", 36_500)
    assert [each[:2] for each in uploads.Uploads(store).totals()] == [("cholesky", "float32")]
    assert Releases(store).note(Releases(store).current()).action == "search"
    (row,) = read_table(store / "dispatch.parquet").rows
    if not Device().target.runs(row.target):
        pytest.skip(f"its binary needs {row.target}")
    a = spd(16, 48)
    torch.set_num_threads(1)
    torch.testing.assert_close(load_dispatch(store).cholesky(a), torch.linalg.cholesky(a))
    assert launches == [(16, 48, 48)]


def test_a_log_of_finished_shapes_in_the_first_format_opens(tmp_path):
    """The file holds the row of the table in format-1, as a winner that is still to be published."""
    log = FinalsLog(shutil.copytree(FIRST_FINALS, tmp_path / "old"))
    (row,) = read_table(FIRST_FORMAT / "dispatch.parquet").rows
    log.verify()
    assert tuple(vars(log.find(row.key, "a basis")).values()) == (row, True, False, "a basis", "a rival")
    assert log.find(row.key, "another basis") is None
    log.forget([row.key])
    assert log.find(row.key, "a basis") is None


def test_races_in_the_first_format_open_and_a_log_without_any_takes_them(tmp_path):
    """The file came from a real search, of an op with two storage orders."""
    with_races = shutil.copytree(FIRST_RACES, tmp_path / "races")
    setting = TrialLog(with_races).summaries()[0].setting
    race = RaceLog(with_races).latest(setting.key, 9)[0]
    assert [(each.role, len(each.samples_us)) for each in race.entrants] == [("baseline", 2), ("finalist", 2)]
    assert (race.setting, race.reason, race.winner, race.orders) == (setting, "gain", 1, (0, 1))

    old = shutil.copytree(FIRST_FORMAT, tmp_path / "old")
    log, trials = RaceLog(old), TrialLog(old).find()
    log.verify()
    assert log.latest(trials[0].setting.key, 9) == []
    assert "no record of its race" in pages.study_page(old, 1)
    assert log.path.read_bytes() == (FIRST_FORMAT / "trials.sqlite").read_bytes()
    log.add(race)
    assert (log.latest(setting.key, 9), TrialLog(old).find()) == ([race], trials)
    with contextlib.closing(sqlite3.connect(log.path)) as database:  # so the first release still opens it
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        written = database.execute("SELECT shape, race FROM races").fetchone()
    with contextlib.closing(sqlite3.connect(with_races / "trials.sqlite")) as database:
        assert written == database.execute("SELECT shape, race FROM races ORDER BY id DESC").fetchone()


@pytest.mark.parametrize("method", ["blocked", "streams"])
def test_a_driver_archive_in_the_first_format_runs(method):
    """Each is the binary of a Cholesky `library` row. It holds its own Python, which calls today's `Host`."""
    kernel = Kernel(CHOLESKY, (FIRST_DRIVERS / f"{method}.zip").read_bytes(), EmulatedGpu())
    a = spd(3, 100)
    a[1, 80, 80] = -1
    factor, info = kernel(a)
    assert info.tolist() == [0, 81, 0]
    torch.testing.assert_close(factor[::2], torch.linalg.cholesky(a[::2]))
