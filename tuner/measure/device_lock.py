"""Locks that keep our other builds and timings off a device while a kernel is timed on it.

All of one user's searches on a machine share these locks, whatever their stores. They are POSIX record locks, which
belong to a process: Linux drops them when it dies, and a child that a kernel forks does not inherit them.
"""

import contextlib
import fcntl
import os
import stat
import struct
from collections.abc import Iterator
from pathlib import Path

_RECORD = struct.Struct("hhqqi4x")  # struct flock: type, whence, start, length, process


@contextlib.contextmanager
def lock_device(device_identity: str, *, shared: bool = False) -> Iterator[None]:
    """Waits for the device and holds it. A timing needs it alone, while builds hold the CPU with `shared`."""
    with (
        (_folder() / f"{device_identity}.queue").open("a+") as queue,
        (_folder() / f"{device_identity}.lock").open("a+") as lock,
    ):
        # A waiting process holds the queue, so a stream of short builds cannot keep a timing waiting for ever.
        fcntl.lockf(queue, fcntl.LOCK_EX)
        fcntl.lockf(lock, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        fcntl.lockf(queue, fcntl.LOCK_UN)
        yield


def lock_holder(device_identity: str) -> int | None:
    """The id of a process that holds the device now.

    Never call this inside `lock_device`: closing the file here would release this process's own lock.
    """
    with (_folder() / f"{device_identity}.lock").open("a+") as lock:
        answer = fcntl.fcntl(lock, fcntl.F_GETLK, _RECORD.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))
    kind, *_, pid = _RECORD.unpack(answer)
    return None if kind == fcntl.F_UNLCK else int(pid)


def _folder() -> Path:
    folder = Path(f"/tmp/variant-tuner-{os.getuid()}")  # not under $TMPDIR, which may differ between two searches
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid():
        raise PermissionError(f"{folder} holds the device locks, and must be a folder that this user owns")
    return folder
