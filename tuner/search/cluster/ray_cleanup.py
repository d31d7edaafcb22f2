"""Sees to it that nothing of an embedded Ray outlives the search, even one that gets SIGKILL.

Left alone, Ray's agents stay for over a minute, a compiler runs on, and the folder stays for good. So this
file also runs as a small process of its own, which clears them away when its standard input closes.
"""

import contextlib
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator

import psutil

_MARK = "TUNER_RAY_INSTANCE"
_MOST_ROUNDS = 5  # a process that is stuck in a driver cannot be ended
_MOST_READS, _PAUSE_S = 10, 0.01  # some processes never have an environment


def marks(folder: str) -> dict[str, str]:
    """The environment by which the processes of the Ray in `folder` are known."""
    return {_MARK: folder, "SPT_NOENV": "1"}  # or a process that sets its title writes over its environment


@contextlib.contextmanager
def watching(folder: str) -> Iterator[None]:
    """If this process dies inside, another calls `clear`."""
    quiet = subprocess.DEVNULL
    command = [sys.executable, "-P", __file__, folder]
    # In a session of its own, it survives a signal to this one's whole group.
    warden = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)
    try:
        yield
    finally:
        warden.communicate()


def clear(folder: str) -> None:
    """Ends the marked processes, and removes the folder. One may start another meanwhile, so it looks again."""
    for _ in range(_MOST_ROUNDS):
        if not (processes := _marked(folder)):
            break
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, timeout=2)
    shutil.rmtree(folder, ignore_errors=True)


def _marked(folder: str) -> set[psutil.Process]:
    """An orphan, such as a cancelled build's compiler, has no parent to find it by."""
    found = set()
    for process, environment in _environments():
        if environment.get(_MARK) == folder:
            with contextlib.suppress(psutil.Error):
                found |= {process, *process.children(recursive=True)}
    return found


def _environments() -> Iterator[tuple[psutil.Process, dict[str, str]]]:
    """A process shows an empty one for a moment as it starts a program, so it is asked again."""
    pids = psutil.pids()
    for _ in range(_MOST_READS):
        blank = []
        for pid in pids:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                if environment := process.environ():
                    yield process, environment
                else:
                    blank.append(pid)
        if not (pids := blank):
            return
        time.sleep(_PAUSE_S)


if __name__ == "__main__":
    sys.stdin.read()
    clear(sys.argv[1])
