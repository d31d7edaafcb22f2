"""Finds and ends every process that a user's command has started."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping

import psutil

POLL_S = 0.02
_KILLED_WITHIN_S = 5.0


class ProcessTree:
    """A child and all that it starts. An orphan is known from an earlier look, or by a value in its environment."""

    def __init__(self, child: "subprocess.Popen[bytes]", mark: str) -> None:
        self._child, self._mark = child, mark
        root = psutil.Process(child.pid)
        self._seen, self._born = {root}, root.create_time()

    def look(self) -> list[psutil.Process]:
        """Returns the processes that are alive."""
        self._child.poll()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process not in self._seen and process.create_time() >= self._born and self._belongs(process):
                    self._seen.add(process)
        self._seen = set(filter(_is_alive, self._seen))
        return list(self._seen)

    def _belongs(self, process: psutil.Process) -> bool:
        if not self._seen.isdisjoint(process.parents()):
            return True
        environment: Mapping[str, str] = process.environ()
        return self._mark in environment.values()

    def send(self, number: int, *, except_group: int | None = None) -> None:
        """Parents come first, or a shell whose child has died could go on to its next command."""
        for process in sorted(self.look(), key=_depth):
            with contextlib.suppress(psutil.Error, ProcessLookupError):
                if os.getpgid(process.pid) != except_group:
                    process.send_signal(number)

    def wait(self, seconds: float, give_up: Callable[[], bool]) -> None:
        deadline = time.monotonic() + seconds
        while self.look() and time.monotonic() < deadline and not give_up():
            time.sleep(5 * POLL_S)

    def kill(self) -> None:
        deadline = time.monotonic() + _KILLED_WITHIN_S
        while self.look() and time.monotonic() < deadline:
            self.send(signal.SIGKILL)
            time.sleep(POLL_S)


def _depth(process: psutil.Process) -> int:
    try:
        return len(process.parents())
    except psutil.Error:
        return 0


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
