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

_SETTINGS: dict[str, Callable[[], object]] = {
    "torch's thread count": torch.get_num_threads,
    "torch's default dtype": torch.get_default_dtype,
    "the precision of float32 products": lambda: [
        backend.matmul.fp32_precision for backend in (torch.backends.cuda, torch.backends.mkldnn)
    ],
    "torch's deterministic mode": torch.get_deterministic_debug_mode,
    "torch's active modes": lambda: (torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()),
    "the handling of subnormal numbers": lambda: sys.float_info.min / 2 == 0,
}
_NAMESPACES = (time, timing, torch, torch.Tensor, torch.linalg, torch.nn.functional, torch.cuda, torch.cuda.Event)
_WINDOWS, _CALLS = 3, 4  # a leak shows in each of so many windows, of so many calls
_LEAST_LEAK = {"bytes": 1 << 12, "bytes of mapped memory": 1 << 12, "open files": 1}  # in each call


@contextlib.contextmanager
def settings_kept() -> Iterator[None]:
    """A change would reach the user's program, and here it could slow the baseline or fool a check or a clock."""
    settings = {name: read() for name, read in _SETTINGS.items()}
    namespaces = [(space, dict(vars(space))) for space in _NAMESPACES]
    yield
    for name, read in _SETTINGS.items():
        if read() != settings[name]:
            raise Misconduct(f"it changed {name} for the whole process")
    for space, before in namespaces:
        for name, now in list(vars(space).items()):
            replaces = name in before or inspect.isclass(space)  # a class's new attribute hides an inherited one
            if replaces and now is not before.get(name) and callable(now) and not _is_torchs(now):
                raise Misconduct(f"it replaced {space.__name__}.{name}")


def _is_torchs(function: object) -> bool:
    """torch.compile wraps some of torch's functions when it is first used."""
    return inspect.isfunction(function) and function.__globals__["__name__"].startswith("torch.")


class LeakGauge:
    """Make it before a timing."""

    def __init__(self, device: Device) -> None:
        self._device, self._process = device, psutil.Process()
        self._before = self._in_use()

    def require_none(self, call: timing.Call) -> None:
        """Where use has grown since, further calls tell a leak from a workspace, a cache or garbage."""
        now = self._in_use()
        for what, least in _LEAST_LEAK.items():
            if now[what] - self._before[what] < _CALLS * least or self._gain(what, call, lambda: None) < least:
                continue
            gc.collect()
            if (leak := min(self._gain(what, call, gc.collect) for _ in range(_WINDOWS))) >= least:
                raise Misconduct(f"it leaks about {leak:,} {what} in each call")

    def _gain(self, what: str, call: timing.Call, tidy: Callable[[], object]) -> int:
        """For each call, over a window of a few."""
        before = self._in_use()[what]
        for _ in range(_CALLS):
            call()
        tidy()
        return (self._in_use()[what] - before) // _CALLS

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
    """All zeros before glibc 2.33."""
    mallinfo2 = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if mallinfo2 is None:
        return _HeapCounts()
    mallinfo2.restype = _HeapCounts
    counts: _HeapCounts = mallinfo2()
    return counts
