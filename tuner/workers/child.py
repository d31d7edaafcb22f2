"""Calls functions in a child process, which imports only what they need."""

import asyncio
import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from tuner.variants.errors import InputError, MachineError
from tuner.workers.errors import WorkError
from tuner.workers.tasks import LONGEST_WAIT_S

_SET_PARENT_DEATH_SIGNAL = 1  # PR_SET_PDEATHSIG in prctl.h


class Died(Exception):
    """The message has the child's exit status and its last words."""


class Child:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="tuner-")
        self._log = Path(self._folder.name, "worker-0.err")  # the watchdog limits the size of a log with such a name
        self._connection, theirs = Pipe()
        with theirs, self._log.open("ab") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), **variables},
                start_new_session=True,  # so that `stop` finds what a kernel has forked
            )

    async def call(self, function: Callable[..., object], *arguments: object) -> Any:
        """Calling a class makes an object that stays in the child. Later calls must then be of its methods."""
        try:
            self._connection.send((function, arguments))
            # A process that a kernel forked would keep the connection open after the child's death.
            while not await asyncio.to_thread(self._connection.poll, LONGEST_WAIT_S):
                if self._process.poll() is not None:
                    raise EOFError
            result = self._connection.recv()
        except (EOFError, ConnectionError):
            status = await asyncio.to_thread(self._process.wait)
            last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2][:500]
            raise Died(f"its process ended with status {status} {last_line}") from None
        if isinstance(result, Exception):
            raise result
        return result

    def stop(self) -> None:
        """Also ends what the child has started. ninja puts a compiler in a process group of its own."""
        if self._process.returncode is None:  # afterwards its id may be another process's
            for process in psutil.Process(self._process.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._connection.close()
        self._folder.cleanup()


def _serve(connection: Connection) -> None:
    """Ends with EOFError once the parent has gone, and is killed if that happens during a call."""
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    hosted: list[object] = []
    while True:
        try:
            function, arguments = connection.recv()
            result = function(*hosted, *arguments)
            if isinstance(function, type):
                hosted, result = [result], None
            connection.send(result)
        except (InputError, MachineError, WorkError) as error:
            connection.send(error)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
