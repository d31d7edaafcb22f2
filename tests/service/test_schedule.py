from datetime import UTC, datetime, timedelta

import pytest

from tuner.service.schedule import Schedule
from tuner.store.jobs import MOST_STARTS, Jobs, State
from tuner.variants.errors import InputError


@pytest.fixture
def jobs(store):
    jobs = Jobs(store)
    jobs.create()
    return jobs


def fired(jobs, schedule, start, hours, step=0.5):
    """The times, in UTC, at which a daemon that ticks through these hours runs a night."""
    times = []
    for tick in range(int(hours / step)):
        schedule.queue_if_due(jobs, now := start + timedelta(hours=step * tick))
        while job := jobs.claim():
            jobs.finish(job.id, State.DONE)
            times.append(now.strftime("%d %H:%M"))
    return times


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (datetime(2027, 3, 27, tzinfo=UTC), ["27 01:30", "28 01:00", "29 00:30"]),
        (datetime(2027, 10, 30, tzinfo=UTC), ["30 00:30", "31 00:30", "01 01:30"]),
    ],
    ids=["an hour is skipped", "an hour comes twice"],
)
def test_one_run_a_night_in_local_time_when_the_clocks_change(jobs, start, expected):
    assert fired(jobs, Schedule("30 2 * * *", "Europe/Berlin"), start, 60) == expected


def test_missed_nights_run_once_and_a_new_rule_owes_none(jobs):
    start, schedule = datetime(2027, 1, 1, 12, tzinfo=UTC), Schedule("@daily", "utc")
    assert fired(jobs, schedule, start, 2) == []
    assert fired(jobs, schedule, start + timedelta(days=5), 2) == ["06 12:00"]
    assert fired(jobs, Schedule("0 3 * * *", "UTC"), start + timedelta(days=9), 2) == []


def test_nights_do_not_pile_up_behind_a_long_one(jobs):
    for day in range(1, 5):
        Schedule("0 2 * * *", "UTC").queue_if_due(jobs, datetime(2027, 1, day, tzinfo=UTC))
    assert jobs.counts() == {"queued": 1}


@pytest.mark.parametrize("cron", ["nightly", "0 25 * * *", "0 2 30 2 *"])
def test_a_bad_cron_line(cron):
    with pytest.raises(InputError, match="not a cron line"):
        Schedule(cron, "UTC")


def test_a_job_that_keeps_killing_the_daemon_fails_and_clean_stops_do_not_count(jobs):
    number = jobs.add("search", {}).id
    for _ in range(2 * MOST_STARTS):
        jobs.put_back(jobs.claim().id)
    for _ in range(MOST_STARTS):
        assert jobs.claim().id == number
        jobs.recover()
    assert (jobs.claim(), jobs.get(number).state) == (None, "failed")
