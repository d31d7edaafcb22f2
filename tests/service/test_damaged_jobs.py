"""A damaged job fails alone, and a runner that cannot work says so."""

import contextlib
import http.client
import subprocess
import threading
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.commands import wait_until
from tests.support.daemon import TOKEN, idle_daemon
from tests.support.damage import NOT_UTF8, execute, overwrite
from tuner.service import daemon as daemons
from tuner.service import job as job_process
from tuner.service.runner import Runner
from tuner.service.schedule import Schedule
from tuner.store.jobs import Jobs, State
from tuner.variants.errors import KernelError, MachineError

REQUEST = {
    "op": "cholesky",
    "shapes": ['{"batch":2,"n":8}'],
    "accuracy": "strict",
    "device": "cpu",
    "trials": 1,
    "budget_s": None,
}
COLUMNS = ("kind", "request", "state", "created", "started", "finished", "starts", "progress", "result", "error")
DAMAGE = [
    *((column, value) for column in COLUMNS for value in (NOT_UTF8, "x'00'")),
    *((column, value) for column in COLUMNS[:-1] for value in ("'{\"a\": 1'", "'[]'", "-1.5")),
    ("request", """'{"shapes": ["{\\"n\\""]}'"""),
    ("request", """'{"shapes": 8}'"""),
    ("request", """'{"shapes": [], "ranges": [8]}'"""),
    ("request", """'{"op": "\\ud800"}'"""),
    ("progress", """'{"trials": NaN}'"""),
    ("result", """'{"release": 1, "results": [{}]}'"""),
]


@pytest.fixture
def jobs(store):
    jobs = Jobs(store)
    jobs.create()
    return jobs


def test_each_damaged_job_fails_with_its_cause_and_everything_else_works(jobs, store, cli, monkeypatch):
    for column, value in DAMAGE:
        execute(jobs.path, f"UPDATE jobs SET {column} = {value} WHERE id = {jobs.add('search', REQUEST).id}")
    sound = jobs.add("search", REQUEST).id
    (store / "trials.sqlite").write_bytes(b"garbage " * 100)
    monkeypatch.setenv("TUNER_TOKEN", TOKEN)
    with idle_daemon(store) as daemon:
        wait_until(lambda: daemon.job(sound)["state"] == "running")
        listed = daemon.request("GET", "/v1/jobs?limit=200").json["jobs"][:0:-1]
        for job, (column, _) in zip(listed, DAMAGE, strict=True):
            assert (job["state"], f"column {column} holds" in job["error"]) == ("failed", True)
        assert "the job is damaged" in cli("jobs")
        assert "the job is damaged" in cli("jobs", len(DAMAGE))
        page, metrics = (daemon.request("GET", route).body.decode() for route in ("/", "/metrics"))
        assert ("the job is damaged" in page, "trials.sqlite: file is not a database" in page) == (True, True)
        assert f'tuner_jobs{{state="failed"}} {len(DAMAGE)}' in metrics
        assert "tuner_trial_log_readable 0" in metrics
        assert daemon.request("GET", "/healthz").status == 200


def test_a_bad_byte_that_sets_a_job_at_odds_with_the_index_fails_only_that_job(jobs):
    first, second = jobs.add("search", REQUEST).id, jobs.add("search", REQUEST).id
    overwrite(jobs.path, b"}queued", b"}qu\xffued")  # SQLite fills a page from its end, so this is the second
    jobs.recover()
    assert (jobs.claim().id, jobs.claim(), jobs.get(second).state) == (first, None, "failed")
    jobs.verify()


@pytest.mark.parametrize("since", [NOT_UTF8, "'2027-01-0'", "'2027-01-01T12:00:00'", "'2927-01-01T12:00:00+00:00'"])
def test_a_schedule_whose_time_is_damaged_starts_anew(jobs, since):
    schedule, now = Schedule("@daily", "UTC"), datetime(2027, 1, 1, 12, tzinfo=UTC)
    schedule.queue_if_due(jobs, now)
    execute(jobs.path, f"UPDATE schedule SET since = {since}")
    for day in range(2):
        schedule.queue_if_due(jobs, now + timedelta(days=day))
        assert jobs.counts().get("queued", 0) == day


@pytest.fixture
def error_of(jobs, store, monkeypatch):
    """Runs a job's process in this one."""
    monkeypatch.setattr(job_process, "_stop_with_the_daemon", lambda: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(request):
        jobs.add("search", request)
        number = jobs.claim().id
        assert job_process.main(store, number, None) == 1
        return jobs.get(number).error

    return run


def test_a_request_with_a_missing_key_or_a_wrong_type_is_named(error_of):
    for key in REQUEST:
        assert f"damaged: {key}" in error_of({name: value for name, value in REQUEST.items() if name != key})
    for key, value in (("trials", "1"), ("device", "cpv"), ("accuracy", "strjct"), ("op", 7), ("shapes", [])):
        assert f"damaged: {key}" in error_of(REQUEST | {key: value})


@pytest.mark.parametrize("kind", [MachineError, KernelError, OSError, ZeroDivisionError])
def test_a_job_records_any_error(error_of, monkeypatch, kind):
    monkeypatch.setattr(job_process, "search", raising(kind("the cause")))
    assert "the cause" in error_of(REQUEST)


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def test_a_job_that_cannot_be_started_fails_and_the_next_is_tried(jobs, store, monkeypatch):
    numbers = [jobs.add("search", REQUEST).id for _ in range(2)]
    monkeypatch.setattr(subprocess, "Popen", raising(RuntimeError("the cause")))
    (runner := Runner(store, None, None)).start()
    try:
        wait_until(lambda: jobs.get(numbers[-1]).state is State.FAILED or not runner.is_alive())
        assert all("the cause" in (jobs.get(number).error or "") for number in numbers)
        assert runner.problem() is None
    finally:
        runner.stopping.set()
        runner.join()


@pytest.mark.parametrize(("error", "cause"), [(SystemExit(), "has stopped"), (ValueError(), "cannot work through")])
def test_a_runner_that_is_dead_or_cannot_work_shows_in_health(store, monkeypatch, error, cause):
    servers, urls = [], []
    monkeypatch.setattr(daemons.Server, "on_tick", noting(servers, daemons.Server.on_tick))
    arguments = (store, None, "127.0.0.1", 0, None, lambda url, _: urls.append(url))
    (thread := threading.Thread(target=daemons.serve, args=arguments)).start()
    server = wait_until(lambda: servers)[0]
    try:
        assert health(urls[0])[0] == 200
        monkeypatch.setattr(Jobs, "claim", raising(error))
        wait_until(lambda: health(urls[0])[0] == 503, 30)
        assert cause in health(urls[0])[1]
    finally:
        server.should_exit = True
        thread.join()


def health(url):
    with contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)) as connection:
        connection.request("GET", "/healthz")
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def noting(seen, method):
    return lambda self, *arguments: (seen.append(self), method(self, *arguments))[1]


def test_the_daemon_takes_jobs_and_uploads_once_their_damaged_files_are_moved_aside(store):
    with idle_daemon(store) as daemon:
        for name in ("jobs.sqlite", "workloads.sqlite"):
            (store / "garbage").write_bytes(b"garbage " * 100)
            (store / "garbage").replace(store / name)
        assert "move it aside" in daemon.request("POST", "/v1/jobs", {"shapes": ["2x8"]}).json["detail"]
        for path in [*store.glob("jobs.sqlite*"), *store.glob("workloads.sqlite*")]:
            path.replace(path.with_name(f"damaged-{path.name}"))
        assert daemon.request("POST", "/v1/workloads", {"uses": [{"shape": "2x8"}]}).json == {"uses": 1}
        number = daemon.submit(shapes=["2x8"], trials=1)
        wait_until(lambda: daemon.job(number)["state"] == "running")
        assert daemon.request("GET", "/healthz").status == 200
