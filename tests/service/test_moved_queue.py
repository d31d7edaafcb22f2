import subprocess
import sys

from tuner.service.runner import Runner
from tuner.store.jobs import Jobs, State


def test_a_job_of_a_queue_that_was_moved_aside_does_not_end_its_namesake_in_the_new_one(store, monkeypatch):
    jobs, start = Jobs(store), subprocess.Popen
    jobs.create()
    jobs.add("nightly", {})

    def move_aside(command, **options):
        jobs.path.replace(store / "aside")
        jobs.add("nightly", {})
        return start([sys.executable, "-c", ""], **options)

    monkeypatch.setattr(subprocess, "Popen", move_aside)
    Runner(store, None, None)._run_next_job()
    assert [(job.id, job.state) for job in jobs.latest(9)] == [(1, State.QUEUED)]
