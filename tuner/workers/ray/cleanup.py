"""Makes sure that nothing of an embedded Ray outlives the search, even if the search process gets SIGKILL.

Left alone, Ray's agents stay for over a minute, compilers keep running, and Ray's temporary folder is never removed.
So this file also runs as a small process of its own, which clears them away when its standard input closes.
"""

import contextlib
import hashlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator

import psutil

_MOST_ROUNDS = 5  # a process that is stuck in the NVIDIA driver cannot be ended
_MOST_READS, _PAUSE_S = 10, 0.01  # some processes never have an environment


def marks(folder: str) -> dict[str, str]:
    """The environment variables that mark a process as part of the Ray instance in `folder`."""
    return {_mark_name(folder): folder, "SPT_NOENV": "1"}  # without the second, a new title overwrites the environment


@contextlib.contextmanager
def watching(folder: str) -> Iterator[None]:
    """Calls `clear` when this block ends, and starts a cleaner process, which does so if this process dies."""
    quiet = subprocess.DEVNULL
    command = [sys.executable, "-P", __file__, folder]
    # In a session of its own, the cleaner survives a signal to this process's whole group.
    cleaner = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)
    try:
        yield
    finally:
        clear(folder)  # only this process can reap its children
        cleaner.communicate()


def clear(folder: str) -> None:
    """Ends the marked processes and removes the folder. It looks several times, as one process may start another."""
    for _ in range(_MOST_ROUNDS):
        if not (processes := _marked(folder)):
            break
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, timeout=2)
    shutil.rmtree(folder, ignore_errors=True)


def _mark_name(folder: str) -> str:
    """Each folder has its own, so that a process keeps the mark of whatever started the search."""
    return f"TUNER_INSTANCE_{hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]}"


def _marked(folder: str) -> set[psutil.Process]:
    """Finds processes by their environment, because an orphan, such as a cancelled build's compiler, has no parent."""
    found, pids = set(), psutil.pids()
    for _ in range(_MOST_READS):
        blank = []  # they are read again, as an environment is empty while a program is starting
        for pid in pids:
            with contextlib.suppress(psutil.Error):
                if not (environment := (process := psutil.Process(pid)).environ()):
                    blank.append(pid)
                elif environment.get(_mark_name(folder)) == folder:
                    found |= {process, *process.children(recursive=True)}
        if not (pids := blank):
            break
        time.sleep(_PAUSE_S)
    return found


if __name__ == "__main__":
    sys.stdin.read()
    clear(sys.argv[1])
