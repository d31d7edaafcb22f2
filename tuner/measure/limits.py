"""The best that a device can do: its rate of arithmetic, and its bandwidth in a copy."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from tuner.measure.timing import Clock, HostClock, TimedCall, undisturbed, unwatched
from tuner.variants.load import native
from tuner.variants.load.devices import Device
from tuner.variants.spec.precision import FLOAT32, Precision

_SMALLEST_COPY, _LARGEST_COPY = 1 << 19, 1 << 28  # in bytes
_PEAK_ROUNDS = 1 << 21  # a few milliseconds
_SHORT_CALL_US = 20_000  # waking its threads would be a large part of a call shorter than this


@dataclass(frozen=True)
class Limit:
    flops_per_s: float
    bytes_per_s: float

    def floor(self, flops: float, traffic: float) -> tuple[float, str]:
        """The least time that a call could take, in microseconds, and whether "compute" or "memory" sets it."""
        return max((1e6 * flops / self.flops_per_s, "compute"), (1e6 * traffic / self.bytes_per_s, "memory"))


class Product(NamedTuple):
    call: TimedCall
    flops: float  # counted in the op's precision


class Probes:
    """Matrix products and a copy, whose times give a Limit. They can be timed in the same rounds as a kernel.

    The copy moves as many bytes as the kernel does, so the caches help both equally.
    """

    def __init__(self, device: Device, precision: Precision, traffic: float) -> None:
        self.products = _products(device, precision)
        size = int(min(max(traffic / 2, _SMALLEST_COPY), _LARGEST_COPY))  # a copy reads each byte and writes it
        source, target = torch.ones(2, size // precision.itemsize, dtype=precision.dtype, device=device.torch_device)
        self._copy_traffic: int = source.nbytes + target.nbytes
        self.calls: list[TimedCall] = [*(product.call for product in self.products), partial(target.copy_, source)]

    def limit(self, times_us: Sequence[float]) -> Limit:
        """Takes one time for each of `calls`."""
        *product_times_us, copy_us = times_us
        rates = (product.flops / time_us for product, time_us in zip(self.products, product_times_us, strict=True))
        return Limit(1e6 * max(rates), self.bytes_per_s(copy_us))

    def bytes_per_s(self, copy_us: float) -> float:
        return 1e6 * self._copy_traffic / copy_us


def precision_of_products(precision: Precision, *, on_gpu: bool) -> Precision:
    """Most CPUs have no arithmetic in 16 bits, and torch's stand-in would take minutes."""
    return FLOAT32 if not on_gpu and precision.itemsize < FLOAT32.itemsize else precision


def _products(device: Device, precision: Precision) -> list[Product]:
    """Each way in which the device can multiply large matrices in this precision, or a loop that no way can beat."""
    on_gpu = device.torch_device.type == "cuda"
    precision = precision_of_products(precision, on_gpu=on_gpu)
    if not (on_gpu or native.WHY_ABSENT):
        loop = partial(native.routes.multiply_add, device.threads() or 1, _PEAK_ROUNDS)
        return [Product(loop, loop() * FLOAT32.itemsize / precision.itemsize)]
    n = 8192 if on_gpu else 1536
    flops = 2 * n**3
    a, b, c = torch.rand(3, n, n, dtype=precision.dtype, device=device.torch_device)
    products = [Product(partial(torch.mm, a, b, out=c), flops)]
    if not on_gpu:  # NumPy has OpenBLAS and torch has MKL, and either may be the faster
        products.append(Product(partial(np.matmul, a.numpy(), b.numpy(), out=c.numpy()), flops))
    elif precision == FLOAT32:  # tensor cores reach this precision with three products of float16 parts
        products.append(Product(partial(torch.mm, a.half(), b.half(), out=c.half()), flops / 3))
    return products


class QuietClock:
    """Waits until the process is idle before each sample, for calls that use different thread pools.

    A pool's threads spin for a while after a call, on the cores that the next call needs.
    """

    def __init__(self, clock: Clock | None = None) -> None:
        self._clock = clock or HostClock()
        self._last_us: dict[TimedCall, float] = {}

    def __call__(self, call: TimedCall, repeats: int) -> float:
        for _ in range(100):
            used = time.process_time()
            time.sleep(0.005)
            if time.process_time() - used < 0.001:
                break
        if self._last_us.get(call, 0) < _SHORT_CALL_US:
            call()  # wakes the call's own threads
        self._last_us[call] = self._clock(call, repeats)
        return self._last_us[call]


def measure_limit(device: Device, clock: Clock, precision: Precision, traffic: float) -> Limit:
    """Takes the best of five undisturbed runs of each probe. `traffic` is the bytes that the op's call moves."""
    probes = Probes(device, precision, traffic)
    if isinstance(unwatched(clock), HostClock):
        clock = QuietClock(clock)
    from threadpoolctl import threadpool_limits  # a serving install, which can verify a table, lacks it

    with threadpool_limits(device.threads() or None, "blas"):
        return probes.limit([min(undisturbed(clock, call) for _ in range(5)) for call in probes.calls])
