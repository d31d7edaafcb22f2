"""The functions that torch.compile must not read: facts about a user's op, and the ops' backward passes.

The facts are constants until the router's `compile_key` changes.

Marking a function in this way imports the compiler, which takes seconds. So import this module only while compiling.
"""

from typing import Any

import torch

from tuner.runtime.graphs import schema
from tuner.runtime.router import BY_COMPILE_KEY
from tuner.variants.spec.call import OpKey
from tuner.variants.spec.op import Op

# Compiled autograd reads the Python of a backward pass, and refuses some of ours. It traces this one by running it.
gradients = torch.compiler.allow_in_graph(schema.kernel("torch_op", "gradients"))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def version_of(op: str, compile_key: str) -> str:
    return _op(op, compile_key).version


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def form_of(op: str, compile_key: str) -> tuple[Any, ...]:
    """The fields of the op's CallForm. torch 2.11 cannot hold the CallForm itself."""
    return tuple(_op(op, compile_key).signature.form or ())


def _op(name: str, compile_key: str) -> Op:
    return BY_COMPILE_KEY[compile_key].ops[OpKey(name, is_built_in=False)][0]
