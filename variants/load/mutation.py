"""Runs a kernel that writes some of its inputs in place."""

import itertools
from typing import Any

import torch

from tuner.variants.errors import Declined
from tuner.variants.load.plans import Plan
from tuner.variants.spec.private_torch import mark_written
from tuner.variants.spec.signature import Signature, Tensors


def mutating_plan(plan: Plan, signature: Signature, inputs: Tensors) -> Plan:
    """Wraps a plan, so that the caller's own tensors change whatever their layout, and autograd knows that they did."""
    mutated, alignment, count = signature.mutated, signature.alignment, len(inputs)
    extents = list(map(_extent, inputs))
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
            if -extents[one] < starts[one] - starts[other] < extents[other]:
                raise Declined("a mutated input shares memory with another input, and no kernel is checked for that")
        for index in mutated:
            if is_strided or starts[index] % alignment:
                return on_copies(given)
        outputs = plan(*given)
        for index in mutated:
            mark_written((given[index],))
        return outputs

    return call


def _extent(x: torch.Tensor) -> int:
    """The bytes from a tensor's first element to the end of its last."""
    return x.element_size() * (1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True)))
