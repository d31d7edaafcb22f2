"""Runs one job in a process of its own: python -m tuner.service.job STORE ID [CONFIG].

The daemon holds the other end of this process's standard input. The job stops when that input closes, so it never
outlives the daemon, even one that is killed.
"""

import contextlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from tuner.search.request import Report, Request
from tuner.search.run import device_type_of, search
from tuner.service.config import Config
from tuner.service.config_file import read_config
from tuner.service.nightly import run_night
from tuner.service.search_job import SearchJob
from tuner.store.errors import StoreError
from tuner.store.jobs import NO_PROGRESS, Job, Jobs, State
from tuner.store.trials import Trial
from tuner.values import Sizes
from tuner.variants.errors import BuildError, InputError, KernelError, MachineError
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.shape_range import parse_shape_or_range
from tuner.workers.errors import WorkError
from tuner.workers.progress import Progress


class StoredProgress(Progress):
    """Writes the progress of a search to its job's row, where the API reads it."""

    def __init__(self, jobs: Jobs, number: int, whole_job: "StoredProgress | None" = None) -> None:
        self._jobs, self._number, self._whole_job = jobs, number, whole_job
        self._state: dict[str, Any] = dict(NO_PROGRESS)

    @contextlib.contextmanager
    def study(self, op: Op, shape: Shape) -> Iterator[Self]:
        """If several shapes are under way, the row shows the one with the latest news."""
        own = type(self)(self._jobs, self._number, self)
        own._state |= {"op": op.name, "dtype": op.precision.name}
        yield own

    def exploring(self, shape: Shape, device_name: str, reused: int, most: int) -> None:
        self._update(shape=str(shape), device=device_name, trials=reused, most=max(most, reused), doing="exploring")

    def tried(self, trial: Trial) -> None:
        self._update(trials=self._state["trials"] + 1)

    def note(self, text: str) -> None:
        self._update(doing=text)

    def _update(self, **changes: object) -> None:
        self._state |= changes
        if self._whole_job:  # its own news, such as a wait for a device, then keeps the latest shape in the row
            self._whole_job._state = dict(self._state)
        self._jobs.report(self._number, progress=self._state)


def perform(job: Job, store: Path, config: Config, progress: Progress) -> Report:
    if job.kind == "nightly":
        return run_night(config, store, progress)
    stored = SearchJob.stored_in(job)
    op = get_op(stored.op, stored.dtype)
    shapes = [Shape.of(op.axes, Sizes.parse(text)) for text in stored.shapes]
    ranges = [parse_shape_or_range(op.axes, text) for text in stored.ranges]
    request = Request(
        store,
        op,
        (*shapes, *ranges),
        device_type_of(stored.device, config.ray_address),
        threads=config.threads,
        accuracy=stored.accuracy,
        trials=stored.trials,
        budget_s=stored.budget_s,
        ray_address=config.ray_address,
        max_devices=config.max_devices,
    )
    return search(request, progress)


def _stop_with_the_daemon() -> None:
    os.read(0, 1)  # blocks until standard input closes
    os.kill(os.getpid(), signal.SIGINT)


def main(store: Path, number: int, config: Path | None) -> int:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    threading.Thread(target=_stop_with_the_daemon, daemon=True).start()
    jobs = Jobs(store)
    try:
        with FileLock(store / "running.lock"):  # a killed daemon's job may still be stopping
            job = jobs.get(number)
            if job is None or job.state is not State.RUNNING:  # it was cancelled or damaged meanwhile
                return 1
            report = perform(job, store, read_config(config), StoredProgress(jobs, number))
            jobs.report(number, result=report.document(), error="\n".join(report.errors) or None)
    except (BuildError, InputError, KernelError, MachineError, OSError, WorkError, StoreError) as failure:
        jobs.report(number, error=str(failure))
        return 1
    except Exception as failure:  # noqa: BLE001 - whatever went wrong must be stored as the job's error
        traceback.print_exc()
        jobs.report(number, error=f"unexpected {type(failure).__name__}: {failure}")
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 1 if report.errors else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]) if sys.argv[3:] else None))
