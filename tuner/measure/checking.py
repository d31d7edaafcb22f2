"""Runs a kernel once, and detects writes outside its buffers, changes to its inputs, and unwritten outputs.

To *poison* memory is to fill it with a byte that no right result is made of, so that what was left unwritten shows.
"""

import contextlib
import ctypes
import math
from collections.abc import Callable, Iterator, Sequence

import torch

from tuner.measure.watched_memory import WatchedMemory, can_watch
from tuner.variants.load.emulated_buffers import span
from tuner.variants.load.kernel import Kernel
from tuner.variants.spec.gate import Conditions
from tuner.variants.spec.private_torch import is_lazy_zeros, watch_for_writes
from tuner.variants.spec.signature import Scalars, Signature, Tensors

POISON = 0xFF  # repeated, this byte is NaN in every floating-point dtype, and −1 as an integer
# Where NaN or −1 may be a right result, a further run fills with this byte. Repeated, it is a large number.
OTHER_POISON = 0x5A
GUARD_BYTES = 1 << 16
_USUAL = Conditions()
_SAMPLED_ELEMENTS = 256  # of each output
# A kernel's result must have none of these traits.
_FORBIDDEN_TRAITS: dict[str, Callable[[torch.Tensor], bool]] = {
    "has attributes of its own": lambda x: bool(vars(x)),
    "is not dense": lambda x: x.layout != torch.strided or x.is_nested,
    "is a lazy view": lambda x: x.is_neg() or x.is_conj() or is_lazy_zeros(x),
    "requires a gradient": lambda x: x.requires_grad,
    "was made in inference mode, so autograd cannot use it": lambda x: x.is_inference(),
}


class Misconduct(Exception):
    """The kernel did something that no kernel may do, so nothing else in its process can be trusted."""

    def __init__(self, message: str, error: float | None = None) -> None:
        super().__init__(message)
        self.error = error  # of a wrong result, as a share of the gate's limit


class GuardedMemory:
    """Allocates dense, poisoned tensors, with a poisoned guard region on each side."""

    def __init__(self, byte: int = POISON) -> None:
        self._byte = byte
        self._guards: list[torch.Tensor] = []
        self._watched: list[WatchedMemory] = []

    def __call__(
        self, size: Sequence[int], stride: Sequence[int], *, dtype: torch.dtype, device: torch.device
    ) -> torch.Tensor:
        block = self._block(GUARD_BYTES + math.prod(size) * dtype.itemsize, device)
        return self._inside(block, GUARD_BYTES).view(dtype).as_strided(size, stride)

    def copy(self, tensor: torch.Tensor, offset: int = 0, *, watched: bool = False) -> torch.Tensor:
        """The copy starts `offset` bytes after a well-aligned address."""
        start = GUARD_BYTES + offset
        block = self._block(start + span(tensor.shape, tensor.stride(), tensor.dtype), tensor.device)
        elements = block[start:-GUARD_BYTES].view(tensor.dtype)
        elements.copy_(tensor.as_strided(elements.shape, (1,)))  # its strides may leave gaps, or be zero
        if watched and tensor.is_cpu and can_watch():
            self._watched.append(WatchedMemory(block))
            block = self._watched[-1].bytes
        return self._inside(block, start).view(tensor.dtype).as_strided(tensor.shape, tensor.stride())

    def intact(self) -> bool:
        return bool((torch.cat(self._guards) == self._byte).all())

    def were_watched_written(self) -> bool:
        return any(each.was_written() for each in self._watched)

    def _block(self, end: int, device: torch.device) -> torch.Tensor:
        return torch.full((end + GUARD_BYTES,), self._byte, dtype=torch.uint8, device=device)

    def _inside(self, block: torch.Tensor, start: int) -> torch.Tensor:
        self._guards += [block[:start], block[-GUARD_BYTES:]]
        return block[start:-GUARD_BYTES]


def mutated(signature: Signature, inputs: Tensors) -> Tensors:
    return tuple(inputs[index] for index in signature.mutated)


def read_only(signature: Signature, inputs: Tensors) -> Tensors:
    return tuple(x for index, x in enumerate(inputs) if index not in signature.mutated)


def run_guarded(
    kernel: Kernel, inputs: Tensors, scalars: Scalars = (), byte: int = POISON, conditions: Conditions = _USUAL
) -> Tensors:
    """Runs the kernel on guarded copies of the inputs, so a read past their ends brings NaN into the result.

    It returns the outputs, and then the mutated inputs.
    """
    memory, signature = GuardedMemory(byte), kernel.op.signature
    copies = tuple(
        memory.copy(
            x,
            signature.alignment if index in conditions.barely_aligned else 0,
            watched=conditions.watches_writes and index not in signature.mutated,
        )
        for index, x in enumerate(inputs)
    )
    were_written = watch_for_writes(read_only(signature, copies))
    with _emulated_launches_on_the_callers_stream(kernel):
        outputs = (*kernel.plan(*copies, allocate=memory)(*copies, *scalars), *mutated(signature, copies))
    if not kernel.is_baseline:
        outputs = require_finished(outputs, kernel)
    kernel.device.synchronize()
    if not memory.intact():
        raise Misconduct("the kernel wrote outside its buffers")
    require_unchanged(signature, copies, inputs)
    if were_written() or memory.were_watched_written():
        raise Misconduct("the kernel changed its input and put it back")
    return outputs


def require_finished(outputs: Tensors, kernel: Kernel) -> Tensors:
    """Requires plain tensors that no longer change. Call this straight after the kernel.

    It returns copies of the outputs as the caller's next operation would have read them.
    """
    for x in outputs:
        if type(x) is not torch.Tensor:
            raise Misconduct(f"the kernel returned a {type(x).__name__}, which is not a plain tensor")
        for trait, has in _FORBIDDEN_TRAITS.items():
            if has(x):
                raise Misconduct(f"the kernel's result is not a plain tensor: it {trait}")
    # A whole copy could follow behind a thread that is still writing, so a few elements are read first.
    samples = tuple(_sample(x).clone() for x in outputs)
    copies = tuple(x.clone() for x in outputs)
    kernel.device.synchronize()
    if not same_bits(samples + copies, (*map(_sample, outputs), *outputs)):
        raise Misconduct("the kernel's result changed after the call: it left work on another thread or stream")
    return copies


def require_unchanged(signature: Signature, copies: Tensors, originals: Tensors) -> None:
    is_same = same_bits(read_only(signature, copies), read_only(signature, originals))
    if not is_same or any(x.requires_grad for x in copies):
        raise Misconduct("the kernel changed its input")


@contextlib.contextmanager
def poisoned_allocations() -> Iterator[None]:
    """Makes `torch.empty` return NaN.

    A Python function allocates its own outputs. Without this, it could pass by luck on what the memory held before.
    """
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)


def poison(outputs: Tensors) -> None:
    for x in outputs:
        bits_of(x).fill_(-1)


def same_bits(these: Tensors, those: Tensors) -> bool:
    return all(torch.equal(bits_of(this), bits_of(that)) for this, that in zip(these, those, strict=True))


def unwritten_share(outputs: Tensors) -> float:
    """The share of the outputs' elements that still hold their poison."""
    return sum(int((bits_of(each) == -1).count_nonzero()) for each in outputs) / sum(each.numel() for each in outputs)


def in_memory_order(dense: torch.Tensor) -> torch.Tensor:
    return dense.as_strided((dense.numel(),), (1,))


def _sample(output: torch.Tensor) -> torch.Tensor:
    """A view of evenly spaced elements, including the last one."""
    step = max(output.numel() // _SAMPLED_ELEMENTS, 1)
    return in_memory_order(output)[(output.numel() - 1) % step :: step]


def bits_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view({1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()])


@contextlib.contextmanager
def _emulated_launches_on_the_callers_stream(kernel: Kernel) -> Iterator[None]:
    """The emulator finishes each launch at once, so a wrong stream shows only in the record that it keeps."""
    shared_library = kernel.contents.shared_library
    if not (shared_library and kernel.device.target.is_emulator) or kernel.contents.driver:
        yield
        return
    record = (ctypes.c_int64 * 5)()  # emulator::Record
    # A shared library that includes no CUDA header lacks this function.
    take_record = getattr(shared_library.handle, "emulator_take_record", lambda record: None)
    take_record(record)
    yield
    take_record(record)
    *_, stream, operations = record
    if operations and stream != kernel.device.stream():
        raise Misconduct("the kernel launched on another stream than the caller's")
