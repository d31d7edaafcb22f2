"""A program's call of a torch function, restated as a call of an op."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import torch

from tuner.variants.spec.signature import CallForm, Flag, Scalars, Tensors


class OpKey(NamedTuple):
    """Which op a call is for. A user's op and a built-in op may share a name."""

    name: str
    is_built_in: bool = True
    flags: tuple[tuple[str, Flag], ...] = ()  # those that are left out have their defaults


class Call:
    """Its members are set from the arguments of a torch function. A subclass may restate the result too."""

    # The function's name in torch's error message, if the program wants an error where the last output is not zero.
    checked_as = ""
    scalars: Scalars = ()
    form: CallForm | None = None  # set for a user's op
    has_unusual_scalar = False  # whether one of the scalars is something that no kernel takes, such as a tensor

    def __init__(self, op: OpKey, inputs: Tensors) -> None:
        self.op, self.inputs = op, inputs

    def add_scalar(self, value: Any, kind: str = "float") -> None:
        """`kind` is float, int or bool."""
        converted = value if kind == "float" and type(value) is float else _converted(value, kind)
        if converted is None:
            self.has_unusual_scalar, converted = True, value
        self.scalars += (converted,)

    def result(self, outputs: Tensors) -> Any:
        """Turns the op's outputs into what the function returns, and fills the program's `out` tensors."""
        return outputs


def _converted(value: Any, kind: str) -> float | int | bool | None:
    """None if the value is not a number of this kind, as a tensor is not. The call then goes to the baseline."""
    if kind == "bool":
        return value if isinstance(value, bool) else None
    if isinstance(value, torch.SymInt | torch.SymFloat):
        return value if kind == "float" or isinstance(value, torch.SymInt) else None  # type: ignore[return-value]
    if kind == "float":
        return float(value) if isinstance(value, (int, float, Real)) else None
    return int(value) if isinstance(value, (int, Integral)) and -(1 << 63) <= int(value) < 1 << 63 else None


# A translator turns the arguments of a torch function into a Call. It returns None if they are in any way unusual.
# torch then gets the call, so that any warning or error is torch's own.
Translator = Callable[..., Call | None]
