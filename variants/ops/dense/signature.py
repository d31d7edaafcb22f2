"""The signature that follows from a declaration's inputs and outputs.

A kernel gets each input as a batch with one leading dimension, and the strides of all its dimensions. `Matrices` in
tuner/matrices.h reads those of a matrix.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from tuner.variants.errors import InputError
from tuner.variants.ops.catalog import AXES
from tuner.variants.spec.declaration import Declaration, Operand
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Alarm, Layout, Signature, Tensors


class Batched(Signature):
    def __init__(self, declared: Declaration, precision: Precision) -> None:
        if declared.name not in AXES:
            raise InputError(f"the op {declared.name} needs its axes in AXES, in variants/ops/catalog.py")
        self.declared, self.dtype, self.axes = declared, precision.dtype, AXES[declared.name]
        self.input_dtypes = tuple(each.dtype or self.dtype for each in declared.inputs.values())
        self.core_ranks = tuple(len(each.sizes) for each in declared.inputs.values())
        self.flag_values, self.flags = declared.flags, {name: values[0] for name, values in declared.flags.items()}
        self.storage_orders = tuple(range(1 << len(declared.raced_in_both_orders)))

    @property
    def scalar_types(self) -> tuple[str, ...]:
        return tuple(each.__name__ for each in self.declared.scalars.values())

    def dtype_of(self, *inputs: torch.Tensor) -> torch.dtype:
        return inputs[self.input_dtypes.index(self.dtype)].dtype

    def shape_of(self, *inputs: torch.Tensor) -> Shape:
        leading, sizes = self.sizes_of(inputs)
        return Shape(self.axes, tuple(math.prod(leading) if axis == "batch" else sizes[axis] for axis in self.axes))

    def storage_order(self, *inputs: torch.Tensor) -> int:
        order, declared = 0, self.declared.inputs
        for bit, name in enumerate(self.declared.raced_in_both_orders):
            x = inputs[list(declared).index(name)]
            outer, inner = x.stride()[:-3:-1] if declared[name].column_major else x.stride()[-2:]
            order |= (outer < inner and min(x.shape[-2:]) > 1) << bit  # a single row or column has no order
        return order

    def operands(self, *inputs: torch.Tensor) -> Tensors:
        cores = [x.shape[x.dim() - rank :] for x, rank in zip(inputs, self.core_ranks, strict=True)]
        if len(inputs) > 1:
            leading = self.sizes_of(inputs)[0]
            inputs = tuple(x.expand((*leading, *core)) for x, core in zip(inputs, cores, strict=True))
        return tuple(x.reshape(-1, *core) for x, core in zip(inputs, cores, strict=True))

    def kernel_strides(self, *inputs: torch.Tensor) -> tuple[list[int], bool]:
        """Making the operands would double the cost of a first call, and plain batches need none."""
        if type(self) is not Batched or not self.is_plain_batch(inputs):
            return super().kernel_strides(*inputs)
        strides = [each for x, rank in zip(inputs, self.core_ranks, strict=True) for each in batch_strides(x, rank)]
        return strides + self.further_strides(*inputs), False

    def is_plain_batch(self, inputs: Tensors) -> bool:
        """Whether all the inputs have the same leading dimension, or none has any."""
        (first, *others) = {x.shape[: x.dim() - rank] for x, rank in zip(inputs, self.core_ranks, strict=True)}
        return len(first) < 2 and not others and 0 not in self.core_ranks

    def outputs(self, *inputs: torch.Tensor) -> tuple[Layout, ...]:
        return self.layouts(*self.sizes_of(inputs))

    def layouts(self, leading: Sequence[int], sizes: Mapping[str, int]) -> tuple[Layout, ...]:
        return tuple(
            (Layout.column_major if each.column_major else Layout.contiguous)(
                (*leading, *core_size(each, {**sizes, **self.flags})), each.dtype or self.dtype
            )
            for each in self.declared.outputs_for(self.flags).values()
        )

    def alarm(self, layouts: Sequence[Layout], on_host: bool) -> Alarm | None:
        """An `info` that is a result is read too if it is to raise an error, so that the error is torch's own."""
        outputs, name = self.declared.outputs_for(self.flags), self.declared.gives_up_in or "info"
        if name not in outputs:
            return None
        index = list(outputs).index(name)
        size, _, dtype = layouts[index]
        split = len(size) - len(outputs[name].sizes)
        # On a GPU, reading `info` would add a wait. An op with no `info` raises its errors, so torch waits there too.
        always = bool(self.declared.gives_up_in) and (on_host or name != "info")
        return Alarm(index, dtype, math.prod(size[:split]), math.prod(size[split:]), always)

    def sizes_of(self, inputs: Tensors) -> tuple[tuple[int, ...], dict[str, int]]:
        """The leading sizes after broadcasting, and the size of each other axis."""
        sizes: dict[Any, int] = {}
        wanted, fits, leadings = self.declared.inputs, len(inputs) == len(self.core_ranks), []
        for x, (axes, *_) in zip(inputs, wanted.values(), strict=False):
            own = tuple(x.shape)
            split = len(own) - len(axes)
            fits = fits and split >= 0 and x.layout is torch.strided
            leadings.append(own[:split])
            for axis, size in zip(axes, own[split:], strict=False):
                fits = fits and sizes.setdefault(axis, size) == size
        if fits and (leading := broadcast(*leadings)) is not None:
            return leading, sizes
        kind = "square matrices" if all(each.sizes == ("n", "n") for each in wanted.values()) else "tensors"
        forms = " and ".join(f"{name} (..., {', '.join(map(str, each.sizes))})" for name, each in wanted.items())
        given = " and ".join(f"a {x.layout} tensor of {tuple(x.shape)}" for x in inputs)
        raise InputError(f"{self.declared.name} takes dense {kind} {forms}, not {given}")


def batch_strides(x: torch.Tensor, rank: int) -> tuple[int, ...]:
    """The strides of one problem of this rank, or of a batch of them, as those of a batch."""
    stride = x.stride()
    return stride if len(stride) > rank else (x.shape[0] * stride[0], *stride)


def core_size(operand: Operand, values: dict[str, object]) -> Iterable[int]:
    """`values` are the sizes of the axes but `batch`, and the flags."""
    return (values[each] if isinstance(each, str) else each(**values) for each in operand.sizes)  # type: ignore[misc]


def broadcast(first: Sequence[int], *others: Sequence[int]) -> tuple[int, ...] | None:
    """None if the sizes do not broadcast. It is several times as fast as torch's function, which is Python too."""
    for other in others:
        if other != first:
            pairs = list(itertools.zip_longest(first[::-1], other[::-1], fillvalue=1))[::-1]
            if any(x != y and x != 1 and y != 1 for x, y in pairs):
                return None
            first = [y if x == 1 else x for x, y in pairs]
    return tuple(first)
