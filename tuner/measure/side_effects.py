"""What a kernel must leave as it found it: the settings and functions of its process, and its memory."""

import contextlib
import ctypes
import gc
import inspect
import sys
import time
from collections.abc import Callable, Iterator

import psutil
import torch

from tuner.measure import timing
from tuner.measure.checking import Misconduct
from tuner.variants.load.devices import Device
from tuner.variants.spec.private_torch import dispatch_modes, function_modes

_SETTINGS: dict[str, Callable[[], object]] = {
    "torch's thread count": torch.get_num_threads,
    "torch's default dtype": torch.get_default_dtype,
    "the precision of float32 products": lambda: [
        backend.matmul.fp32_precision for backend in (torch.backends.cuda, torch.backends.mkldnn)
    ],
    "torch's deterministic mode": torch.get_deterministic_debug_mode,
    "torch's active modes": lambda: (function_modes(), dispatch_modes()),
    "the handling of subnormal numbers": lambda: sys.float_info.min / 2 == 0,
}
# A kernel may not replace any function of these.
_NAMESPACES = (time, timing, torch, torch.Tensor, torch.linalg, torch.nn.functional, torch.cuda, torch.cuda.Event)
_WINDOWS, _CALLS_IN_WINDOW = 3, 4  # growth counts as a leak only if it shows in every window
_LEAST_LEAK = {"bytes": 1 << 12, "bytes of mapped memory": 1 << 12, "open files": 1}  # in each call


@contextlib.contextmanager
def settings_kept() -> Iterator[None]:
    """Raises Misconduct if the code inside changes a setting or replaces a function.

    Such a change would reach the user's program. Here it could slow the baseline, or fool a check or a clock.
    """
    settings = {name: read() for name, read in _SETTINGS.items()}
    namespaces = [(space, dict(vars(space))) for space in _NAMESPACES]
    yield
    for name, read in _SETTINGS.items():
        if read() != settings[name]:
            raise Misconduct(f"the kernel changed {name} for the whole process")
    for space, before in namespaces:
        for name, now in list(vars(space).items()):
            replaces = name in before or inspect.isclass(space)  # a class's new attribute hides an inherited one
            if replaces and now is not before.get(name) and callable(now) and not _belongs_to_torch(now):
                raise Misconduct(f"the kernel replaced {space.__name__}.{name}")


def _belongs_to_torch(function: object) -> bool:
    """torch.compile wraps some of torch's functions when it is first used."""
    return inspect.isfunction(function) and function.__globals__["__name__"].startswith("torch.")


class LeakDetector:
    """Notes how much memory and how many files are in use. Make it before a timing, and ask it afterwards."""

    MOST_CALLS = (1 + _WINDOWS) * _CALLS_IN_WINDOW  # that `require_none` makes to confirm one kind of leak

    def __init__(self, device: Device) -> None:
        self._device, self._process = device, psutil.Process()
        self._before = self._in_use()

    def require_none(self, call: timing.TimedCall) -> None:
        """If use has grown, makes further calls to tell a leak from a workspace, a cache or uncollected garbage."""
        now = self._in_use()
        for what, least in _LEAST_LEAK.items():
            if now[what] - self._before[what] < _CALLS_IN_WINDOW * least:
                continue
            if self._growth(what, call, collect=False) < least:  # collecting is slow, so it is first done without
                continue
            gc.collect()
            leak = min(self._growth(what, call, collect=True) for _ in range(_WINDOWS))
            if leak >= least:
                raise Misconduct(f"the kernel leaks about {leak:,} {what} in each call")

    def _growth(self, what: str, call: timing.TimedCall, *, collect: bool) -> int:
        """The mean growth for each call of one window. With `collect`, garbage is collected before the count."""
        before = self._in_use()[what]
        for _ in range(_CALLS_IN_WINDOW):
            call()
        if collect:
            gc.collect()
        return (self._in_use()[what] - before) // _CALLS_IN_WINDOW

    def _in_use(self) -> dict[str, int]:
        """The resident size would not do, because it counts memory that has been freed."""
        heap = _heap()
        return {
            "bytes": heap.uordblks + heap.hblkhd + self._device.memory_allocated(),
            "bytes of mapped memory": self._process.memory_info().vms - heap.arena,
            "open files": self._process.num_fds(),
        }


class _HeapCounts(ctypes.Structure):
    """glibc's `mallinfo2`."""

    _fields_ = [
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
    ]


def _heap() -> _HeapCounts:
    """The counts are all zero before glibc 2.33."""
    mallinfo2 = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if mallinfo2 is None:
        return _HeapCounts()
    mallinfo2.restype = _HeapCounts
    counts: _HeapCounts = mallinfo2()
    return counts
