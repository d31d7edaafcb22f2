"""The INPUTS and OUTPUTS of an op file. Nothing here depends on which of its dtypes is in use."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from tuner.variants.errors import InputError
from tuner.variants.ops.custom.op_file import OpFile
from tuner.variants.ops.custom.sizes import Size
from tuner.variants.spec.precision import ALL_PRECISIONS, dtype_name
from tuner.variants.spec.shape import Axes, Shape
from tuner.variants.spec.signature import CallForm

_DTYPES = (
    *(precision.name for precision in ALL_PRECISIONS),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool"),
)
_SCALAR_TYPES = (float, int, bool)
_FLAGS = {"INPUTS": "mutated", "OUTPUTS": "zeroed"}


@dataclass(frozen=True)
class DeclaredTensor:
    name: str
    sizes: tuple[Size, ...]
    own_dtype: torch.dtype | None = None  # None if it has the op's dtype
    mutated: bool = False
    zeroed: bool = False

    def dtype(self, of_op: torch.dtype) -> torch.dtype:
        return self.own_dtype or of_op

    def size_at(self, shape: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(size.at(shape) for size in self.sizes)

    def elements(self, shape: Mapping[str, int]) -> int:
        return math.prod(max(size, 0) for size in self.size_at(shape))

    @property
    def is_floating(self) -> bool:
        return self.own_dtype is None or self.own_dtype.is_floating_point


class Declarations:
    def __init__(self, file: OpFile) -> None:
        self._file, self.axes = file, Axes(file.axes)
        inputs, outputs = (self._entries(name) for name in _FLAGS)
        self.scalars = {name: x for name, x in inputs.items() if any(x is each for each in _SCALAR_TYPES)}
        self.inputs = [self._tensor("INPUTS", *each) for each in inputs.items() if each[0] not in self.scalars]
        self.outputs = [self._tensor("OUTPUTS", *each) for each in outputs.items()]
        self.results = self.outputs + [each for each in self.inputs if each.mutated]
        self.tensors = self.inputs + self.outputs
        names = tuple(inputs)
        self.form = CallForm(
            names=names,
            tensors=tuple(names.index(each.name) for each in self.inputs),
            scalars=tuple(map(names.index, self.scalars)),
            scalar_types=tuple(each.__name__ for each in self.scalars.values()),
            mutated=tuple(index for index, each in enumerate(self.inputs) if each.mutated),
            outputs=len(self.outputs),
        )
        # The first input that has the op's dtype, if any has.
        self.typed_input = next((index for index, each in enumerate(self.inputs) if not each.own_dtype), None)
        self._sources = {axis: self._source_of(axis) for axis in self.axes}

    def shape_of(self, *inputs: torch.Tensor) -> Shape:
        """Raises InputError if the tensors' sizes fit no shape."""
        if len(inputs) != len(self.inputs):
            names = ", ".join(each.name for each in self.inputs)
            raise InputError(f"{self._file.name} takes {names}, not {len(inputs)} inputs")
        for declared, x in zip(self.inputs, inputs, strict=True):
            if x.dim() != len(declared.sizes):
                raise InputError(f"{declared.name} must be {declared.sizes}, and is {tuple(x.shape)}")
        sizes = {
            axis: (inputs[index].shape[dimension] - offset) // slope
            for axis, (index, dimension, slope, offset) in self._sources.items()
        }
        if any(size < 0 for size in sizes.values()):
            raise InputError(f"the inputs are too small: they give {sizes}")
        for declared, x in zip(self.inputs, inputs, strict=True):
            if declared.size_at(sizes) != x.shape:
                raise InputError(f"{declared.name} must be {declared.sizes} with {sizes}, and is {tuple(x.shape)}")
        return Shape(self.axes, tuple(sizes.values()))

    def dtype_of(self, *inputs: torch.Tensor) -> torch.dtype:
        """The dtype of the op that these tensors are meant for."""
        return self._file.precisions[0].dtype if self.typed_input is None else inputs[self.typed_input].dtype

    def first_empty(self, shape: Shape) -> DeclaredTensor | None:
        """The first tensor that has no elements at this shape, or a negative size."""
        return next((each for each in self.tensors if any(size < 1 for size in each.size_at(shape))), None)

    def _entries(self, name: str) -> Mapping[str, Any]:
        return self._file.checked_mapping(name, self._file.names.get(name, {}), '{"x": ("m", "n")}')

    def _tensor(self, table: str, name: str, entry: object) -> DeclaredTensor:
        file, flag = self._file, _FLAGS[table]
        if not isinstance(entry, Mapping):
            return DeclaredTensor(name, self._sizes(table, entry, name))
        file.check_known(table, map(str, entry), ("shape", "dtype", flag), "key", name)
        if "shape" not in entry:
            raise file.error_about(table, 'needs a shape, as in {"shape": ("n",), "dtype": "int64"}', name)
        if not isinstance(is_set := entry.get(flag, False), bool):
            raise file.error_about(table, f"must be True or False, not {is_set!r}", name, flag)
        dtype = None
        if "dtype" in entry:
            file.check_known(table, [dtype_name(entry["dtype"])], _DTYPES, "dtype", name, "dtype")
            dtype = getattr(torch, dtype_name(entry["dtype"]))
        return DeclaredTensor(name, self._sizes(table, entry["shape"], name, "shape"), dtype, **{flag: is_set})

    def _sizes(self, table: str, given: object, *keys: str) -> tuple[Size, ...]:
        file = self._file
        if not isinstance(given, tuple | list):
            wanted = 'must be a tuple of axes and sizes, such as ("m", 3) or ("n",)'
            if table == "INPUTS" and len(keys) == 1:
                wanted += ", or for a scalar one of the types float, int and bool"
            raise file.error_about(table, wanted, *keys)
        sizes = tuple(file.size(table, each, *keys) for each in given)
        for size in sizes:
            if not size.axes and size.at({}) < 1:
                raise file.error_about(table, f"has the size {size}, and a size must be at least 1", *keys)
        return sizes

    def _source_of(self, axis: str) -> tuple[int, int, int, int]:
        """The input and the dimension that tell a call's size on this axis, and that dimension's slope and offset."""
        for index, tensor in enumerate(self.inputs):
            for dimension, size in enumerate(tensor.sizes):
                if size.line and size.axes == (axis,):
                    return index, dimension, *size.line
        how = f"alone or as a * {axis} + b, so a call could not tell its size"
        raise self._file.error_about("AXES", f"has {axis!r}, which no input has {how}")
