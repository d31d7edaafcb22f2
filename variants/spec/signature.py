"""What an op takes and returns: its axes, its dtypes, and the layouts that the C interface sees."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import torch

from tuner.variants.errors import InputError, choose
from tuner.variants.spec.private_torch import may_share_memory
from tuner.variants.spec.shape import Axes, Shape

Tensors = tuple[torch.Tensor, ...]
Scalars = tuple[float | int | bool, ...]  # the inputs that are Python numbers. One row and one plan serve any values.
Flag = bool | str
Flags = Mapping[str, Flag]  # options, such as `upper` or `mode`. One row serves all values, each with its own plan.
MOST_OUTPUTS_WITH_MUTATION = 8  # torch.compile needs an operator that mutates to return a fixed number of tensors


class Layout(NamedTuple):
    """An output to allocate. It is dense: its strides are a permutation of a contiguous tensor's."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def contiguous(cls, size: Sequence[int], dtype: torch.dtype) -> "Layout":
        return cls(tuple(size), _dense_strides(size, 1), dtype)

    @classmethod
    def column_major(cls, size: Sequence[int], dtype: torch.dtype) -> "Layout":
        """A contiguous batch of column-major matrices, as torch's linear algebra returns them."""
        return cls(tuple(size), (*_dense_strides(size[:-2], size[-2] * size[-1]), 1, size[-2]), dtype)


def _dense_strides(size: Sequence[int], last: int) -> tuple[int, ...]:
    strides: tuple[int, ...] = ()
    for count in reversed(size):
        strides, last = (last, *strides), last * count
    return strides


class Alarm(NamedTuple):
    """Where a kernel's outputs show that torch must redo a problem. It is plain data, so native code can read it too.

    In an output of integers, the sign is any that is not zero. Otherwise it is a first element that is not finite.
    """

    output: int  # its index
    dtype: torch.dtype
    problems: int
    stride: int  # from one problem's first element to the next one's
    always: bool  # if not, it is read only in the calls that raise an error for `info`


class CallForm(NamedTuple):
    """How a program passes the inputs of a user's op. It is plain data, so that torch.compile can hold it constant.

    Everywhere else the inputs are in two groups, the tensors and then the scalars, each in its declared order.
    """

    names: tuple[str, ...]  # of all the inputs, in their declared order
    tensors: tuple[int, ...]  # the position of each tensor among them
    scalars: tuple[int, ...]  # and of each scalar
    scalar_types: tuple[str, ...]  # float, int or bool
    mutated: tuple[int, ...]  # as `Signature.mutated`
    outputs: int  # how many there are
    optional: tuple[int, ...] = ()  # the positions of the tensors that may be None

    def in_declared_order(self, grouped: Sequence[Any]) -> list[Any]:
        positions = self.tensors + self.scalars
        return [grouped[positions.index(position)] for position in range(len(positions))]


class Signature(ABC):
    """Its methods take only the inputs that are tensors."""

    axes: Axes
    form: CallForm | None = None  # None for a built-in op
    mutated: tuple[int, ...] = ()  # the inputs that a call writes in place
    zeroed: tuple[int, ...] = ()  # the outputs that must hold zeros when a native kernel starts
    input_dtypes: tuple[torch.dtype, ...]  # one for each input; each output's is in its Layout
    # If the inputs may have any leading dimensions, which broadcast: how many dimensions of each follow those.
    core_ranks: tuple[int, ...] = ()
    maps_all_inputs = False  # whether vmap must expand those that it does not map, as an output follows only some
    flag_values: Mapping[str, tuple[Flag, ...]] = MappingProxyType({})  # those that each flag may have
    flags: Flags = MappingProxyType({})  # those that they have
    alignment = 0  # if set, `operands` copies any input whose address is not a multiple of this many bytes
    storage_orders: tuple[int, ...] = (0,)  # the values of `storage_order`. Kernels race in each, and may win in some.
    operand_order: tuple[int, ...] = ()  # the inputs in the order of the C interface, if that is not their own

    @abstractmethod
    def shape_of(self, *inputs: torch.Tensor) -> Shape:
        """Raises InputError for inputs whose sizes make no shape. It ignores their dtypes."""

    @abstractmethod
    def operands(self, *inputs: torch.Tensor) -> Tensors:
        """The inputs with the dimensions that the C interface expects. They are views where that is possible."""

    @abstractmethod
    def outputs(self, *inputs: torch.Tensor) -> tuple[Layout, ...]:
        """The outputs to allocate for these inputs."""

    def dtype_of(self, *inputs: torch.Tensor) -> torch.dtype:
        """The dtype of the op that these inputs are meant for."""
        return inputs[0].dtype

    @property
    def scalar_types(self) -> tuple[str, ...]:
        """Each is float, int or bool."""
        return self.form.scalar_types if self.form else ()

    def alarm(self, layouts: Sequence[Layout], on_host: bool) -> Alarm | None:
        """Takes the outputs' layouts. It is None if a kernel's outputs always stand."""
        return None

    def kernel_strides(self, *inputs: torch.Tensor) -> tuple[list[int], bool]:
        """The C interface's `strides`, and whether any operand is a copy, and so not at its input's own address."""
        operands, order = self.operands(*inputs), self.operand_order or range(len(inputs))
        has_copy = any(x.data_ptr() != inputs[at].data_ptr() for x, at in zip(operands, order, strict=True))
        return [*self.strides(*operands), *self.further_strides(*inputs)], has_copy

    def strides(self, *operands: torch.Tensor) -> list[int]:
        """The first entries of the `strides` argument of the C interface."""
        return [stride for operand in operands for stride in operand.stride()]

    def further_strides(self, *inputs: torch.Tensor) -> list[int]:
        """The remaining entries of that argument."""
        return [self.flag_values[name].index(value) for name, value in self.flags.items()]

    def output_operands(self, *inputs: torch.Tensor) -> tuple[Layout, ...]:
        """The outputs with the dimensions that the C interface expects."""
        return self.outputs(*self.operands(*inputs))

    def storage_order(self, *inputs: torch.Tensor) -> int:
        """Has a bit for each raced input, which is set if that is not stored as in the gate's timing case."""
        return 0

    @property
    def kernel_flags(self) -> Flags:
        """The flags as they apply to the operands. A driver finds them in `host.flags`."""
        return self.flags

    def with_flags(self, flags: Flags) -> Self:
        for name, value in flags.items():
            values = choose("flag", name, self.flag_values)
            if type(value) is not type(values[0]) or value not in values:
                raise InputError(f"{name} must be {' or '.join(map(repr, values))}, not {value!r}")
        flagged = copy.copy(self)
        flagged.flags = {**self.flags, **flags}
        return flagged


def as_tuple(results: Any) -> tuple[Any, ...]:
    """Turns what a user's function returns, which is one tensor or a sequence of them, into a tuple."""
    return tuple(results) if isinstance(results, (tuple, list)) else (results,)


def apart_from(outputs: Tensors, mutated: Sequence[torch.Tensor]) -> Tensors:
    """Copies each output that is a mutated input or a view of one, so that every way to serve a call agrees."""
    return tuple(x.clone() if any(may_share_memory(x, each) for each in mutated) else x for x in outputs)


def alone_if_one(outputs: Tensors) -> Any:
    """The outputs as a program gets them: a tensor if there is one, a tuple if there are more, and otherwise None."""
    return outputs[0] if len(outputs) == 1 else outputs or None
