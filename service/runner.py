"""The daemon's own thread: it fires the schedule, and runs the queue one job at a time."""

import contextlib
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from tuner.search.cluster.ray_session import package_path
from tuner.service.schedule import Schedule
from tuner.service.tokens import FILES
from tuner.store.errors import DamageError, StoreError
from tuner.store.jobs import Job, Jobs, State

POLL_S = 0.25
RETRY_S = 10.0  # after an error
STOP_LIMIT_S = 7.0  # then it is killed, and its warden ends Ray's processes

_QUEUE, _SCHEDULE = "work through the queue", "keep the schedule"

log = logging.getLogger("uvicorn.error")


class Runner(threading.Thread):
    def __init__(self, store: Path, config: Path | None, schedule: Schedule | None) -> None:
        super().__init__(name="jobs")
        self.stopping = threading.Event()
        self._store, self._config, self._schedule, self._jobs = store, config, schedule, Jobs(store)
        self._failures: dict[str, Exception] = {}  # by task, until it next succeeds

    def problem(self) -> str | None:
        """Why jobs are not being run. Anyone may ask, so it names no file."""
        if not self.is_alive():
            return "the job runner has stopped: see the daemon's log, and restart it"
        for task, error in self._failures.copy().items():
            if not _may_pass(error):
                return f"the job runner cannot {task}: see the daemon's log"
        return None

    def run(self) -> None:
        try:
            while not self.stopping.wait(RETRY_S if _QUEUE in self._failures else POLL_S):
                self._turn()
        except BaseException:
            log.exception("the job runner has stopped")

    def _turn(self) -> None:
        job = None
        self._tick()
        with self._surviving(_QUEUE):
            self._jobs.recover()  # nothing runs between jobs, so one marked as running was cut off
            job = self._jobs.claim()
        if job is None:
            return
        with self._surviving(_QUEUE):
            try:
                self._run(job)
            except StoreError:  # it stays marked as running, and so is queued again
                raise
            except Exception as error:
                log.exception("job %d could not be run", job.id)
                self._jobs.finish(job.id, State.FAILED, f"it could not be run: {type(error).__name__}: {error}")

    @contextlib.contextmanager
    def _surviving(self, task: str) -> Iterator[None]:
        """Logs an error once for as long as it lasts, and goes on."""
        try:
            yield
        except Exception as error:
            if repr(error) != repr(self._failures.get(task)):
                log.error("cannot %s: %s", task, error, exc_info=not isinstance(error, StoreError | OSError))
            self._failures[task] = error
        else:
            self._failures.pop(task, None)

    def _tick(self) -> None:
        if self._schedule:
            with self._surviving(_SCHEDULE):
                self._schedule.tick(self._jobs, datetime.now(UTC))

    def _run(self, job: Job) -> None:
        log.info("job %d (%s) starts", job.id, job.kind)
        environment = {name: value for name, value in os.environ.items() if name not in FILES}
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [*package_path(), os.environ.get("PYTHONPATH")]))
        command: list[str | Path] = [
            sys.executable,
            "-P",
            "-m",
            "tuner.service.job",
            self._store,
            str(job.id),
            *filter(None, [self._config]),
        ]
        # Its own session keeps a terminal's Ctrl-C from reaching it before the daemon knows.
        process = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, start_new_session=True)
        try:
            while process.poll() is None and not self.stopping.wait(POLL_S) and self._is_wanted(job):
                self._tick()
        finally:
            try:
                process.communicate(timeout=STOP_LIMIT_S)  # closes its input
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        if process.returncode == 0:
            self._jobs.finish(job.id, State.DONE)
        elif self.stopping.is_set():
            self._jobs.put_back(job.id)
        else:
            self._jobs.finish(job.id, State.FAILED, f"its process ended with status {process.returncode}")
        log.info("job %d ends", job.id)

    def _is_wanted(self, job: Job) -> bool:
        return (self._jobs.get(job.id) or job).state is State.RUNNING


def _may_pass(error: Exception) -> bool:
    """A full disk may be freed, and a restart would not help."""
    return isinstance(error, StoreError | OSError) and not isinstance(error, DamageError)
