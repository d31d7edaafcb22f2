"""A journal is the file in which one process counts its calls while `tuner run` or `tuner tune` records it.

Its tallies lie in the mapped file, so a count costs no system call, and is kept however the process ends. A pool of
workers, for one, is usually ended by a signal. Journals are temporary, and only the release that wrote one reads it.

The file is a list of slots. The first holds the process's seconds, and the time of the calls that it has dropped.
Each other one holds a `Tally`, then a `Saved`, and then the `CallKind` as JSON.
"""

import contextlib
import ctypes
import fcntl
import json
import mmap
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tuner.runtime import tally as tallies
from tuner.runtime.tally import CallKind, Tally
from tuner.store.workloads import Use

_SLOT = 512  # bytes
_HEAD, _SAVED = struct.Struct("dd"), struct.Struct("5q")
_SAVED_AT = ctypes.sizeof(Tally)
_KIND_AT = _SAVED_AT + _SAVED.size
_SUFFIX = ".journal"
_FAULT = "fault"  # the file in which a process says why it could not record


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
    kind: CallKind
    use: Use
    saved: Saved


class Journal:
    """The writing side. Its file is locked for as long as this or one of its tallies exists."""

    def __init__(
        self, folder: Path, name: str = "", kept: dict[CallKind, Tally] | None = None, dropped_us: float = 0.0
    ) -> None:
        """With the name of another journal, it replaces that one at a stroke. The tallies in `kept` move into it."""
        self.path = folder / (name or f"{os.urandom(8).hex()}-{os.getpid()}{_SUFFIX}")
        kept = kept or {}
        draft = self.path.with_suffix(".part")  # a reader would take a journal that is not yet locked for a dead one
        with _create(draft) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(_HEAD.pack(0.0, dropped_us).ljust(_SLOT, b"\0"))
            file.writelines(_slot(*each) for each in kept.items())
            file.truncate((1 + tallies.MOST_KINDS) * _SLOT)
            self._memory = mmap.mmap(file.fileno(), 0)
        draft.rename(self.path)
        self.seconds = ctypes.c_double.from_buffer(self._memory)
        self._end = _SLOT
        kept.update({kind: self._next_tally() for kind in kept})

    def add(self, kind: CallKind) -> Tally:
        # On a full disk this raises an error, whereas the first write through the memory would kill the process.
        with self.path.open("r+b") as file:
            os.pwrite(file.fileno(), _slot(kind, Tally()), self._end)
        return self._next_tally()

    def _next_tally(self) -> Tally:
        self._end += _SLOT
        return Tally.from_buffer(self._memory, self._end - _SLOT)


def _slot(kind: CallKind, tally: Tally) -> bytes:
    """Any kind fits, because an op's name and its number of axes are limited."""
    return (bytes(tally).ljust(_KIND_AT, b"\0") + json.dumps(kind).encode()).ljust(_SLOT, b"\0")


@dataclass(frozen=True)
class Snapshot:
    """What a journal held when it was read."""

    path: Path
    has_ended: bool  # whether its process is gone, so that the counts are final
    seconds: float
    dropped_us: float
    entries: list[Entry]

    def unsaved(self, total: int) -> Iterator[Use]:
        """The calls and whole microseconds that are missing from a workload file with this total number of calls."""
        for _, use, saved in self.entries:
            calls, time_us = saved.counts(total)
            if (calls, time_us) != (use.calls, round(use.time_us)):
                yield replace(use, calls=use.calls - calls, time_us=round(use.time_us) - time_us)

    def mark_saved(self, total: int, new_total: int) -> None:
        """Notes that all of these counts are in the workload file, once its total has become `new_total`."""
        with contextlib.suppress(FileNotFoundError), self.path.open("r+b") as file:
            for slot, entry in enumerate(self.entries, 1):
                old, new = entry.saved.counts(total), (entry.use.calls, round(entry.use.time_us))
                if old != new:
                    os.pwrite(file.fileno(), _SAVED.pack(*old, *new, new_total), slot * _SLOT + _SAVED_AT)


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
            kind = CallKind(*json.loads(slot[_KIND_AT:].rstrip(b"\0")))
        except ValueError:  # the slot is empty, or is being written
            return
        yield Entry(kind, Tally.from_buffer_copy(slot).use(kind), Saved(*_SAVED.unpack_from(slot, _SAVED_AT)))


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
