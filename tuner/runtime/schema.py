"""Declares the operator `tuner::call`, so that torch can load an exported program that holds it.

This runs as soon as both torch and `tuner` are imported, which may be halfway through importing any module of ours.
So it imports only torch, and each kernel imports the rest of the runtime when it is called.
"""

import importlib
from collections.abc import Callable
from typing import Any

import torch

_registrations = torch.library.Library("tuner", "DEF")
# Saved programs name these arguments, so a new one comes last and has a default. No kernel reads `version`: it is there
# because torch's cache of compiled graphs is keyed by an operator's arguments, and misses a change to its backward.
_registrations.define(
    'call(str op, int router, Tensor[] inputs, str version="", bool transposed=False, str checked_as="") -> Tensor[]',
    tags=(torch.Tag.pt2_compliant_tag,),
)
call = torch.ops.tuner.call.default


def _kernel(name: str) -> Callable[..., Any]:
    return lambda *arguments: getattr(importlib.import_module("tuner.runtime.torch_op"), name)(*arguments)


_registrations.impl("call", _kernel("compute"), "CompositeExplicitAutograd")
_registrations.impl("call", _kernel("differentiate"), "Autograd")
_registrations.impl("call", _kernel("autocast"), "AutocastCPU")
_registrations.impl("call", _kernel("autocast"), "AutocastCUDA")
_registrations.impl("call", _kernel("on_torch"), "Batched")  # the older vmap, which `is_grads_batched=True` still uses
torch.library.register_fake("tuner::call", _kernel("fake"), lib=_registrations)
torch.library.register_vmap("tuner::call", _kernel("vmap"), lib=_registrations)
