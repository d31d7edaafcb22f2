"""The daemon with real jobs: the whole loop, and what a stop or a kill leaves."""

import shutil
import subprocess
import sys

import pytest

from tests.store.test_formats import FIRST_FORMAT
from tests.support.commands import environment, tuner, tuner_json, wait_until
from tests.support.daemon import TOKEN, Daemon
from tests.support.damage import execute
from tests.support.searches import WITHOUT_RAY
from tuner.store.jobs import Jobs
from tuner.store.trials import TrialLog

PROGRAM = """
import sys, time, torch, tuner
torch.set_num_threads(1)
dispatch, a = tuner.load_dispatch(sys.argv[1], refresh=0.2), 4 * torch.eye(32).repeat(512, 1, 1)
said = None
while True:
    with dispatch.record() as workload:
        assert dispatch.cholesky(a).sum() == 2 * 32 * 512
    if said is None:
        workload.upload(sys.argv[1])
    if said != (said := workload.uses[0].match):
        print(said, flush=True)
    time.sleep(0.2)
"""


def test_recorded_shapes_go_in_and_a_running_program_follows_release_and_rollback(store):
    """One night runs, when the test makes it overdue. Whichever variant wins it, torch included, is published."""
    with Daemon(store, config='schedule = "0 0 29 2 *"\nbudget = "4s"', **WITHOUT_RAY) as daemon:
        command = ["timeout", "300", sys.executable, "-W", "ignore", "-c", PROGRAM, daemon.url]
        with subprocess.Popen(
            command, env=environment(TUNER_TOKEN=TOKEN, TUNER_STORE=store / "unused"), stdout=subprocess.PIPE, text=True
        ) as program:
            try:
                assert program.stdout.readline() == "fallback\n"
                wait_until(lambda: execute(Jobs(store).path, "UPDATE schedule SET since = '2000-01-01T00:00:00+00:00'"))
                wait_until(lambda: Jobs(store).get(1))
                night = daemon.ended(1)
                assert (night["error"], night["result"]["status"]) == (None, "improved")
                assert program.stdout.readline() == "exact\n"
                tuner("rollback", 0)
                assert program.stdout.readline() == "fallback\n"
            finally:
                program.terminate()
        assert b"512x32" in daemon.request("GET", "/").body
        assert b"tuner_night_failed 0" in daemon.request("GET", "/metrics").body
    assert "512x32" in (store / "report.html").read_text()


@pytest.mark.full
def test_a_float64_job_and_a_job_stored_without_a_dtype_each_publish_their_own_dtype(store):
    store.mkdir()
    shutil.copy(FIRST_FORMAT / "jobs.sqlite", store)
    assert "dtype" not in Jobs(store).get(1).request
    with Daemon(store, **WITHOUT_RAY) as daemon:
        number = daemon.submit(shapes=["9..16x48"], dtype="float64", trials=1)
        jobs = [daemon.ended(each) for each in (1, number)]
        page, metrics = (daemon.request("GET", route).body.decode() for route in ("/", "/metrics"))
    assert [(job["state"], job["error"]) for job in jobs] == [("done", None)] * 2
    assert jobs[1]["request"]["dtype"] == "float64"
    assert [job["result"]["results"][0]["dtype"] for job in jobs] == ["float32", "float64"]
    assert [job["result"]["results"][0]["shape"] for job in jobs] == [{"batch": 16, "n": 48}] * 2
    for op, dtype, shape in (("cholesky", "float32", "16x48"), ("cholesky", "float64", "9..16x48")):
        assert f"{op} in {dtype} at {shape}" in page
        assert f'tuner_op_rows{{dtype="{dtype}",op="{op}"}} 1' in metrics
        assert f'tuner_op_trials_total{{dtype="{dtype}",op="{op}",outcome="ok"}}' in metrics


def until_trials(daemon, count):
    def enough():
        assert daemon.request("GET", "/healthz", token=None).status == 200
        return len(TrialLog(daemon.store).find()) >= count

    wait_until(enough)


@pytest.mark.full
def test_a_job_survives_sigkill_and_sigterm_and_keeps_its_trials(store):
    with Daemon(store) as daemon:
        number = daemon.submit(shapes=["8x96"], trials=24)
        until_trials(daemon, 2)
        assert (daemon.job(number)["state"], daemon.job(number)["progress"]["shape"]) == ("running", "8x96")
        assert daemon.others()
        daemon.process.kill()
        daemon.wait_for_none(30)
    first = TrialLog(store).find()

    with Daemon(store) as daemon:
        until_trials(daemon, len(first) + 1)
        assert daemon.others()
        daemon.process.terminate()
        assert daemon.process.wait(10) == 0
        assert daemon.processes() == []
    second = TrialLog(store).find()
    assert Jobs(store).get(number).state == "queued"

    with Daemon(store, **WITHOUT_RAY) as daemon:
        job = daemon.ended(number)
        assert daemon.request("DELETE", f"/v1/jobs/{number}").status == 409
    (result,) = job["result"]["results"]
    assert (job["state"], job["result"]["release"], result["trials_reused"]) == ("done", 1, len(second))
    assert [trial.id for trial in TrialLog(store).find()] == list(range(1, 25))


@pytest.mark.full
def test_cancelling_stops_the_work_and_the_next_job_runs(store):
    with Daemon(store) as daemon:
        number = daemon.submit(shapes=["8x96"], trials=150)
        until_trials(daemon, 1)
        assert daemon.others()
        assert daemon.request("DELETE", f"/v1/jobs/{number}").json["state"] == "cancelled"
        wait_until(lambda: not daemon.others(), 20)
        assert not (store / "dispatch.parquet").exists()
        job = tuner_json("submit", "--shape", "2x8", "--trials", 1, "--wait", TUNER_TOKEN=TOKEN)
        assert (job["state"], job["result"]["release"], daemon.job(number)["state"]) == ("done", 1, "cancelled")

        (store / "dispatch.parquet").write_bytes(b"damaged")
        assert "not a whole Parquet" in tuner("submit", "--shape", "2x8", "--wait", status=1, TUNER_TOKEN=TOKEN).stdout
