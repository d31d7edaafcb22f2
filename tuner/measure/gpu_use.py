"""Asks NVML whether another process is using a GPU.

NVML's lists of processes cannot tell. They include those that only hold a context, and in a container their ids are
not ours, are all the same, or are missing. So this process leaves the GPU idle, and watches the whole GPU's
utilisation. If that does not fall, the work is another's.
"""

import contextlib
import ctypes
import math
from collections.abc import Callable
from time import monotonic, sleep

IDLE_PERCENT = 10  # a display keeps a GPU below this
# NVML's figure is for its last whole period, which takes from 1/6 s to 1 s. Our own work is out of it after two.
LONGEST_FALL_S = 2.1
TRUSTED_S = 3.0  # asking takes a period or two, so the answer that the GPU is free stands for this long
_POLL_S = 0.02

Utilisation = Callable[[], int | None]  # in percent, or None if it is not known


class GpuUse:
    def __init__(self, utilisation: Utilisation) -> None:
        self._utilisation = utilisation
        self._was_in_use, self._asked_at = False, -math.inf

    def by_others(self, *, afresh: bool = False) -> bool:
        """Whether another process has been seen to use the GPU, now or when last asked. Our own work must be done."""
        if not (afresh or self._was_in_use or monotonic() > self._asked_at + TRUSTED_S):
            return False
        was_in_use, self._was_in_use = self._was_in_use, self._stays_busy()
        self._asked_at = monotonic()
        return was_in_use or self._was_in_use

    def _stays_busy(self) -> bool:
        deadline = monotonic() + LONGEST_FALL_S
        while (self._utilisation() or 0) >= IDLE_PERCENT:
            if monotonic() > deadline:
                return True
            sleep(_POLL_S)
        return False


def nvml_utilisation(uuid: str) -> Utilisation:
    """Takes a GPU's UUID as torch writes it. Any call of NVML may be missing or unsupported, as under MIG."""
    handle, rates = ctypes.c_void_p(), (ctypes.c_uint * 2)()  # nvmlUtilization_t: the cores, and then the memory
    with contextlib.suppress(OSError, AttributeError):
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        read, name = nvml.nvmlDeviceGetUtilizationRates, f"GPU-{uuid.removeprefix('GPU-')}".encode()
        if nvml.nvmlInit_v2() == 0 and nvml.nvmlDeviceGetHandleByUUID(name, ctypes.byref(handle)) == 0:
            return lambda: rates[0] if read(handle, rates) == 0 else None
    return lambda: None
