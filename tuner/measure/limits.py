"""What a device can do at best: its rate in matrix products, and its memory's in a copy."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from tuner.measure.timing import Call, Clock, HostClock
from tuner.variants.load.devices import Device

_LARGEST_COPY = 1 << 28  # bytes
_SHORT_US = 20_000


@dataclass(frozen=True)
class Limit:
    flops_per_s: float
    bytes_per_s: float

    def floor(self, flops: float, traffic: float) -> tuple[float, str]:
        """The least time in microseconds, and what sets it."""
        return max((1e6 * flops / self.flops_per_s, "compute"), (1e6 * traffic / self.bytes_per_s, "memory"))


class Probes:
    """Calls to time in the same rounds as a kernel. The copy moves as many bytes, so the caches help it as much."""

    def __init__(self, device: Device, traffic: float) -> None:
        n = 8192 if device.place.type == "cuda" else 1536
        a, b, c = torch.rand(3, n, n, device=device.place)
        self._products: list[tuple[Call, float]] = [(partial(torch.mm, a, b, out=c), 2 * n**3)]
        if a.is_cuda:  # three products of halves make one of float32
            self._products.append((partial(torch.mm, a.half(), b.half(), out=c.half()), 2 * n**3 / 3))
        else:  # NumPy has OpenBLAS, and torch MKL
            self._products.append((partial(np.matmul, a.numpy(), b.numpy(), out=c.numpy()), 2 * n**3))
        source, target = torch.ones(2, int(min(max(traffic, 1 << 20) / 2, _LARGEST_COPY)) // 4, device=device.place)
        self._copied: int = 2 * source.nbytes
        self.calls: list[Call] = [*(call for call, _ in self._products), partial(target.copy_, source)]

    def limit(self, times_us: Sequence[float]) -> Limit:
        """From a time for each of `calls`."""
        rates = (flops / time_us for (_, flops), time_us in zip(self._products, times_us, strict=False))
        return Limit(1e6 * max(rates), self.bytes_per_s(times_us[-1]))

    def bytes_per_s(self, copy_us: float) -> float:
        return 1e6 * self._copied / copy_us


class QuietClock(HostClock):
    """For calls into several libraries. Their threads spin for a while after a call, on the next one's cores."""

    def __init__(self) -> None:
        self._last_us: dict[Call, float] = {}

    def __call__(self, call: Call, repeats: int) -> float:
        for _ in range(100):
            used = time.process_time()
            time.sleep(0.005)
            if time.process_time() - used < 0.001:
                break
        if self._last_us.get(call, 0) < _SHORT_US:
            call()  # wakes its own threads
        self._last_us[call] = super().__call__(call, repeats)
        return self._last_us[call]


def best_limit(device: Device, clock: Clock, traffic: float) -> Limit:
    probes, clock = Probes(device, traffic), QuietClock() if isinstance(clock, HostClock) else clock
    with threadpool_limits(device.threads() or None, "blas"):
        return probes.limit([min(clock(call, 1) for _ in range(5)) for call in probes.calls])
