"""Tells the emulator where a call's buffers end, so that it can check a kernel's accesses to them.

The emulator copies each buffer to a place far from all others, and the call gets the addresses of the copies. Every
pointer that a kernel derives from those is then checked, wherever it is kept.
"""

import contextlib
import ctypes
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch

from tuner.variants.load.shared_library import SharedLibrary

# A larger span is mostly the gaps between a view's elements, which a copy would fill with real memory.
_LARGEST_CHECKED = 1 << 30  # bytes
_NO_MEMORY = 2  # cudaErrorMemoryAllocation


class Extent(NamedTuple):
    name: str
    address: int
    bytes: int


class _Buffer(ctypes.Structure):
    """`emulator::Buffer`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("original", ctypes.c_size_t),
        ("bytes", ctypes.c_size_t),
        ("copy", ctypes.c_size_t),
    )


def span(size: Sequence[int], stride: Sequence[int], dtype: torch.dtype) -> int:
    """The bytes from a tensor's first element to the end of its last."""
    last = sum((count - 1) * step for count, step in zip(size, stride, strict=True))
    return 0 if 0 in size else (last + 1) * dtype.itemsize


def spans_of(kind: str, tensors: Iterable[torch.Tensor]) -> dict[str, int]:
    return {f"{kind} {number}": span(x.shape, x.stride(), x.dtype) for number, x in enumerate(tensors)}


def checked_run(shared_library: SharedLibrary, spans: dict[str, int], workspace_bytes: int) -> Callable[..., int]:
    """The library's `run`, for calls whose first buffers have these names and spans."""

    def run(buffers: bytes, dims: object, strides: object, workspace: ctypes.c_void_p | None, *rest: object) -> int:
        layout = struct.Struct(f"{len(spans)}P")  # any scalars follow
        pairs = zip(spans.items(), layout.unpack_from(buffers), strict=True)
        extents = [Extent(name, address, size) for (name, size), address in pairs]
        extents.append(Extent("workspace", (workspace and workspace.value) or 0, workspace_bytes))
        with placed(shared_library.handle, extents) as addresses:
            if addresses is None:
                return _NO_MEMORY
            buffers = layout.pack(*addresses[:-1]) + buffers[layout.size :]
            return int(shared_library.run(buffers, dims, strides, ctypes.c_void_p(addresses[-1]), *rest))

    return run


@contextlib.contextmanager
def placed(library: ctypes.CDLL, extents: Sequence[Extent]) -> Iterator[list[int] | None]:
    """Gives the address of each extent's copy, or None if memory is short. At its end the copies are written back."""
    merged = [each for each in _merged(extents) if each.bytes <= _LARGEST_CHECKED]
    buffers = (_Buffer * len(merged))(*(_Buffer(each.name.encode(), each.address, each.bytes) for each in merged))

    def moved(address: int) -> int:
        holder = next((each for each in buffers if 0 <= address - each.original < each.bytes), None)
        return address if holder is None else int(address - holder.original + holder.copy)

    library.emulator_place_buffers.restype = ctypes.c_bool
    try:
        has_memory = library.emulator_place_buffers(buffers, ctypes.c_size_t(len(buffers)))
        yield [moved(each.address) for each in extents] if has_memory else None
    finally:
        library.emulator_return_buffers()


def _merged(extents: Iterable[Extent]) -> list[Extent]:
    """Buffers that overlap must share one copy."""
    merged: list[Extent] = []
    for each in sorted((each for each in extents if each.bytes), key=lambda each: each.address):
        if merged and (offset := each.address - merged[-1].address) < merged[-1].bytes:
            merged[-1] = merged[-1]._replace(bytes=max(merged[-1].bytes, offset + each.bytes))
        else:
            merged.append(each)
    return merged
