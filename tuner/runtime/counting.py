"""The one way in which calls are counted and timed, for `dispatch.record()` and for `tuner run` alike."""

import collections
import ctypes
import os
from collections.abc import Callable, Sequence
from time import perf_counter_ns  # by name, so that a later patch, such as a mock, does not reach it
from typing import Any

import torch

from tuner.runtime.tally import CallKind, Ledger, Tally
from tuner.variants.load.devices import Gpu
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Tensors

# The calls whose times a GPU has yet to give: the two events, and each tally with the call's number in it.
_pending: collections.deque[tuple[Any, Any, list[tuple[Tally, int]]]] = collections.deque()


class Counter:
    """Times each call of a route once, with the host's clock, and adds it to the route's tally in each recording."""

    def __init__(self, tallies: Sequence[Tally], ledger: Ledger) -> None:
        self.tallies, self.ledger = tallies, ledger

    def time(self, call: Callable[..., Tensors], inputs: tuple[object, ...]) -> Tensors:
        ledger = self.ledger
        start = perf_counter_ns() - ledger.imports.left_out_ns
        outputs = call(*inputs)  # if a launch raises, the fallback's counter counts the call instead
        end = perf_counter_ns()
        spent = end - ledger.imports.left_out_ns - start
        for tally in self.tallies:
            tally.python_calls += 1
            tally.timed_ns += spent if spent > 0 else 0  # another thread's import may have been left out
        if end > ledger.due_ns.value:
            ledger.hear()
        return outputs

    def add_rescue(self, time_us: float) -> None:
        for tally in self.tallies:
            tally.timed_ns += round(time_us * 1e3)


class GpuCounter(Counter):
    """Times a sample of the calls with CUDA events. The events are read later, so that no call waits for the GPU."""

    def __init__(self, tallies: Sequence[Tally], ledger: Ledger, index: int) -> None:
        super().__init__(tallies, ledger)
        self._index = index

    def time(self, call: Callable[..., Tensors], inputs: tuple[object, ...]) -> Tensors:
        cuda = Gpu.cuda
        if any(tally.wants_sample for tally in self.tallies) and not cuda.is_current_stream_capturing():
            collect_samples(wait=False)
            stream = cuda.current_stream(self._index)
            start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
            start.record(stream)
            outputs = call(*inputs)
            end.record(stream)
            _pending.append((start, end, [(tally, tally.calls + 1) for tally in self.tallies]))
        else:
            outputs = call(*inputs)
        for tally in self.tallies:
            tally.python_calls += 1
        if perf_counter_ns() > self.ledger.due_ns.value:
            self.ledger.hear()
        return outputs


def counter_for(ledgers: Sequence[Ledger], op: Op, like: torch.Tensor, shape: Shape, match: str) -> Counter | None:
    """`like` has the call's dtype and device. Only the first ledger hears of calls."""
    dtype = str(like.dtype).removeprefix("torch.")
    kind = CallKind(op.name, dtype, str(like.device), str(shape), match, torch.get_num_threads(), op.is_built_in)
    return counter_of(ledgers, kind, like.device)


def counter_of(ledgers: Sequence[Ledger], kind: CallKind, device: torch.device) -> Counter | None:
    on_gpu = device.type == "cuda"
    if on_gpu and not Gpu.cuda.is_current_stream_capturing():
        collect_samples(wait=False)  # a full ledger ranks its tallies by what is known
    tallies = [tally for ledger in ledgers if (tally := ledger.tally(kind)) is not None]
    if not tallies:
        return None
    return GpuCounter(tallies, ledgers[0], device.index) if on_gpu else Counter(tallies, ledgers[0])


def collect_samples(*, wait: bool) -> None:
    """Gives the tallies the times of the sampled calls that have ended, oldest first."""
    while True:
        try:
            start, end, places = sample = _pending.popleft()
        except IndexError:
            return
        if wait:
            end.synchronize()
        if not end.query():
            _pending.appendleft(sample)
            return
        time_ns = round(start.elapsed_time(end) * 1e6)
        for tally, number in places:
            tally.add_sample(number, time_ns)


def _abandon_events() -> None:
    """In a forked child, asking about an event of the parent's raises, and destroying one aborts the process."""
    events = [sample[:2] for sample in _pending]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(events))  # so not even Python's exit frees them
    _pending.clear()


os.register_at_fork(after_in_child=_abandon_events)
