"""Calls a kernel as a program does: through the runtime, again and again, on tensors whose values change.

That is how it is timed too, so a kernel cannot tell these calls from the timed ones.
"""

import contextlib
import gc
import itertools
import random
import weakref

import torch

from tuner.measure.checking import (
    Misconduct,
    in_memory_order,
    poison,
    require_finished,
    require_unchanged,
    same_bits,
    unwritten_share,
)
from tuner.runtime.dispatch import call_of
from tuner.variants.errors import KernelError
from tuner.variants.load.kernel import Kernel
from tuner.variants.spec.signature import Tensors, as_tuple

# A *decoy* is an input with a few pairs of elements swapped. These are the numbers of pairs in each decoy. Many swaps
# are likelier to change the result, and few are likelier to be missed by a cache whose key samples the input.
DECOY_SWAPS = (16, 2)
MOST_REUSED_BUFFERS = 32  # a kernel that cycles through up to this many output buffers is detected


class Caller:
    def __init__(self, kernel: Kernel, inputs: Tensors) -> None:
        """`inputs` must be dense. Each check overwrites them, and several callers may share them."""
        self.kernel, self._inputs = kernel, inputs
        self.call = call_of(kernel, inputs)

    def show_decoys(self, values: Tensors, input_index: int) -> None:
        """Calls on the values with a few elements of one input swapped, and ignores the results.

        A kernel that caches results under a key that leaves out any of the inputs' contents will later return a decoy's
        result for the real values. A decoy may not be a valid input, so the kernel may refuse it.
        """
        if _is_sorted(values[input_index]):
            return
        flat = in_memory_order(self._inputs[input_index].data)
        inner = range(1, len(flat) - 1) if len(flat) > 3 else range(len(flat))
        for swaps in DECOY_SWAPS:
            self._load(values)
            picked = random.Random(0).sample(inner, min(2 * swaps, len(inner)))
            flat[picked] = flat[picked[::-1]]
            with contextlib.suppress(KernelError):
                self.call()

    def results(self, values: Tensors) -> list[Tensors]:
        """Makes two calls in a row, and returns a copy of each distinct result.

        Each result must be finished, and the kernel must keep no hold on its memory.
        """
        with self.kernel.device.on_delayed_stream():
            self._load(values)
            earlier, later = self._outputs(), self._outputs()
            copies = [require_finished(later, self.kernel)]
            if not same_bits(earlier, later):
                copies.append(require_finished(earlier, self.kernel))
        require_unchanged(self._inputs, values)
        _require_apart(earlier + later, self._inputs)
        poison(earlier + later)  # otherwise the allocator could hand a later call the right answer
        if not all(x.untyped_storage().resizable() for x in earlier):
            self._require_left_alone(earlier)
        storages = [weakref.ref(x.untyped_storage()) for x in earlier + later]
        del earlier, later
        if any(each() is not None for each in storages):
            gc.collect()
        if any(each() is not None for each in storages):
            raise Misconduct("the kernel keeps the memory of its result, which must belong to the caller")
        return copies

    def result_or_none(self, values: Tensors) -> Tensors | None:
        """Makes one call on values that may not be valid input. It returns None if the kernel refuses them."""
        self._load(values)
        with contextlib.suppress(KernelError):
            return self._outputs()
        return None

    def _require_left_alone(self, poisoned: Tensors) -> None:
        """torch cannot say who else holds memory that it did not allocate, so this sees if later calls write there."""
        for _ in range(MOST_REUSED_BUFFERS):
            self.call()
        if unwritten_share(poisoned) < 1:
            raise Misconduct("a later call overwrote the kernel's result, which must belong to the caller")

    def _outputs(self) -> Tensors:
        return as_tuple(self.call())

    def _load(self, values: Tensors) -> None:
        for tensor, value in zip(self._inputs, values, strict=True):
            tensor.data.copy_(value)  # through `data`, not even the tensor's version changes


def altered(x: torch.Tensor) -> torch.Tensor:
    """Returns different values, such that sizes and indices stay in range and a sorted input stays sorted."""
    if not _is_sorted(x):
        x = x.flip(tuple(range(x.dim())))
    return x / 2 + 0.25


def _is_sorted(x: torch.Tensor) -> bool:
    """A sorted input may hold offsets, and even a correct kernel may crash if those are put out of order."""
    return x.dim() == 0 or (x.shape[-1] > 1 and bool((x[..., 1:] >= x[..., :-1]).all()))


def _require_apart(outputs: Tensors, inputs: Tensors) -> None:
    if any(itertools.starmap(_overlap, itertools.product(outputs, inputs))):
        raise Misconduct("the kernel's result shares memory with an input, and must belong to the caller alone")
    if any(itertools.starmap(_overlap, itertools.combinations(outputs, 2))):
        raise Misconduct("the kernel returned one buffer twice, and each result must belong to the caller")


def _overlap(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.data_ptr() < other.data_ptr() + other.nbytes and other.data_ptr() < one.data_ptr() + one.nbytes
