"""The tensors that an op file declares."""

import torch

from tuner.variants.errors import InputError
from tuner.variants.ops.custom.op_file import PRECISION, Dimensions, OpFile
from tuner.variants.spec.shape import Axes, Shape
from tuner.variants.spec.signature import Layout, Signature, Tensors

ALIGNMENT = 16  # bytes


class CustomSignature(Signature):
    checks_alignment = True

    def __init__(self, file: OpFile) -> None:
        self._name, self.axes = file.name, Axes(file.axes)
        self.declared_inputs, self.declared_outputs = file.tensors("INPUTS"), file.tensors("OUTPUTS")
        self.input_dtypes = (PRECISION.dtype,) * len(self.declared_inputs)
        for axis in self.axes:
            if all(axis not in dimensions for dimensions in self.declared_inputs.values()):
                raise file.error_about("AXES", f"has {axis!r}, which no input has, so a call could not tell its size")

    def shape_of(self, *inputs: torch.Tensor) -> Shape:
        if len(inputs) != len(self.declared_inputs):
            raise InputError(f"{self._name} takes {', '.join(self.declared_inputs)}, not {len(inputs)} inputs")
        sizes: dict[str, int] = {}
        for (name, dimensions), x in zip(self.declared_inputs.items(), inputs, strict=True):
            pairs = zip(dimensions, x.shape, strict=False)
            wanted = tuple(sizes.setdefault(axis, size) if isinstance(axis, str) else axis for axis, size in pairs)
            if x.dim() != len(dimensions) or wanted != x.shape:
                raise InputError(f"{name} must be {dimensions} with {sizes}, and is {tuple(x.shape)}")
        return Shape(self.axes, tuple(sizes[axis] for axis in self.axes))

    def operands(self, *inputs: torch.Tensor) -> Tensors:
        return tuple(map(_contiguous_and_aligned, inputs))

    def outputs(self, *inputs: torch.Tensor) -> tuple[Layout, ...]:
        shape = self.shape_of(*inputs)
        return tuple(
            Layout.contiguous(size_at(each, shape), PRECISION.dtype) for each in self.declared_outputs.values()
        )


def _contiguous_and_aligned(x: torch.Tensor) -> torch.Tensor:
    """A user's kernel is checked only on contiguous, aligned inputs, so any other input is copied."""
    return x if x.is_contiguous() and x.data_ptr() % ALIGNMENT == 0 else x.clone(memory_format=torch.contiguous_format)


def size_at(dimensions: Dimensions, shape: Shape) -> tuple[int, ...]:
    return tuple(shape[each] if isinstance(each, str) else each for each in dimensions)
