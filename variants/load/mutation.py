"""Runs a kernel that writes some of its inputs in place."""

import functools
import itertools
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from tuner.variants.errors import Declined
from tuner.variants.load.emulated_buffers import span
from tuner.variants.load.plans import Plan
from tuner.variants.spec.private_torch import mark_written
from tuner.variants.spec.signature import Signature, Tensors

_Layout = tuple[int, tuple[int, ...], tuple[int, ...]]  # the bytes of an element, the sizes and the strides
# In general the test is NP-complete, but slices of one tensor take a few steps. numpy's stubs allow only 0 and -1.
_MOST_WORK: Any = 100_000


def mutating_plan(plan: Plan, signature: Signature, inputs: Tensors) -> Plan:
    """Wraps a plan, so that the caller's own tensors change whatever their layout, and autograd knows that they did."""
    mutated, alignment, count = signature.mutated, signature.alignment, len(inputs)
    extents = [span(x.shape, x.stride(), x.dtype) for x in inputs]
    layouts = [(x.element_size(), tuple(x.shape), x.stride()) for x in inputs]
    pairs = [pair for pair in itertools.combinations(range(count), 2) if set(pair) & set(mutated)]
    is_strided = not all(inputs[index].is_contiguous() for index in mutated)
    address_of = torch.Tensor.data_ptr

    def on_copies(given: tuple[Any, ...]) -> Tensors:
        operands = signature.operands(*given[:count])
        outputs = plan(*operands, *given[count:])
        for index in mutated:
            given[index].copy_(operands[index])
        return outputs

    def call(*given: Any) -> Tensors:
        starts = [*map(address_of, given[:count])]
        for one, other in pairs:
            distance = starts[one] - starts[other]
            if -extents[one] < distance < extents[other] and _overlap(layouts[one], layouts[other], distance):
                raise Declined("a mutated input shares memory with another input, and no kernel is checked for that")
        for index in mutated:
            if is_strided or starts[index] % alignment:
                return on_copies(given)
        outputs = plan(*given)
        for index in mutated:
            mark_written((given[index],))
        return outputs

    return call


@functools.lru_cache(maxsize=1024)
def _overlap(one: _Layout, other: _Layout, distance: int) -> bool:
    """Whether two tensors have a byte in common, if the first starts so many bytes after the second."""
    try:
        return bool(np.shares_memory(_stand_in(one, distance), _stand_in(other, 0), max_work=_MOST_WORK))
    except (np.exceptions.TooHardError, OverflowError):
        return True


def _stand_in(layout: _Layout, start: int) -> "np.ndarray[Any, Any]":
    """An array at a made-up address. numpy only does arithmetic on that, so it serves for a GPU's tensors too."""
    width, size, stride = layout
    interface = {
        "version": 3,
        "typestr": f"|V{width}",
        "data": ((1 << 60) + start, True),
        "shape": size,
        "strides": tuple(width * each for each in stride),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
