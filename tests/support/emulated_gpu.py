"""GPUs that the emulator stands behind. Only torch's CUDA is replaced: the code above it is the real GPU path."""

import contextlib
import itertools
import os
import threading
import time
from types import SimpleNamespace

import torch

from tuner.variants.load.devices import Gpu
from tuner.variants.spec.targets import get_target

STREAM = 0x5EED0
_numbers = itertools.count(1)
_behind = {}  # for each stream, the work that it has put off


class _CurrentDevice(threading.local):
    index = 0


class Driver:
    """As much of `torch.cuda` and its bindings as the package uses, keeping a list of the calls."""

    driver_cuda = None  # the emulator does not use this machine's NVIDIA driver, if it has one

    def __init__(self):
        self.calls, self.capturing = [], False
        self.current = Stream(self.calls, STREAM)
        self.current_device = _CurrentDevice()

    def is_current_stream_capturing(self):
        return self.capturing

    def device_count(self):
        return 2

    def get_device_properties(self, index):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
        return SimpleNamespace(
            name="Emulated GPU", uuid=f"emulated-{visible[index]}", L2_cache_size=1 << 16, total_memory=1 << 30
        )

    def current_stream(self, index):
        return self.current

    def Stream(self, index):
        return Stream(self.calls, next(_numbers))

    @contextlib.contextmanager
    def stream(self, stream):
        outer, self.current = self.current, stream
        self.calls.append(("on", stream.cuda_stream))
        yield
        self.current = outer

    @contextlib.contextmanager
    def device(self, index):
        self.calls.append(f"enter {index}")
        outer, self.current_device.index = self.current_device.index, index
        try:
            yield
        finally:
            self.current_device.index = outer
        self.calls.append("leave")

    def _cuda_getCurrentRawStream(self, index):
        return self.current.cuda_stream

    def _cuda_exchangeDevice(self, index):
        previous, self.current_device.index = self.current_device.index, index
        if previous != index:
            self.calls.append(f"enter {index}")
        return previous

    def _cuda_maybeExchangeDevice(self, index):
        self.calls.append("leave")
        self.current_device.index = index

    def synchronize(self, index):
        self.calls.append("synchronize")
        for stream in list(_behind):
            stream.catch_up()

    def Event(self, enable_timing):
        return Event(self.calls)


class Stream:
    def __init__(self, calls, number):
        self.calls, self.cuda_stream = calls, number

    def wait_stream(self, other):
        self.calls.append((self.cuda_stream, "waits for", other.cuda_stream))
        other.catch_up()

    def put_off(self, work):
        """The work is done only when something waits for this stream."""
        _behind.setdefault(self, []).append(work)

    def catch_up(self):
        for work in _behind.pop(self, ()):
            work()


class Event:
    def __init__(self, calls):
        self.calls = calls

    def record(self, stream=None):
        self.calls.append("record")
        self.at = time.perf_counter()

    def synchronize(self):
        self.calls.append("wait")

    def query(self):
        return True

    def elapsed_time(self, end):
        return (end.at - self.at) * 1e3


class EmulatedGpu(Gpu):
    cuda = Driver()

    @property
    def bindings(self):
        return self.cuda

    def _locate(self):
        return torch.device("cpu"), get_target("emulator")

    def _new_stream(self):
        return self.cuda.Stream(self.index)

    def cuda_version(self):
        return self.cuda.driver_cuda

    def capture(self, work):
        """A replay does the work again, on the tensors that it was captured with."""
        self.cuda.calls.append("capture")
        return work


class OneEmulatedGpu(EmulatedGpu):
    @classmethod
    def gpu_count(cls):
        return 1


class EightEmulatedGpus(EmulatedGpu):
    @classmethod
    def gpu_count(cls):
        return 8
