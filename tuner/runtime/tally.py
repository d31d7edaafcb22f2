"""The numbers that record a program's calls, and the ledgers that keep them. Nothing here uses torch.

A tally is a few numbers at a fixed address, so it may lie in a mapped file, and native code may add to it.
"""

import ctypes
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple, Protocol

from tuner.store.workloads import Use

MOST_KINDS = 30_000  # in one ledger, so that memory stays bounded
FIRST_CALLS = 4  # on a GPU, these are always timed
SAMPLED_EVERY = 32  # after those, one call in this many is timed


class CallKind(NamedTuple):
    """What the calls in one tally have in common."""

    op: str
    dtype: str
    device: str
    shape: str
    match: str
    threads: int
    is_built_in: bool


class Tally(ctypes.Structure):
    """Native code adds to the first two numbers, and Python to the others, so that neither loses the other's counts.

    A call on a GPU is not timed, unless it is sampled, and that time comes later. A GPU's first calls may start a
    library, load code or capture a graph, so each of them counts only for itself.
    """

    typical_ns: float
    _fields_ = (
        ("repeated", ctypes.c_int64),
        ("repeated_ns", ctypes.c_int64),
        ("python_calls", ctypes.c_int64),
        ("timed_ns", ctypes.c_int64),  # with the time that torch spent redoing inputs that a kernel gave up on
        ("sampled", ctypes.c_int64),  # the calls on a GPU whose times are in `timed_ns`
        ("typical_ns", ctypes.c_double),  # the mean of the samples, or until there is one, the fastest warm call
        ("samples", ctypes.c_int64),
    )

    @property
    def calls(self) -> int:
        return int(self.repeated + self.python_calls)

    @property
    def time_us(self) -> float:
        return float(self.repeated_ns + self.timed_ns + (self.calls - self.sampled) * self.typical_ns) / 1e3

    @property
    def wants_sample(self) -> bool:
        return bool(self.calls < FIRST_CALLS or (self.calls + 1) % SAMPLED_EVERY == 0)

    def use(self, kind: CallKind) -> Use:
        return Use(kind.op, kind.dtype, kind.device, kind.shape, kind.match, self.calls, self.time_us)

    def add_sample(self, number: int, time_ns: int) -> None:
        """Gives its time to the call with this number, counted from 1."""
        self.sampled += 1
        self.timed_ns += time_ns
        if number > FIRST_CALLS:
            self.samples += 1
            self.typical_ns += (time_ns - self.typical_ns) / self.samples
        elif number > 1 and not self.samples:
            self.typical_ns = min(self.typical_ns or time_ns, time_ns)


class Imports(Protocol):
    left_out_ns: int  # their time so far, which counts for no call even if it passed during one


class Ledger:
    """The tallies of one recording. When it is full, it keeps the costliest."""

    def __init__(self, on_drop: Callable[[], None]) -> None:
        """`on_drop` must make every route ask for its tally again."""
        self._on_drop = on_drop
        self.tallies: dict[CallKind, Tally] = {}
        self.imports: Imports = SimpleNamespace(left_out_ns=0)
        self.dropped = Tally()  # the calls and time of the tallies that made room
        # Whoever counts a call that ends after this time, by `perf_counter_ns`, must then call `hear`.
        self.due_ns = ctypes.c_int64(2**63 - 1)

    def tally(self, kind: CallKind) -> Tally | None:
        """Returns None if the recording has ended."""
        if kind not in self.tallies and len(self.tallies) >= MOST_KINDS:
            self.make_room()
            self._on_drop()
        return self.tallies[kind] if kind in self.tallies else self.tallies.setdefault(kind, self.new_tally(kind))

    def new_tally(self, kind: CallKind) -> Tally:
        return Tally()

    def make_room(self) -> None:
        """Drops the cheaper half. So many at once gives each new shape thousands of others' time to show its cost."""
        ranked = sorted(self.tallies.items(), key=lambda item: item[1].time_us)
        for kind, _ in ranked[: (len(ranked) + 1) // 2]:
            cheap = self.tallies.pop(kind, Tally())  # another thread may have been first
            self.dropped.python_calls += cheap.calls
            self.dropped.timed_ns += round(cheap.time_us * 1e3)

    def hear(self) -> None:
        """Lets a recording do its own work now and then, without running at every call."""
