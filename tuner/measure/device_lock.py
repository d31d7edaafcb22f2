"""Locks that keep our other builds and timings off a device while a kernel is timed on it.

All of one user's searches on a machine share these locks, whatever their stores. They are POSIX record locks, which
belong to a process: Linux drops them when it dies, and a child that a kernel forks does not inherit them.
"""

import contextlib
import fcntl
import os
import stat
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

FOLDER = Path(f"/tmp/variant-tuner-{os.getuid()}")  # not under $TMPDIR, which may differ between two searches
_RECORD = struct.Struct("hhqqi4x")  # struct flock: type, whence, start, length, process


def lock_device(device_identity: str, *, shared: bool = False) -> contextlib.AbstractContextManager[None]:
    """Waits for the device and holds it. A timing needs it alone, while builds hold the CPU with `shared`."""
    return _lock(device_identity, [0], shared=shared)


def lock_cores(cores: Iterable[int], *, shared: bool = False) -> contextlib.AbstractContextManager[None]:
    """The same for single cores of the CPU. Take the CPU's own lock first: see cores.py."""
    return _lock("cores", cores, shared=shared)


def lock_holder(device_identity: str) -> int | None:
    """The id of a process that holds the device now.

    Never call this inside `lock_device`: closing the file here would release this process's own lock.
    """
    with (lock_folder() / f"{device_identity}.lock").open("a+") as lock:
        return holder_of(lock.fileno(), 0, 1)


def holder_of(descriptor: int, start: int, length: int) -> int | None:
    """The id of another process that has a lock on any of these bytes of a file."""
    answer = fcntl.fcntl(descriptor, fcntl.F_GETLK, _RECORD.pack(fcntl.F_WRLCK, os.SEEK_SET, start, length, 0))
    kind, *_, pid = _RECORD.unpack(answer)
    return None if kind == fcntl.F_UNLCK else int(pid)


@contextlib.contextmanager
def _lock(name: str, parts: Iterable[int], *, shared: bool) -> Iterator[None]:
    """Each part is one byte of the files. They are taken in order, so that no two processes wait for each other."""
    with (
        (lock_folder() / f"{name}.queue").open("a+") as queue,
        (lock_folder() / f"{name}.lock").open("a+") as lock,
    ):
        for part in sorted(parts):
            # A waiting process holds the queue, so a stream of short builds cannot keep a timing waiting for ever.
            fcntl.lockf(queue, fcntl.LOCK_EX, 1, part)
            fcntl.lockf(lock, fcntl.LOCK_SH if shared else fcntl.LOCK_EX, 1, part)
            fcntl.lockf(queue, fcntl.LOCK_UN, 1, part)
        yield


def lock_folder() -> Path:
    FOLDER.mkdir(mode=0o700, exist_ok=True)
    found = FOLDER.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid():
        raise PermissionError(f"{FOLDER} holds the device locks, and must be a folder that this user owns")
    return FOLDER
