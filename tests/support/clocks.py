"""A clock for searches, so that who wins never depends on the machine."""

import ctypes
import random
from dataclasses import dataclass, field

from tuner.measure import timing
from tuner.measure.patched_calls import both_passes
from tuner.runtime.operators import patch

_PATIENCE_S = timing.PATIENCE_S
_libc = ctypes.CDLL(None)
_libc.getenv.restype = ctypes.c_char_p


def is_baseline(call):
    """An op defines its own baseline, but its kernels are called through the runtime, or under a patch."""
    function = getattr(call, "func", call)
    is_torchs = function is both_passes or str(function.__module__).startswith("tuner.variants.ops.")
    return is_torchs and not patch._routers


def is_probe(call):
    """Whether it is one of the calls that measure the machine's limit."""
    return call.func.__name__ in ("multiply_add", "copy_")


@dataclass
class StatedClock:
    """It makes each call once. A kernel takes the time that it puts in $STATED_TIME_US, or else 10 µs."""

    torch_us: float = 40_000
    noise: float = 0  # the standard deviation of a sample's logarithm
    disturbed_us: tuple[float, ...] = ()  # a call that would take one of these times never has its cores
    _random: random.Random = field(default_factory=lambda: random.Random(0))

    def __call__(self, device):
        return self.sample

    def sample(self, call, repeats):
        _libc.unsetenv(b"STATED_TIME_US")
        call()
        call = getattr(call, "call", call)  # if it restores its inputs first
        time_us = self.torch_us if is_baseline(call) else float(_libc.getenv(b"STATED_TIME_US") or 10)
        timing.PATIENCE_S = 0 if self.disturbed_us else _PATIENCE_S  # this runs in the device worker
        if time_us in self.disturbed_us:
            raise timing.Disturbed("other processes kept the calls waiting for a core")
        return self._random.lognormvariate(0, self.noise) * time_us
