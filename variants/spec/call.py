"""A program's call of a torch function, restated as a call of an op."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import torch

from tuner.variants.spec.private_torch import reshaped
from tuner.variants.spec.signature import CallForm, Flag, Layout, Scalars, Tensors, alone_if_one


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
    scalar_places: tuple[int, ...] = ()  # where each scalar is among the program's arguments

    # `FunctionCall` sets these.
    out: Tensors = ()  # the program's tensors for the results
    returned: int | None = None  # how many of the outputs the function returns, if not all
    skipped = 0  # how many of the first of those it leaves out
    transposes = False  # whether it returns the first one's transpose, in the strides that the op gives that output
    size: tuple[int, ...] | None = None  # of its first result, if that is a contiguous output with other dimensions
    by_columns = False  # whether the result of that size is instead a column-major copy
    wrap: Callable[[Tensors], Any] | None = None  # the type in `torch.return_types` that it returns

    def __init__(self, op: OpKey, inputs: Tensors) -> None:
        self.op, self.inputs = op, inputs

    def add_scalar(self, value: Any, kind: str = "float", place: int | None = None) -> None:
        """`kind` is float, int or bool. Without a `place`, the native cache cannot repeat the call."""
        if place is not None:
            self.scalar_places += (place,)
        converted = value if kind == "float" and type(value) is float else _converted(value, kind)
        if converted is None:
            self.has_unusual_scalar, converted = True, value
        self.scalars += (converted,)

    def result(self, outputs: Tensors) -> Any:
        """Turns the op's outputs into what the function returns, and fills the program's `out` tensors."""
        return outputs


class FunctionCall(Call):
    """A call whose result is as torch's functions give theirs. It is plain data, for the native cache."""

    resizes_to_rows = False  # whether an empty `out` becomes row-major, and not like the output

    def __init__(self, op: OpKey, inputs: Tensors, out: torch.Tensor | Tensors | None) -> None:
        self.op, self.inputs = op, inputs
        self.out = () if out is None else (out,) if isinstance(out, torch.Tensor) else tuple(out)

    def result(self, outputs: Tensors) -> Any:
        results = tuple(outputs[self.skipped : self.returned])
        if self.size not in (None, results[0].shape):
            results = (reshaped(results[0], self.size or ()), *results[1:])
        if self.by_columns:
            size, stride, _ = Layout.column_major(results[0].shape, results[0].dtype)
            results = (results[0].new_empty_strided(size, stride).copy_(results[0]), *results[1:])
        if self.transposes:
            results = (torch.empty_like(results[0]).copy_(results[0].mT), *results[1:])
        if self.out:
            results = tuple([self._fill(out, x) for out, x in zip(self.out, results, strict=True)])
        return self.wrap(results) if self.wrap else alone_if_one(results)

    def _fill(self, out: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        if out.shape != value.shape:
            out.resize_(value.shape)
            if not self.resizes_to_rows:
                out.as_strided_(value.shape, value.stride())
        return out.copy_(value)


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
