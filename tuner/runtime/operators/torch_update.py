"""Implements `tuner::update`, the torch operator through which torch.compile sees a user's op that mutates inputs.

Under autograd, autocast and vmap it runs the op's reference, which torch can see into.
"""

from functools import partial
from typing import Any

import torch

from tuner.runtime.graphs import schema
from tuner.runtime.graphs.encoding import node_of
from tuner.runtime.operators import torch_op
from tuner.runtime.operators.torch_op import Inputs, Operator
from tuner.variants.spec.private_torch import below_autograd, in_forward_mode
from tuner.variants.spec.signature import MOST_OUTPUTS_WITH_MUTATION, Scalars, Tensors


def differentiate(op: str, router: int, mutated: Inputs, others: Inputs, *rest: Any) -> Tensors:
    needs_gradient = torch.is_grad_enabled() and any(x.requires_grad for x in (*mutated, *others))
    if needs_gradient or in_forward_mode() or below_autograd is None:
        return on_torch(op, router, mutated, others, *rest)
    with below_autograd():
        return tuple(schema.update(op, router, mutated, others, *rest))


def _as_call_with(
    kernel: Operator, op: str, router: int, mutated: Inputs, others: Inputs, scalars: Scalars, *rest: Any
) -> Tensors:
    """Gives a kernel of `tuner::call_with` all the tensors in their declared order, and pads its outputs."""
    inputs, signature = list(others), torch_op.op_of(node_of(schema.call_with, op, router, (scalars, *rest))).signature
    for index, x in zip(signature.mutated, mutated, strict=True):
        inputs.insert(index, x)
    outputs = kernel(schema.call_with, op, router, inputs, scalars if signature.scalar_types else (), *rest)
    return (*outputs, *(mutated[0].new_empty(0) for _ in range(MOST_OUTPUTS_WITH_MUTATION - len(outputs))))


compute, fake = partial(_as_call_with, torch_op.compute), partial(_as_call_with, torch_op.fake)
autocast = on_torch = partial(_as_call_with, torch_op.on_torch)
