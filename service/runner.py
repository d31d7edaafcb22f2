"""The daemon's thread that queues the nightly run when it is due, and runs the queued jobs one at a time."""

import contextlib
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from tuner.service.schedule import Schedule
from tuner.service.tokens import TOKEN_FILES
from tuner.store.errors import DamageError, StoreError
from tuner.store.jobs import Job, Jobs, State
from tuner.workers.ray.session import package_path

POLL_S = 0.25
RETRY_S = 10.0  # the wait after the queue has raised an error
# A job that takes longer than this to stop is killed. The search's clean-up process then ends Ray's processes.
STOP_LIMIT_S = 7.0

# The runner's two duties, worded to follow "cannot" in a message.
_QUEUE = "work through the queue"
_SCHEDULE = "keep the schedule"

log = logging.getLogger("uvicorn.error")


class Runner(threading.Thread):
    def __init__(self, store: Path, config: Path | None, schedule: Schedule | None) -> None:
        super().__init__(name="jobs")
        self.stopping = threading.Event()
        self._store, self._config, self._schedule, self._jobs = store, config, schedule, Jobs(store)
        self._failures: dict[str, Exception] = {}  # each duty's latest error, until the duty succeeds again

    def problem(self) -> str | None:
        """Says why jobs are not being run. /healthz shows this without a token, so it names no file."""
        if not self.is_alive():
            return "the job runner has stopped: see the daemon's log, and restart it"
        for duty, error in self._failures.copy().items():
            # A full disk, for one, may mend by itself, and restarting the daemon would not help with it.
            if isinstance(error, DamageError) or not isinstance(error, StoreError | OSError):
                return f"the job runner cannot {duty}: see the daemon's log"
        return None

    def run(self) -> None:
        try:
            while not self.stopping.wait(RETRY_S if _QUEUE in self._failures else POLL_S):
                self._run_next_job()
        except BaseException:
            log.exception("the job runner has stopped")

    def _run_next_job(self) -> None:
        job = None
        self._check_schedule()
        with self._logging_errors(_QUEUE):
            self._jobs.recover()  # no job is running now, so any that is marked as running was interrupted
            job = self._jobs.claim()
        if job is None:
            return
        with self._logging_errors(_QUEUE):
            try:
                self._run(job)
            except StoreError:  # the job stays marked as running, so `recover` will queue it again
                raise
            except Exception as error:
                log.exception("job %d could not be run", job.id)
                self._jobs.finish(job.id, State.FAILED, f"it could not be run: {type(error).__name__}: {error}")

    @contextlib.contextmanager
    def _logging_errors(self, duty: str) -> Iterator[None]:
        """Catches any error, so that the runner goes on. An error that keeps recurring is logged only once."""
        try:
            yield
        except Exception as error:
            if repr(error) != repr(self._failures.get(duty)):
                log.error("cannot %s: %s", duty, error, exc_info=not isinstance(error, StoreError | OSError))
            self._failures[duty] = error
        else:
            self._failures.pop(duty, None)

    def _check_schedule(self) -> None:
        if self._schedule:
            with self._logging_errors(_SCHEDULE):
                self._schedule.queue_if_due(self._jobs, datetime.now(UTC))

    def _run(self, job: Job) -> None:
        log.info("job %d (%s) starts", job.id, job.kind)
        environment = {name: value for name, value in os.environ.items() if name not in TOKEN_FILES}
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [*package_path(), os.environ.get("PYTHONPATH")]))
        command: list[str | Path] = [sys.executable, "-P", "-m", "tuner.service.job", self._store, str(job.id)]
        if self._config:
            command.append(self._config)
        # In a session of its own, the job does not get the terminal's Ctrl-C. The daemon gets it and stops the job.
        process = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, start_new_session=True)
        try:
            while process.poll() is None and not self.stopping.wait(POLL_S) and self._state_of(job) is State.RUNNING:
                self._check_schedule()
        finally:
            try:
                process.communicate(timeout=STOP_LIMIT_S)  # closes its input, which tells it to stop
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        if self._state_of(job) is State.QUEUED:
            return  # the queue was moved aside or restored meanwhile, so its job of this number has yet to run
        if process.returncode == 0:
            self._jobs.finish(job.id, State.DONE)
        elif self.stopping.is_set():
            self._jobs.put_back(job.id)
        else:
            self._jobs.finish(job.id, State.FAILED, f"its process ended with status {process.returncode}")
        log.info("job %d ends", job.id)

    def _state_of(self, job: Job) -> State:
        return (self._jobs.get(job.id) or job).state
