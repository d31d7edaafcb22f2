"""Keeps builds off the CPU core from which a GPU is timed, because a GPU call's time includes the host's.

A process that will time a GPU *reserves* a physical core, and builds run on the *spare* cores, which nobody has
reserved. Reservations only steer work apart. The guarantee comes from locks: a build shares the lock of each core that
it may use, and a timing needs its core's lock alone. So a timing waits for a build that is older than its reservation,
and where no core is spare, builds and timings take turns. Like the device locks, all this holds across processes.
"""

import contextlib
import fcntl
import functools
import itertools
import os
import socket
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path

from tuner.measure.device_lock import holder_of, lock_cores, lock_device, lock_folder
from tuner.variants.load.cgroups import cpu_quota

Core = tuple[int, ...]  # the numbers of its hardware threads, in order

_SEATS = 1024  # each core has this many bytes in the file of reservations, and a process locks one of them
_TOPOLOGY = Path("/sys/devices/system/cpu")


class ReservedCore:
    """Lasts until its process ends. Once half of the cores are reserved, further processes share those."""

    def __init__(self) -> None:
        cores = _cores()
        reservable = cores[: max(min(len(cores), cpu_quota() or len(cores)) // 2, 1)]
        seats = ((core, core[0] * _SEATS + seat) for seat in itertools.count() for core in reservable)
        self._core = next(core for core, byte in seats if _take_seat(byte))
        self._cpus = os.sched_getaffinity(0).intersection(self._core)

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Runs this process on the core, once no build or other timing is there, and no CPU kernel is being timed."""
        with lock_device("cpu", shared=True), lock_cores([self._core[0]]), _running_on(self._cpus):
            yield


@contextlib.contextmanager
def building() -> Iterator[None]:
    """Every build of ours that may run beside a timing runs inside this."""
    with lock_device("cpu", shared=True):
        cpus = _spare_cpus()
        # If none is spare, the build locks every core. Under a quota, it would hold up a timing from any of them.
        locked = {_core_of(cpu)[0] for cpu in cpus or os.sched_getaffinity(0)}
        with lock_cores(locked, shared=True), _running_on(cpus):
            yield


def on_spare_cores() -> contextlib.AbstractContextManager[None]:
    """Keeps this process off the cores that others have now reserved, if there is another. It waits for nothing."""
    return _running_on(_spare_cpus())


def _spare_cpus() -> set[int]:
    """The CPUs of this process that no other process has reserved."""
    allowed, cores = os.sched_getaffinity(0), _cores()
    spare = [core for core in cores if holder_of(_reservations(), core[0] * _SEATS, _SEATS) is None]
    cpus = [cpu for core in spare for cpu in core if cpu in allowed]
    reserved = len(cores) - len(spare)
    if reserved and (quota := cpu_quota()):  # once a quota is used up, Linux stops all who share it, on every core
        cpus = cpus[::-1][: max(quota - reserved, 0)]
    return set(cpus)


def _cores() -> list[Core]:
    """The cores that this process may use, in the order in which they are reserved.

    Other users and other containers do not see our locks, so each begins at a place of its own.
    """
    cores = sorted(set(map(_core_of, os.sched_getaffinity(0))))
    first = zlib.crc32(f"{os.getuid()}@{socket.gethostname()}".encode()) % len(cores)
    return cores[first:] + cores[:first]


@functools.cache
def _core_of(cpu: int) -> Core:
    try:
        siblings = (_TOPOLOGY / f"cpu{cpu}/topology/thread_siblings_list").read_text()  # as in "0,8" or "0-1"
        spans = [list(map(int, span.split("-"))) for span in siblings.split(",")]
    except (OSError, ValueError):
        return (cpu,)
    return tuple(sorted(each for span in spans for each in range(span[0], span[-1] + 1)))


def _take_seat(byte: int) -> bool:
    try:
        fcntl.lockf(_reservations(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
    except (BlockingIOError, PermissionError):
        return False
    return True


@functools.cache
def _reservations() -> int:
    """The file stays open, because closing it would end this process's reservation."""
    return os.open(lock_folder() / "cores.reserved", os.O_RDWR | os.O_CREAT, 0o600)


@contextlib.contextmanager
def _running_on(cpus: Collection[int]) -> Iterator[None]:
    """Moves every thread of this process, and so also the programs that it starts. With no `cpus`, nothing moves."""
    before = os.sched_getaffinity(0)
    if not cpus or cpus == before:
        yield
        return
    _move_threads(cpus)
    try:
        yield
    finally:
        _move_threads(before)


def _move_threads(cpus: Collection[int]) -> None:
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # the thread has ended, or the container has lost these CPUs
            os.sched_setaffinity(int(thread.name), cpus)
