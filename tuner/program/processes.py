"""Starts a user's command as a shell would, and ends every process that it has started."""

import contextlib
import errno
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import psutil

from tuner.variants.errors import InputError

T = TypeVar("T")
POLL_S = 0.02
_KILLED_WITHIN_S = 5.0


class CannotStart(InputError):
    """`status` is a shell's: 127 if there is no such command, and 126 if it cannot be run."""

    def __init__(self, name: str, cause: str, status: int) -> None:
        super().__init__(f"cannot run {name!r}: {cause}")
        self.status = status


def find_program(name: str) -> str:
    if found := shutil.which(name):
        return found
    if os.sep in name and Path(name).is_dir():
        raise CannotStart(name, "it is a folder", 126)
    if shutil.which(name, os.F_OK):
        raise CannotStart(name, "it is not executable", 126)
    raise CannotStart(name, "there is no such command", 127)


def start(command: Sequence[str], launch: Callable[[str, Sequence[str]], T]) -> T:
    """`launch` gets the program's path and its arguments. A script without a #! line goes to the shell."""
    program = find_program(command[0])
    try:
        try:
            return launch(program, command)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            return launch("/bin/sh", ["/bin/sh", program, *command[1:]])
    except FileNotFoundError:
        raise CannotStart(command[0], "its interpreter is missing", 127) from None
    except OSError as error:
        raise CannotStart(command[0], str(error.strerror), 126) from None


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
