"""Ends a worker whose kernel runs, prints or allocates without end, and tells afterwards why a worker died."""

import contextlib
import faulthandler
import functools
import math
import os
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from tuner.store.trials import Finding, Outcome
from tuner.variants.errors import MachineError

MOST_PRINTED = 4 << 20  # bytes, in one check or one timing
_POLL_S = 0.1


class Watchdog:
    """This one never acts."""

    @contextlib.contextmanager
    def watching(self, seconds: float, memory: float) -> Iterator[Callable[[], None]]:
        """The code inside may take this long, and this many more bytes. It gives a function that restarts the time."""
        yield lambda: None


class ExitingWatchdog(Watchdog):
    """For a worker whose output goes to files. It ends the process, because nothing gentler stops native code."""

    def __init__(self) -> None:
        self.remains = Remains(_file_of(2), _kills_for_memory(), os.getpid())
        # A cluster may send a worker's output to a file that is not the worker's own to empty.
        self._logs = [descriptor for descriptor in (1, 2) if _file_of(descriptor).name.startswith("worker-")]
        self._process = psutil.Process()
        self._allowance = self._most_resident = math.inf
        faulthandler.enable(file=2, all_threads=False)
        threading.Thread(target=self._patrol, name="watchdog", daemon=True).start()

    @contextlib.contextmanager
    def watching(self, seconds: float, memory: float) -> Iterator[Callable[[], None]]:
        self._empty_the_logs()
        self._allowance, self._most_resident = memory, self._process.memory_info().rss + memory
        # faulthandler's timer needs no interpreter lock.
        restart = functools.partial(faulthandler.dump_traceback_later, seconds, exit=True, file=2)
        restart()
        try:
            yield restart
            self._inspect()
        finally:
            faulthandler.cancel_dump_traceback_later()
            self._most_resident = math.inf

    def _patrol(self) -> None:
        while True:
            time.sleep(_POLL_S)
            self._inspect()

    def _inspect(self) -> None:
        if sum(os.fstat(descriptor).st_size for descriptor in self._logs) > MOST_PRINTED:
            self._end(f"it printed more than the limit of {MOST_PRINTED >> 20} MiB")
        if self._process.memory_info().rss > self._most_resident:
            self._end(f"it took more memory than its limit of {self._allowance / 2**30:.1f} GiB")

    def _end(self, cause: str) -> None:
        try:
            self._empty_the_logs()
            self.remains.verdict.write_text(cause)
        finally:
            os._exit(1)

    def _empty_the_logs(self) -> None:
        for descriptor in self._logs:
            os.ftruncate(descriptor, 0)
            os.lseek(descriptor, 0, os.SEEK_SET)


@dataclass(frozen=True)
class Remains:
    """Ray reports only that a worker died. The reason is in what it left on its own node."""

    log: Path
    kills_before: int  # for lack of memory, on the whole machine
    process: int = 0

    @property
    def verdict(self) -> Path:
        """The watchdog's own words, apart from the log, which the kernel may be flooding."""
        return self.log.with_suffix(".verdict")

    def has_died(self) -> bool:
        try:
            return psutil.Process(self.process).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    def cause_of_death(self) -> Finding:
        if self.verdict.is_file() and (cause := self.verdict.read_text()):
            return Finding(Outcome.WRONG, cause)
        words = ""
        if self.log.is_file():
            with self.log.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - (1 << 18)))
                words = file.read().decode(errors="replace")
        if limit := re.search(r"Timeout \((\d+):(\d+):(\d+)", words):
            hours, minutes, seconds = map(int, limit.groups())
            return Finding(Outcome.HANG, f"it did not return within {3600 * hours + 60 * minutes + seconds} s")
        if fault := re.search(r"Fatal Python error: (.+)|\*\*\* (SIG(?:SEGV|BUS|ILL|FPE|ABRT|TRAP)) received", words):
            return Finding(Outcome.CRASH, f"its process died: {fault[1] or signal.strsignal(signal.Signals[fault[2]])}")
        if _kills_for_memory() > self.kills_before:
            raise MachineError("Linux killed a worker for lack of memory, which another program may have taken")
        return Finding(Outcome.LOST, "its process ended with no fault of its own on record")


def _file_of(descriptor: int) -> Path:
    return Path(f"/proc/self/fd/{descriptor}").readlink()


def _kills_for_memory() -> int:
    found = re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE)
    return int(found[1]) if found else 0
