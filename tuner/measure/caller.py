"""Calls a kernel as a program does: through the runtime, again and again, on tensors whose values change.

That is how it is timed too, so a kernel cannot tell these calls from the timed ones.
"""

import contextlib
import functools
import gc
import itertools
import random
import weakref
from dataclasses import replace

import torch

from tuner.measure.checking import (
    Misconduct,
    bits_of,
    in_memory_order,
    mutated,
    poison,
    require_finished,
    require_unchanged,
    same_bits,
    unwritten_share,
)
from tuner.measure.timing import Restoring, TimedCall
from tuner.runtime.dispatch import call_of
from tuner.variants.errors import KernelError
from tuner.variants.load.kernel import Kernel
from tuner.variants.spec.altered import is_sorted
from tuner.variants.spec.gate import Case
from tuner.variants.spec.signature import Tensors, as_tuple

# A *decoy* is an input with a few pairs of elements swapped. These are the numbers of pairs in each decoy. Many swaps
# are likelier to change the result, and few are likelier to be missed by a cache whose key samples the input.
DECOY_SWAPS = (16, 2)
MOST_REUSED_BUFFERS = 32  # a kernel that cycles through up to this many output buffers is detected


class Caller:
    def __init__(self, kernel: Kernel, inputs: Tensors, timing: Case) -> None:
        """`inputs` are a dense copy of the timing case's. Each check overwrites them, and callers may share them."""
        self.kernel, self._inputs, self._timing = kernel, inputs, timing
        self._mutated = mutated(kernel.op.signature, inputs)
        self._call_with = functools.cache(functools.partial(call_of, kernel, inputs))  # takes the scalars
        self.call = self._repeatable(timing)

    def show_decoys(self, case: Case, input_index: int) -> None:
        """Calls on the case with a few elements of one input swapped, and ignores the results.

        A kernel that caches results under a key that leaves out any of the inputs' contents will later return a decoy's
        result for the real values. A decoy may not be a valid input, so the kernel may refuse it.
        """
        if not case.inputs[input_index].is_floating_point():
            # Swapped indices or offsets could crash a correct kernel, so they all come from another valid input.
            pairs = zip(case.inputs, self._timing.inputs, strict=True)
            mixed = tuple(own if own.is_floating_point() else other for own, other in pairs)
            self.result_or_none(replace(self._timing, inputs=mixed))
            return
        if is_sorted(case.inputs[input_index]):
            return
        flat = bits_of(in_memory_order(self._inputs[input_index].data))
        inner = range(1, len(flat) - 1) if len(flat) > 3 else range(len(flat))
        for swaps in DECOY_SWAPS:
            self._load(case)
            picked = random.Random(0).sample(inner, min(2 * swaps, len(inner)))
            flat[picked] = flat[picked[::-1]]
            with contextlib.suppress(KernelError):
                self._call_with(case.scalars)()

    def results(self, case: Case) -> list[Tensors]:
        """Makes two calls in a row, and returns a copy of each distinct result.

        Each result must be finished, and the kernel must keep no hold on its memory.
        """
        with self.kernel.device.on_delayed_stream():
            self._load(case)
            earlier = self._outputs(case)
            updates = tuple(x.clone() for x in self._mutated)
            self._restore(case)
            later = self._outputs(case)
            copies = [require_finished(later + self._mutated, self.kernel)]
            if not same_bits(earlier + updates, later + self._mutated):
                copies.append(require_finished(earlier + updates, self.kernel))
        require_unchanged(self.kernel.op.signature, self._inputs, case.inputs)
        _require_apart(earlier + later, self._inputs)
        poison(earlier + later)  # otherwise the allocator could hand a later call the right answer
        if not all(x.untyped_storage().resizable() for x in earlier):
            self._require_left_alone(earlier, case)
        storages = [weakref.ref(x.untyped_storage()) for x in earlier + later]
        del earlier, later
        if any(each() is not None for each in storages):
            gc.collect()
        if any(each() is not None for each in storages):
            raise Misconduct("the kernel keeps the memory of its result, which must belong to the caller")
        return copies

    def result_or_none(self, case: Case) -> Tensors | None:
        """Makes one call on values that may not be valid input. It returns None if the kernel refuses them."""
        self._load(case)
        with contextlib.suppress(KernelError):
            return self._outputs(case) + self._mutated
        return None

    def _require_left_alone(self, poisoned: Tensors, case: Case) -> None:
        """torch cannot say who else holds memory that it did not allocate, so this sees if later calls write there."""
        for _ in range(MOST_REUSED_BUFFERS):
            self._repeatable(case)()
        if unwritten_share(poisoned) < 1:
            raise Misconduct("a later call overwrote the kernel's result, which must belong to the caller")

    def _outputs(self, case: Case) -> Tensors:
        returned = self._call_with(case.scalars)()
        return () if returned is None else as_tuple(returned)

    def _repeatable(self, case: Case) -> TimedCall:
        call = self._call_with(case.scalars)
        return Restoring(call, functools.partial(self._restore, case)) if self._mutated else call

    def _restore(self, case: Case) -> None:
        for index in self.kernel.op.signature.mutated:
            self._inputs[index].data.copy_(case.inputs[index])

    def _load(self, case: Case) -> None:
        for tensor, value in zip(self._inputs, case.inputs, strict=True):
            tensor.data.copy_(value)  # through `data`, not even the tensor's version changes


def _require_apart(outputs: Tensors, inputs: Tensors) -> None:
    if any(itertools.starmap(_overlap, itertools.product(outputs, inputs))):
        raise Misconduct("the kernel's result shares memory with an input, and must belong to the caller alone")
    if any(itertools.starmap(_overlap, itertools.combinations(outputs, 2))):
        raise Misconduct("the kernel returned one buffer twice, and each result must belong to the caller")


def _overlap(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.data_ptr() < other.data_ptr() + other.nbytes and other.data_ptr() < one.data_ptr() + one.nbytes
