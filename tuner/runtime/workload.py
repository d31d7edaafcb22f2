"""Counts and times a program's calls, by op, dtype and shape."""

import ctypes
import os
import time
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

import torch

from tuner.store.workloads import Use, write_workload
from tuner.variants.load.devices import Gpu
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Tensors

MOST_SHAPES = 10_000  # beyond these, the cheaper half is dropped, so that memory stays bounded
_LONGEST_BAR = 40  # characters
K = TypeVar("K")


class Counter(Protocol):
    """What a route needs in order to record its calls."""

    def time(self, call: Callable[..., Tensors], inputs: tuple[object, ...]) -> Tensors: ...

    def add_rescue(self, time_us: float) -> None: ...


class Both:
    """Counts each call for two recordings: that of `tuner run`, and the program's own."""

    def __init__(self, outer: Counter, inner: Counter) -> None:
        self._outer, self._inner = outer, inner

    def time(self, call: Callable[..., Tensors], inputs: tuple[object, ...]) -> Tensors:
        return self._outer.time(self._inner.time, (call, inputs))

    def add_rescue(self, time_us: float) -> None:
        self._outer.add_rescue(time_us)
        self._inner.add_rescue(time_us)


class Tally:
    """Counts the calls at one shape, and times each of them with the host's clock."""

    def __init__(self) -> None:
        self.calls = 0
        self.timed_us = 0.0  # with the time that torch spent redoing inputs that a kernel gave up on

    def time(self, call: Callable[..., Tensors], inputs: tuple[object, ...]) -> Tensors:
        start = time.perf_counter()
        outputs = call(*inputs)
        spent = time.perf_counter() - start
        self.calls += 1
        self.timed_us += spent * 1e6
        return outputs

    def add_rescue(self, time_us: float) -> None:
        self.timed_us += time_us

    def total_us(self) -> float:
        return self.known_us()

    def known_us(self) -> float:
        """The total, without waiting for a GPU."""
        return self.timed_us

    def latest_us(self) -> float:
        """The same, with whatever a GPU has finished since the last call."""
        return self.known_us()


class GpuTally(Tally):
    """Times a sample of the calls with CUDA events. The events are read later, so that no call waits for the GPU.

    The first calls may start a library, load code or capture a graph, so each of them counts only for itself.
    """

    FIRST = 4  # calls that are always timed
    EVERY = 32  # after those, one call in this many is timed

    def __init__(self, index: int) -> None:
        super().__init__()
        self._index = index
        self._events: list[tuple[int, Any, Any]] = []  # a call's number, its start and its end
        self._timed = self._samples = 0
        self._samples_us = 0.0
        self._warm_us: list[float] = []  # of the first calls but the very first
        _gpu_tallies.add(self)

    def time(self, call: Callable[..., Tensors], inputs: tuple[object, ...]) -> Tensors:
        number = self.calls + 1
        is_sampled = number <= self.FIRST or number % self.EVERY == 0
        if is_sampled and not Gpu.cuda.is_current_stream_capturing():
            outputs = self._between_events(number, call, inputs)
        else:
            outputs = call(*inputs)
        self.calls += 1  # if the launch raises, the fallback's tally counts the call instead
        return outputs

    def total_us(self) -> float:
        self._collect(wait=True)
        return self.known_us()

    def known_us(self) -> float:
        """A call that was not timed counts as the mean of the samples, or until there is one, as the fastest call."""
        typical_us = self._samples_us / self._samples if self._samples else min(self._warm_us, default=0.0)
        return self.timed_us + (self.calls - self._timed) * typical_us

    def latest_us(self) -> float:
        if not Gpu.cuda.is_current_stream_capturing():
            self._collect(wait=False)
        return self.known_us()

    def abandon_events(self) -> None:
        """In a forked child, asking about an event of the parent's raises, and destroying one aborts the process."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._events))  # so not even Python's exit frees them
        self._events = []

    def _between_events(self, number: int, call: Callable[..., Tensors], inputs: tuple[object, ...]) -> Tensors:
        cuda = Gpu.cuda
        self._collect(wait=False)
        stream = cuda.current_stream(self._index)
        start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
        start.record(stream)
        outputs = call(*inputs)
        end.record(stream)
        self._events.append((number, start, end))
        return outputs

    def _collect(self, wait: bool) -> None:
        events, self._events = self._events, []
        for number, start, end in events:
            if wait:
                end.synchronize()
            if end.query():
                self._note(number, start.elapsed_time(end) * 1e3)
            else:
                self._events.append((number, start, end))

    def _note(self, number: int, time_us: float) -> None:
        self._timed += 1
        self.timed_us += time_us
        if number > self.FIRST:
            self._samples += 1
            self._samples_us += time_us
        elif number > 1:
            self._warm_us.append(time_us)


_gpu_tallies: weakref.WeakSet[GpuTally] = weakref.WeakSet()


def _abandon_all_events() -> None:
    for tally in _gpu_tallies:
        tally.abandon_events()


# Whatever holds a tally imports this module, so this runs before any hook that could drop one.
os.register_at_fork(after_in_child=_abandon_all_events)


class Workload:
    """What `dispatch.record()` returns. Print it to see a table of its shapes, the costliest first."""

    def __init__(self, on_stop: "Callable[[Workload], None]", on_drop: Callable[[], None]) -> None:
        self._on_stop, self._on_drop, self._id = on_stop, on_drop, os.urandom(8).hex()
        self._tallies: dict[tuple[str, str, str, str, str], Tally] = {}
        self._dropped_calls = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._on_stop(self)

    @property
    def uses(self) -> list[Use]:
        """One entry for each op, dtype, device, shape and match, the costliest first."""
        uses = [Use(*key, tally.calls, tally.total_us()) for key, tally in list(self._tallies.items()) if tally.calls]
        return sorted(uses, key=lambda use: -use.time_us)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a CSV file for `tuner search --shapes`."""
        write_workload(Path(path).expanduser(), self.uses)

    def upload(self, url: str, *, token: str | None = None) -> None:
        """Sends the counts so far to a daemon. They replace any that this workload sent before.

        The token defaults to $TUNER_TOKEN. Raises ConnectionError if the daemon is down, ValueError if it refuses.
        """
        from tuner.http_client import upload_workload  # urllib3 is slow to import

        upload_workload(url, token, f"{self._id}-{os.getpid()}", self.uses)

    def histogram(self) -> str:
        """Each shape's share of the time, as bars."""
        uses = self.uses
        total = sum(use.time_us for use in uses) or 1
        longest = max((use.time_us for use in uses), default=0) or 1
        rows = [(use.op, use.dtype, use.shape, f"{use.time_us / total:.1%}") for use in uses]
        bars = ["#" * round(_LONGEST_BAR * use.time_us / longest) for use in uses]
        return "\n".join(f"{line}  {bar}".rstrip() for line, bar in zip(_aligned(rows), bars, strict=True))

    def __str__(self) -> str:
        rows = [
            (use.op, use.dtype, use.device, use.shape, use.match, f"{use.calls:,}", f"{use.time_us / 1e3:,.2f}")
            for use in self.uses
        ]
        lines = _aligned([("op", "dtype", "device", "shape", "match", "calls", "ms"), *rows])
        if self._dropped_calls:
            lines.append(f"and {self._dropped_calls:,} calls at cheaper shapes, which were dropped")
        return "\n".join(lines)

    def _tally(self, op: str, like: torch.Tensor, shape: Shape, match: str) -> Tally:
        key = describe(op, like, shape, match)
        if key not in self._tallies and len(self._tallies) >= MOST_SHAPES:
            for cheap in cheaper_half(self._tallies):
                self._dropped_calls += self._tallies.pop(cheap, Tally()).calls  # another thread may have been first
            self._on_drop()
        return self._tallies.setdefault(key, new_tally(like))


def cheaper_half(tallies: Mapping[K, Tally]) -> list[K]:
    """Dropping so many at once gives each new shape thousands of others' time to show what it costs."""
    ranked = sorted(tallies.items(), key=lambda item: item[1].latest_us())
    return [key for key, _ in ranked[: (len(ranked) + 1) // 2]]


def describe(op: str, like: torch.Tensor, shape: Shape, match: str) -> tuple[str, str, str, str, str]:
    """The first fields of the `Use` that a call is counted in. `like` is its first input."""
    return op, str(like.dtype).removeprefix("torch."), str(like.device), str(shape), match


def new_tally(like: torch.Tensor) -> Tally:
    return GpuTally(like.device.index) if like.is_cuda else Tally()


def _aligned(rows: list[Any]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
