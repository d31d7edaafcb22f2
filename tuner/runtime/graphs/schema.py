"""Declares our torch operators, so that torch can load an exported program that holds them.

A user's op that mutates an input goes through `tuner::update`, and an op that takes scalars through `tuner::call_with`.
`tuner::call` runs any other op. encoding.py says what the arguments mean.

This runs as soon as both torch and `tuner` are imported, which may be halfway through importing any module of ours.
So it imports only torch, and each kernel imports the rest of the runtime when it is called.
"""

import contextlib
import importlib
from collections.abc import Callable
from typing import Any

import torch

_registrations = torch.library.Library("tuner", "DEF")
_SCALARS = 'Scalar[] scalars, str version="", str types="", float[]? floats=None'
# Saved programs name these arguments, so a new one comes last and has a default. `version` ties a graph to one
# definition of a user's op. It also keys torch's cache of compiled graphs, which would miss a change to the backward.
for _schema in (
    'call(str op, int router, Tensor[] inputs, str version="", bool transposed=False, str checked_as="") -> Tensor[]',
    f"call_with(str op, int router, Tensor[] inputs, {_SCALARS}) -> Tensor[]",
    # torch.compile takes no list from an operator that mutates, so this returns the outputs and then empty tensors.
    f"update(str op, int router, Tensor(a!)[] mutated, Tensor[] others, {_SCALARS})"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
):
    _registrations.define(_schema, tags=(torch.Tag.pt2_compliant_tag,))
call, call_with, update = (getattr(torch.ops.tuner, name).default for name in ("call", "call_with", "update"))


def kernel(module: str, name: str, *first: object) -> Callable[..., Any]:
    """A function in ../operators/, which is imported at the first call."""
    path = f"tuner.runtime.operators.{module}"
    return lambda *arguments: getattr(importlib.import_module(path), name)(*first, *arguments)


def _register(operator: Any, module: str, *first: object) -> None:
    """`first` are passed to each kernel before the operator's own arguments."""
    for name, keys in (
        ("compute", ["CompositeExplicitAutograd"]),
        ("differentiate", ["Autograd"]),
        ("autocast", ["AutocastCPU", "AutocastCUDA"]),
    ):
        for key in keys:
            _registrations.impl(operator, kernel(module, name, *first), key)
    torch.library.register_fake(operator, kernel(module, "fake", *first), lib=_registrations)
    _run_on_torch(operator, "Batched", module, *first)  # the older vmap, which `is_grads_batched=True` still uses


def _run_on_torch(operator: Any, key: str, module: str, *first: object) -> None:
    """The key is one of torch's internal ones. If torch has dropped it, no call can come with it."""
    with contextlib.suppress(RuntimeError):
        _registrations.impl(operator, kernel(module, "on_torch", *first), key)


for _operator in (call, call_with):
    _register(_operator, "torch_op", _operator)
    torch.library.register_vmap(_operator, kernel("torch_op", "vmap", _operator), lib=_registrations)
_register(update, "torch_update")
_run_on_torch(update, "FuncTorchBatched", "torch_update")
