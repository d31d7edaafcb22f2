"""The services that a driver is given. A *driver* is Python that composes our kernel with torch calls.

A driver is one file that imports only torch, with a function `run(host, *inputs, *outputs)` that fills the outputs.
The loader reads two of its parameters. With `replay`, its launches run as a CUDA graph. With an `engine` that ends in
`_f16`, it has torch multiply halves into float32, so it runs only while torch's flags allow that.
"""

import contextlib
import ctypes
import functools
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch

from tuner.variants.load.devices import Device, Empty
from tuner.variants.load.emulated_buffers import checked_run, spans_of
from tuner.variants.load.native import BYPASS, with_flags
from tuner.variants.load.shared_library import SharedLibrary, int64_array
from tuner.variants.spec.private_torch import no_autocast, set_grad_enabled
from tuner.variants.spec.signature import Flags, Scalars

T = TypeVar("T")


def float32_products_are_exact(torch_device: torch.device) -> bool:
    """False if the program lets torch round the operands of float32 products to TF32 or bfloat16."""
    backend: Any = torch.backends.cuda if torch_device.type == "cuda" else torch.backends.mkldnn
    return backend.matmul.fp32_precision in ("ieee", "none")


def half_products_work() -> bool:
    """False if torch may refuse to multiply halves into float32 on a GPU.

    It always refuses while accumulation in float16 is allowed. While split-k is forbidden, it refuses whenever the
    product reaches plain cuBLAS, which it can do even if cuBLASLt is preferred.
    """
    matmul = torch.backends.cuda.matmul
    return bool(matmul.allow_fp16_reduced_precision_reduction_split_k and not matmul.allow_fp16_accumulation)


def as_a_driver(function: Callable[..., T], *arguments: object) -> T:
    """Calls the function with no autograd, no autocast and no `patch_torch`. Only this thread's settings change."""
    had_gradients = torch.is_grad_enabled()
    try:
        set_grad_enabled(False)
        with no_autocast():
            return with_flags(BYPASS, function, *arguments)
    finally:
        set_grad_enabled(had_gradients)


class Host:
    """The first argument of a driver. Published drivers use its public members, so those must never change."""

    def __init__(
        self,
        params: Mapping[str, Any],
        flags: Flags,
        scalars: Scalars,
        shared_library: SharedLibrary | None,
        device: Device,
        empty: Empty,
    ) -> None:
        self.params, self.flags, self.scalars = params, flags, scalars
        self.exact_products = float32_products_are_exact(device.torch_device)  # float64 products always are
        self._shared_library, self._device, self._empty = shared_library, device, empty
        self._sides: set[int] = set()

    def scratch(self, size: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        """Allocates a contiguous, uninitialised tensor.

        Call this on the caller's stream, and keep the tensor until after the last `join`.
        """
        return self._empty((math.prod(size),), (1,), dtype).view(size)

    def launch(self, dims: Sequence[int], strides: Sequence[int], *buffers: torch.Tensor) -> None:
        """Runs the variant's own kernel."""
        shared_library, threads = self._shared_library, self._device.threads()
        assert shared_library is not None
        sizes, steps, workspace_bytes = _prepared(shared_library, tuple(dims), tuple(strides), threads)
        workspace = self._empty((workspace_bytes,), (1,), torch.uint8) if workspace_bytes else None
        address = None if workspace is None else ctypes.c_void_p(workspace.data_ptr())
        addresses = struct.pack(f"{len(buffers)}P", *map(torch.Tensor.data_ptr, buffers))
        stream = ctypes.c_void_p(self._device.stream())
        run: Callable[..., int] = shared_library.run
        if shared_library.is_emulated:
            run = checked_run(shared_library, spans_of("argument", buffers), workspace_bytes)
        if status := run(addresses, sizes, steps, address, stream, threads):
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


@functools.lru_cache(maxsize=4096)
def _prepared(
    shared_library: SharedLibrary, dims: tuple[int, ...], strides: tuple[int, ...], threads: int
) -> tuple[object, object, int]:
    """A launch's dims and strides as C arrays, and the size of its workspace. A driver repeats them at every call."""
    sizes = int64_array(dims)
    return sizes, int64_array(strides), shared_library.workspace(sizes, threads)
