"""The signature of a user's op in one of its dtypes, from the INPUTS and OUTPUTS of its file."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

from tuner.variants.errors import InputError
from tuner.variants.ops.custom.entries import Entry
from tuner.variants.ops.custom.op_file import OpFile
from tuner.variants.ops.custom.sizes import Size, size_in
from tuner.variants.spec.absent import is_absent
from tuner.variants.spec.precision import ALL_PRECISIONS, Precision, dtype_name
from tuner.variants.spec.shape import Axes, Shape
from tuner.variants.spec.signature import CallForm, Layout, Signature, Tensors

_DTYPES = (
    *(precision.name for precision in ALL_PRECISIONS),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool"),
)


@dataclass(frozen=True)
class Declared:
    """A tensor among the inputs or the outputs."""

    name: str
    entry: Entry
    sizes: tuple[Size, ...]
    dtype: torch.dtype
    has_own_dtype: bool  # if not, it has the op's
    mutated: bool = False
    zeroed: bool = False
    optional: bool = False

    def size_at(self, shape: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(size.at(shape) for size in self.sizes)

    def elements(self, shape: Shape) -> int:
        return math.prod(max(size, 0) for size in self.size_at(shape))

    def nbytes(self, shape: Shape) -> int:
        return self.elements(shape) * self.dtype.itemsize


class CustomSignature(Signature):
    alignment = 16
    form: CallForm

    def __init__(self, file: OpFile, precision: Precision) -> None:
        self.file, self.precision, self.axes = file, precision, Axes(file.axes)
        inputs, outputs = (file.get(name, {}).entries('{"x": ("m", "n")}') for name in ("INPUTS", "OUTPUTS"))
        self.scalars = {name: x.value for name, x in inputs.items() if any(x.value is t for t in (float, int, bool))}
        self.inputs = [self._tensor(x, "mutated", "optional") for name, x in inputs.items() if name not in self.scalars]
        self.returned = [self._tensor(x, "zeroed") for x in outputs.values()]
        self.results = self.returned + [each for each in self.inputs if each.mutated]
        self.tensors = self.inputs + self.returned
        self.mutated = tuple(index for index, each in enumerate(self.inputs) if each.mutated)
        self.zeroed = tuple(index for index, each in enumerate(self.returned) if each.zeroed)
        self.input_dtypes = tuple(each.dtype for each in self.inputs)
        self.form = CallForm(
            names=(names := tuple(inputs)),
            tensors=tuple(names.index(each.name) for each in self.inputs),
            scalars=tuple(map(names.index, self.scalars)),
            scalar_types=tuple(each.__name__ for each in self.scalars.values()),
            mutated=self.mutated,
            outputs=len(outputs),
            optional=tuple(names.index(each.name) for each in self.inputs if each.optional),
        )
        required = {index: each for index, each in enumerate(self.inputs) if not each.optional}
        # The first of those that has the op's dtype, if any has.
        self.typed_input = next((index for index, each in required.items() if not each.has_own_dtype), None)
        self._sources = self._sources_among(required)
        read_only = (index for index, each in enumerate(self.inputs) if not each.mutated)
        self._read_only_pairs = list(itertools.combinations(read_only, 2))

    def shape_of(self, *inputs: torch.Tensor) -> Shape:
        if len(inputs) != len(self.inputs):
            names = ", ".join(each.name for each in self.inputs)
            raise InputError(f"{self.file.name} takes {names}, not {len(inputs)} inputs")
        given = [(each, x) for each, x in zip(self.inputs, inputs, strict=True) if not (each.optional and is_absent(x))]
        for declared, x in given:
            if x.dim() != len(declared.sizes):
                raise InputError(f"{declared.name} must be {declared.sizes}, and is {tuple(x.shape)}")
        sizes: dict[str, int] = {}
        for axis, (index, dimension, source) in self._sources.items():
            sizes[axis] = source.solved(axis, inputs[index].shape[dimension], sizes)
        if any(size < 0 for size in sizes.values()):
            raise InputError(f"the inputs are too small: they give {sizes}")
        for declared, x in given:
            if declared.size_at(sizes) != x.shape:
                raise InputError(f"{declared.name} must be {declared.sizes} with {sizes}, and is {tuple(x.shape)}")
        return Shape(self.axes, tuple(sizes[axis] for axis in self.axes))

    def dtype_of(self, *inputs: torch.Tensor) -> torch.dtype:
        return self.precision.dtype if self.typed_input is None else inputs[self.typed_input].dtype

    def first_empty(self, shape: Shape) -> Declared | None:
        """The first tensor that has no elements at this shape, or a negative size."""
        return next((each for each in self.tensors if not each.elements(shape)), None)

    def operands(self, *inputs: torch.Tensor) -> Tensors:
        """A user's kernel is checked only on contiguous, aligned inputs that share no memory, so others are copied."""
        operands = [x if x.is_contiguous() and x.data_ptr() % self.alignment == 0 else _copy(x) for x in inputs]
        for one, other in self._read_only_pairs:
            if -operands[one].nbytes < operands[one].data_ptr() - operands[other].data_ptr() < operands[other].nbytes:
                smaller = min(other, one, key=lambda index: operands[index].nbytes)
                operands[smaller] = _copy(operands[smaller])
        return tuple(operands)

    def copy_test(self, like: Tensors) -> Callable[[Tensors], bool]:
        alignment, address_of = self.alignment, torch.Tensor.data_ptr
        pairs = [(one, other, -like[one].nbytes, like[other].nbytes) for one, other in self._read_only_pairs]

        def needs_copies(inputs: Tensors) -> bool:
            starts = [*map(address_of, inputs)]
            for one, other, least, greatest in pairs:
                if least < starts[one] - starts[other] < greatest:
                    return True
            return math.gcd(alignment, *starts) != alignment

        return needs_copies

    def strides(self, *operands: torch.Tensor) -> list[int]:
        """A contiguous tensor's own stride along a size of 1 may be anything."""
        return [stride for x in operands for stride in Layout.contiguous(x.shape, x.dtype).stride]

    def outputs(self, *inputs: torch.Tensor) -> tuple[Layout, ...]:
        shape = self.shape_of(*inputs)
        return tuple(Layout.contiguous(each.size_at(shape), each.dtype) for each in self.returned)

    def parts_of(self, entry: Entry, *flags: str) -> tuple[Entry, torch.dtype | None, dict[str, bool]]:
        """A tensor is its shape, or a dictionary with that. Returns the shape, any dtype of its own, and its flags."""
        if not isinstance(entry.value, Mapping):
            return entry, None, dict.fromkeys(flags, False)
        entry.check_known("key", map(str, entry.value), ("shape", "dtype", *flags))
        if "shape" not in entry.value:
            raise entry.error('needs a shape, as in {"shape": ("n",), "dtype": "int64"}')
        dtype = None
        if "dtype" in entry.value:
            entry["dtype"].check_known("dtype", [own := dtype_name(entry.value["dtype"])], _DTYPES)
            dtype = getattr(torch, own)
        return entry["shape"], dtype, {flag: entry.is_set(flag) for flag in flags}

    def _tensor(self, entry: Entry, *flags: str) -> Declared:
        shape, own, settings = self.parts_of(entry, *flags)
        if settings.get("optional") and settings["mutated"]:
            raise entry.error("is both optional and mutated, so declare one op with it and another without")
        may_be_scalar = shape is entry and entry.keys[0] == "INPUTS"
        sizes = self._sizes(shape, ", or for a scalar one of the types float, int and bool" if may_be_scalar else "")
        return Declared(entry.keys[-1], entry, sizes, own or self.precision.dtype, own is not None, **settings)

    def _sizes(self, entry: Entry, or_else: str = "") -> tuple[Size, ...]:
        written = entry.sequence(f'axes and sizes, such as ("m", 3) or ("n",){or_else}')
        sizes = tuple(size_in(entry, each, self.axes) for each in written)
        if small := [size for size in sizes if not size.axes and size.at({}) < 1]:
            raise entry.error(f"has the size {small[0]}, and a size must be at least 1")
        return sizes

    def _sources_among(self, inputs: Mapping[int, Declared]) -> dict[str, tuple[int, int, Size]]:
        """For each axis, the input, dimension and size that tell it in a call. Each may need the axes before it."""
        places = [(index, *place) for index, each in inputs.items() for place in enumerate(each.sizes)]
        places.sort(key=lambda place: len(place[2].axes))
        sources: dict[str, tuple[int, int, Size]] = {}
        while left := [axis for axis in self.axes if axis not in sources]:
            told = next(((axis, place) for place in places for axis in left if place[2].tells(axis, sources)), None)
            if told is None:
                which = "no input that is required" if len(inputs) < len(self.inputs) else "no input"
                how = f"alone or as a * {left[0]} + b, so a call could not tell its size"
                raise self.file["AXES"].error(f"has {left[0]!r}, which {which} has {how}")
            sources[told[0]] = told[1]
        return sources


def _copy(x: torch.Tensor) -> torch.Tensor:
    return x.clone(memory_format=torch.contiguous_format)
