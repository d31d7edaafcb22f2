"""A journal is the file in which one process counts its calls while `tuner run` or `tuner tune` records it.

The file is mapped into memory, so a count costs no system call, and is kept however the process ends. A pool of
workers, for one, is usually ended by a signal. Journals are temporary, and only the release that wrote one reads it.

The file is a list of slots. The first holds the process's seconds, and the time of the keys that it has dropped.
Each other one holds the calls and the time of one key, then a `Saved`, and then the key as JSON.
"""

import contextlib
import fcntl
import json
import mmap
import os
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

MOST_KEYS = 10_000
_SLOT = 512  # bytes
_SECONDS, _COUNTS, _SAVED = struct.Struct("d"), struct.Struct("qd"), struct.Struct("5q")
_HEAD = struct.Struct("dd")
_KEY_AT = _COUNTS.size + _SAVED.size
_SUFFIX = ".journal"
_FAULT = "fault"  # the file in which a process says why it could not record


class Key(NamedTuple):
    op: str
    dtype: str
    device: str
    shape: str
    match: str
    threads: int
    is_built_in: bool


class Saved(NamedTuple):
    """How much of an entry is in the workload file.

    This is written before the file is, and the writer may be killed in between. The file's total number of calls only
    grows, so it shows whether the write happened.
    """

    old_calls: int
    old_us: int
    new_calls: int
    new_us: int
    new_total: int

    def counts(self, total: int) -> tuple[int, int]:
        """The entry's calls and microseconds in a file that has this total."""
        return (self.new_calls, self.new_us) if total >= self.new_total else (self.old_calls, self.old_us)


class Entry(NamedTuple):
    key: Key
    calls: int
    time_us: float
    saved: Saved


class Journal:
    """The writing side. It holds a lock on its file for as long as the process lives."""

    def __init__(
        self, folder: Path, name: str = "", counts: Sequence[tuple[Key, int, float]] = (), dropped_us: float = 0.0
    ) -> None:
        """With the name of another journal, it replaces that one at a stroke. `counts` fill the slots from 1 on."""
        self.path = folder / (name or f"{os.urandom(8).hex()}-{os.getpid()}{_SUFFIX}")
        self._keys, self.dropped_us = len(counts), dropped_us
        draft = self.path.with_suffix(".part")  # a reader would take a journal that is not yet locked for a dead one
        with _create(draft) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(_HEAD.pack(0.0, dropped_us).ljust(_SLOT, b"\0"))
            file.writelines(_slot(*each) for each in counts)
            file.truncate((1 + MOST_KEYS) * _SLOT)
            self._memory = mmap.mmap(file.fileno(), 0)
        draft.rename(self.path)

    @property
    def is_full(self) -> bool:
        return self._keys == MOST_KEYS

    def add(self, key: Key) -> int:
        """Returns the key's slot."""
        # On a full disk this raises an error, whereas the first write through the memory would kill the process.
        with self.path.open("r+b") as file:
            os.pwrite(file.fileno(), _slot(key, 0, 0.0), (self._keys + 1) * _SLOT)
        self._keys += 1
        return self._keys

    def count(self, slot: int, calls: int, time_us: float) -> None:
        # pack_into would clear the bytes first, and another process may be reading them.
        self._memory[slot * _SLOT : slot * _SLOT + _COUNTS.size] = _COUNTS.pack(calls, time_us)

    def set_seconds(self, seconds: float) -> None:
        self._memory[: _SECONDS.size] = _SECONDS.pack(seconds)


def _slot(key: Key, calls: int, time_us: float) -> bytes:
    """Any key fits, because an op's name and its number of axes are limited."""
    return (_COUNTS.pack(calls, time_us).ljust(_KEY_AT, b"\0") + json.dumps(key).encode()).ljust(_SLOT, b"\0")


@dataclass(frozen=True)
class Snapshot:
    """What a journal held when it was read."""

    path: Path
    has_ended: bool  # whether its process is gone, so that the counts are final
    seconds: float
    dropped_us: float
    entries: list[Entry]

    def unsaved(self, total: int) -> Iterator[tuple[Key, int, int]]:
        """The calls and microseconds that are missing from a workload file with this total number of calls."""
        for entry in self.entries:
            calls, time_us = entry.saved.counts(total)
            if (calls, time_us) != (entry.calls, round(entry.time_us)):
                yield entry.key, entry.calls - calls, round(entry.time_us) - time_us

    def mark_saved(self, total: int, new_total: int) -> None:
        """Notes that all of these counts are in the workload file, once its total has become `new_total`."""
        with contextlib.suppress(FileNotFoundError), self.path.open("r+b") as file:
            for slot, entry in enumerate(self.entries, 1):
                old, new = entry.saved.counts(total), (entry.calls, round(entry.time_us))
                if old != new:
                    os.pwrite(file.fileno(), _SAVED.pack(*old, *new, new_total), slot * _SLOT + _COUNTS.size)


def read_journals(folder: Path) -> list[Snapshot]:
    snapshots = []
    with contextlib.suppress(FileNotFoundError):
        _check_owner(folder)
        for path in [path for path in folder.iterdir() if path.suffix == _SUFFIX]:
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                # One that has just been replaced is unlocked too.
                has_ended = _is_unlocked(file) and os.path.samestat(os.fstat(file.fileno()), path.stat())
                seconds, dropped_us = _HEAD.unpack_from(file.read(_SLOT))
                snapshots.append(Snapshot(path, has_ended, seconds, dropped_us, list(_entries(file))))
    return snapshots


def make_room_for_fault(folder: Path) -> None:
    """The room is taken beforehand, because the usual fault is a full disk."""
    (folder / _FAULT).write_bytes(bytes(_SLOT))


def note_fault(folder: Path, cause: str) -> None:
    with contextlib.suppress(OSError):
        try:
            with (folder / _FAULT).open("r+b") as file:
                file.write(cause.encode(errors="replace")[:_SLOT].ljust(_SLOT, b"\0"))
        except OSError:  # some file systems need room even to overwrite
            (folder / _FAULT).unlink()


def noted_fault(folder: Path) -> str:
    """Why a process could not record, or an empty string."""
    try:
        return (folder / _FAULT).read_bytes().rstrip(b"\0").decode(errors="replace")
    except FileNotFoundError:
        return "the folder is full, or its files were removed"


def _entries(file: BinaryIO) -> Iterator[Entry]:
    while slot := file.read(_SLOT):
        try:
            key = Key(*json.loads(slot[_KEY_AT:].rstrip(b"\0")))
        except ValueError:  # the slot is empty, or is being written
            return
        calls, time_us = _COUNTS.unpack_from(slot)
        yield Entry(key, calls, time_us, Saved(*_SAVED.unpack_from(slot, _COUNTS.size)))


def _is_unlocked(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _create(path: Path) -> BinaryIO:
    """Any process removes the folder when it finds it empty, since none can know that it is the last."""
    while True:
        with contextlib.suppress(FileExistsError):
            path.parent.mkdir(mode=0o700)
        with contextlib.suppress(FileNotFoundError):
            _check_owner(path.parent)
            return path.open("w+b")


def _check_owner(folder: Path) -> None:
    if folder.is_symlink() or folder.lstat().st_uid != os.geteuid():
        raise PermissionError(f"{folder} belongs to another user")
