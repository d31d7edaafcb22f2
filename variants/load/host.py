"""The services that a driver is given. A *driver* is Python that composes our kernel with torch calls.

A driver is one file that imports only torch, with a function `run(host, *inputs, *outputs)` that fills the outputs.
"""

import contextlib
import ctypes
import struct
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from tuner.variants.load.devices import Device
from tuner.variants.load.shared_library import SharedLibrary, int64_array

Allocate = Callable[..., torch.Tensor]  # as torch.empty_strided


class _Bypass(threading.local):
    active = False


# While it is active, this thread's calls reach torch even under `patch_torch`, as a driver's and a fallback's must.
bypass = _Bypass()


def float32_products_are_exact(torch_device: torch.device) -> bool:
    """False if the program lets torch round the operands of float32 products to TF32 or bfloat16."""
    backend: Any = torch.backends.cuda if torch_device.type == "cuda" else torch.backends.mkldnn
    return backend.matmul.fp32_precision in ("ieee", "none")


class Host:
    """The first argument of a driver. Published drivers use its public members, so those must never change."""

    def __init__(
        self,
        params: Mapping[str, Any],
        flags: Mapping[str, bool],
        shared_library: SharedLibrary | None,
        device: Device,
        allocate: Allocate,
    ) -> None:
        self.params, self.flags = params, flags
        self.exact_products = float32_products_are_exact(device.torch_device)  # float64 products always are
        self._shared_library, self._device, self._allocate = shared_library, device, allocate
        self._sides: set[int] = set()

    def scratch(self, size: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        """Allocates a contiguous, uninitialised tensor.

        Call this on the caller's stream, and keep the tensor until after the last `join`.
        """
        flat = self._allocate((torch.Size(size).numel(),), (1,), dtype=dtype, device=self._device.torch_device)
        return flat.view(size)

    def launch(self, dims: Sequence[int], strides: Sequence[int], *buffers: torch.Tensor) -> None:
        """Runs the variant's own kernel."""
        shared_library, device, sizes = self._shared_library, self._device, int64_array(dims)
        assert shared_library is not None
        workspace = self.scratch((shared_library.workspace(sizes, device.threads()),), torch.uint8)
        addresses = struct.pack(f"{len(buffers)}P", *(each.data_ptr() for each in buffers))
        pointers = ctypes.c_void_p(workspace.data_ptr()), ctypes.c_void_p(device.stream())
        if status := shared_library.run(addresses, sizes, int64_array(strides), *pointers, device.threads()):
            raise shared_library.launch_error(status)

    def fork(self, count: int) -> None:
        """Makes side streams 0 to count − 1 wait for the work that is now queued on the caller's stream."""
        for side in range(count):
            self._device.make_stream_wait(side, after=None)
            self._sides.add(side)

    def beside(self, side: int) -> contextlib.AbstractContextManager[object]:
        """Inside, work goes to a side stream that has been forked."""
        return self._device.on_side_stream(side)

    def join(self) -> None:
        """Makes the caller's stream wait for every side stream."""
        while self._sides:
            self._device.make_stream_wait(None, after=self._sides.pop())

    @contextlib.contextmanager
    def _running_driver(self) -> Iterator[None]:
        outer, bypass.active = bypass.active, True
        try:
            with torch.no_grad(), torch._C._DisableAutocast(), self._device.current():
                try:
                    yield
                finally:
                    self.join()
        finally:
            bypass.active = outer
