"""Implements `tuner::update`, the torch operator through which torch.compile sees a user's op that mutates inputs.

Under autograd, autocast and vmap it runs the op's reference, which torch can see into.
"""

from collections.abc import Sequence

import torch

from tuner.runtime import schema, torch_op
from tuner.runtime.torch_op import Inputs
from tuner.variants.spec.private_torch import below_autograd, in_forward_mode
from tuner.variants.spec.signature import MOST_OUTPUTS_WITH_MUTATION, Scalars, Tensors


def compute(op: str, router: int, mutated: Inputs, others: Inputs, scalars: Scalars, *_: object) -> Tensors:
    return _padded(
        torch_op.compute(schema.call_with, op, router, _merged(op, router, mutated, others), scalars), mutated
    )


def on_torch(op: str, router: int, mutated: Inputs, others: Inputs, scalars: Scalars, *_: object) -> Tensors:
    inputs = _merged(op, router, mutated, others)
    return _padded(torch_op.on_torch(schema.call_with, op, router, inputs, scalars), mutated)


autocast = on_torch


def fake(op: str, router: int, mutated: Inputs, others: Inputs, scalars: Scalars, *_: object) -> Tensors:
    return _padded(torch_op.fake(schema.call_with, op, router, _merged(op, router, mutated, others), scalars), mutated)


def differentiate(op: str, router: int, mutated: Inputs, others: Inputs, scalars: Scalars, *rest: object) -> Tensors:
    needs_gradient = torch.is_grad_enabled() and any(x.requires_grad for x in (*mutated, *others))
    if needs_gradient or in_forward_mode() or below_autograd is None:
        return on_torch(op, router, mutated, others, scalars)
    with below_autograd():
        return tuple(schema.update(op, router, mutated, others, scalars, *rest))


def _merged(op: str, router: int, mutated: Inputs, others: Inputs) -> list[torch.Tensor]:
    """All the tensors, in their declared order."""
    inputs = list(others)
    for index, x in zip(torch_op.op_named(op, router).signature.mutated, mutated, strict=True):
        inputs.insert(index, x)
    return inputs


def _padded(outputs: Sequence[torch.Tensor], like: Inputs) -> Tensors:
    return (*outputs, *(like[0].new_empty(0) for _ in range(MOST_OUTPUTS_WITH_MUTATION - len(outputs))))
