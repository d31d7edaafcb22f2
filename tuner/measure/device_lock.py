"""Locks that keep everything else of ours off a device while it is timed.

They belong to the machine and the user, not to a store. They are POSIX record locks, which belong to a process:
Linux drops them when it dies, and a child that a kernel forks does not inherit them.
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
def turn(device_identity: str, *, shared: bool = False) -> Iterator[None]:
    """Timing needs a device alone. Builds share the CPU with each other."""
    with (
        (_folder() / f"{device_identity}.queue").open("a+") as queue,
        (_folder() / f"{device_identity}.lock").open("a+") as lock,
    ):
        # Whoever waits holds the queue, so a stream of short builds cannot keep a timer out for ever.
        fcntl.lockf(queue, fcntl.LOCK_EX)
        fcntl.lockf(lock, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        fcntl.lockf(queue, fcntl.LOCK_UN)
        yield


def holder(device_identity: str) -> int | None:
    """The id of a process that has the device now. Never ask from inside a turn, which that would end."""
    with (_folder() / f"{device_identity}.lock").open("a+") as lock:
        answer = fcntl.fcntl(lock, fcntl.F_GETLK, _RECORD.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))
    kind, *_, process = _RECORD.unpack(answer)
    return None if kind == fcntl.F_UNLCK else int(process)


def _folder() -> Path:
    folder = Path(f"/tmp/variant-tuner-{os.getuid()}")  # not under $TMPDIR, which may differ between two searches
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid():
        raise PermissionError(f"{folder} holds the device locks, and must be a folder of this user's")
    return folder
