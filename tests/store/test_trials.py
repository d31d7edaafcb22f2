import sqlite3
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner.store.errors import StoreError
from tuner.store.trials import Finding, Outcome, Setting, Trial, TrialLog
from tuner.values import Sizes

SETTING = Setting("gemm", Sizes({"k": 3, "m": 1}), "float32", "strict", "cpu", "a CPU", "avx2", 2, "")
TRIAL = Trial(
    SETTING, "gemm/tiled/x=1", {"x": 1}, "g++", "0", Finding(Outcome.OK, samples_us=(3.0, 1.0, 2.5), error=0.1), 0.5
)


@pytest.fixture
def log(store):
    log = TrialLog(store)
    log.create()
    return log


def test_reading_a_new_store_makes_nothing(store):
    assert TrialLog(store).find() == []
    assert not store.exists()


@given(text=st.text() | st.just("'); DROP TABLE trials; --"), outcome=st.sampled_from(Outcome))
def test_any_text_comes_back_as_it_went_in(log, text, outcome):
    added = log.add(replace(TRIAL, variant=text, params={text: text}, finding=Finding(outcome, text)))
    assert log.find(variant=text, last=1) == [added]


def test_an_amended_trial_loses_its_time_and_no_other_does(log):
    first, second = log.add(TRIAL), log.add(TRIAL)
    log.amend(first, replace(first.finding, outcome=Outcome.WRONG, message="why"))
    assert [(each.finding.time_us, each.finding.message) for each in log.find()] == [(None, "why"), (2.5, "")]
    assert log.find(outcome="ok") == [second]


def test_writers_that_start_together_lose_nothing(store):
    def write(_):
        log = TrialLog(store)
        log.create()
        return [log.add(TRIAL).id for _ in range(15)]

    with ThreadPoolExecutor(4) as threads:
        ids = [each for some in threads.map(write, range(4)) for each in some]
    assert sorted(ids) == [trial.id for trial in TrialLog(store).find()] == list(range(1, 61))


def test_a_newer_or_damaged_log_is_refused_and_left_alone(log):
    with sqlite3.connect(log.path) as database:
        database.execute("PRAGMA user_version = 99")
    database.close()
    with pytest.raises(StoreError, match="has format 99"):
        log.add(TRIAL)
    log.path.write_bytes(b"notes" * 100)
    with pytest.raises(StoreError, match=r"trials.sqlite: file is not a database"):
        log.create()
    assert log.path.read_bytes() == b"notes" * 100
