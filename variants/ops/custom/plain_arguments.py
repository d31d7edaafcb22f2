"""Reads what a plain function is given: its arguments, its scratch memory and its constants."""

import math
import re
from collections.abc import Callable, Sequence
from numbers import Integral

from tuner.variants.ops.custom.entries import Entry
from tuner.variants.ops.custom.family_entries import FamilyEntry
from tuner.variants.ops.custom.sizes import size_in
from tuner.variants.spec.family import Params
from tuner.variants.spec.plain_function import SCRATCH_GAP, Argument, Constant
from tuner.variants.spec.precision import dtype_name
from tuner.variants.spec.shape import Shape

_SYMBOL = re.compile(r"(::)?[A-Za-z_]\w*(::[A-Za-z_]\w*)*", re.ASCII)  # it goes into generated source


class PlainArguments:
    def __init__(self, family: FamilyEntry, first_dim: int, *, is_extension: bool, takes_stream: bool) -> None:
        """The numbers that these need are in the wrapper's `dims` from `first_dim` on."""
        self._family, declared = family, family.declared
        self.parameters: set[str] = set()  # those that are passed
        self._named = {"stream": Argument("stream", "stream", "void*")} if takes_stream else {}
        for index, x in enumerate(declared.tensors):
            self._named[x.name] = Argument(x.name, "tensor", dtype_name(x.dtype), index, x.dtype.itemsize, x.optional)
        for index, (name, kind) in enumerate(declared.scalars.items(), start=len(declared.tensors)):
            self._named[name] = Argument(name, "scalar", "double" if kind is float else "int64_t", index)

        self._scratch: dict[str, Callable[[Params, Shape], tuple[int, ...]]] = {}
        for name, entry in family.get("scratch", {}).entries('{"partials": lambda n, BLOCK: (n // BLOCK,)}').items():
            self._add_scratch(name, entry, first_dim + 2 * len(self._scratch))
        self._first_size = first_dim + 2 * len(self._scratch)
        self._sizes: list[Callable[[Params, Shape], int]] = []

        entry = family.get("arguments", declared.form.names if is_extension else None)
        written = entry.sequence('inputs, outputs, sizes and numbers, such as ("y", "x", "n")')
        self.arguments = tuple(self._argument(entry, each) for each in written)
        given = family.get("constants", {}).entries('{"d_filter": "filter"}')
        self.constants = tuple(self._constant(symbol, each) for symbol, each in given.items())

        needed = [each for each in declared.results if each.mutated or not is_extension]
        if missing := [name for name in (*(each.name for each in needed), *self._scratch) if name not in written]:
            raise entry.error(f"leaves out {missing[0]}, so the function could not write it")
        passed = [*written, *(each.input.name for each in self.constants)]
        if family.folder and (missing := [each.name for each in declared.inputs if each.name not in passed]):
            advice = 'pass it, or if it belongs in __constant__ memory, give "constants": {"symbol": "%s"}'
            raise entry.error(f"leaves out the input {missing[0]}: {advice % missing[0]}")

    def scratch_sizes(self, params: Params, shape: Shape) -> dict[str, tuple[int, ...]]:
        return {name: size_at(params, shape) for name, size_at in self._scratch.items()}

    def dims(self, params: Params, shape: Shape) -> list[int]:
        """The offset and the bytes of each piece of scratch memory, and then the sizes."""
        pieces, offset = [], 0
        for name, size in self.scratch_sizes(params, shape).items():
            pieces += [offset, count := math.prod(size) * self._named[name].itemsize]
            offset += count + -count % SCRATCH_GAP + SCRATCH_GAP
        return [*pieces, *(size_at(params, shape) for size_at in self._sizes)]

    def _argument(self, entry: Entry, written: object) -> Argument:
        axes, parameters = self._family.declared.axes, self._family.parameters
        if isinstance(written, int) and abs(written) < 1 << 63:
            return Argument(str(int(written)), "constant", "int64_t")
        if isinstance(written, float) and math.isfinite(written):
            return Argument(repr(float(written)), "constant", "double")
        if not isinstance(written, str):
            raise entry.error(f"has {written!r}, which is not an input, an output, a size or a finite number")
        if written in self._named and (written != "stream" or written not in (*axes, *parameters)):
            return self._named[written]
        entry.check_known("name", filter(str.isidentifier, [written]), (*self._named, *axes, *parameters))
        if any(isinstance(value, str) for value in parameters.get(written, ())):
            self.parameters.add(written)
            return Argument(written, "word", "int64_t")
        size_at = self._size(entry, written)
        self.parameters.update(set(re.findall(r"\w+", written)) & set(parameters))
        return Argument(written, "size", "int64_t", self._place(size_at))

    def _constant(self, symbol: str, entry: Entry) -> Constant:
        inputs = {each.name: each for each in self._family.declared.inputs}
        if not _SYMBOL.fullmatch(symbol):
            raise entry.error("needs the name of a __constant__ variable as its key")
        entry.check_known("input", [name := str(entry.value)], self._family.declared.form.names)
        if name not in inputs:
            return Constant(symbol, self._named[name], None)
        if inputs[name].optional or inputs[name].mutated:
            raise entry.error(f"names {name}, and an optional or mutated input cannot be a constant")
        return Constant(symbol, self._named[name], self._place(lambda params, shape: inputs[name].nbytes(shape)))

    def _place(self, size_at: Callable[[Params, Shape], int]) -> int:
        self._sizes.append(size_at)
        return self._first_size + len(self._sizes) - 1

    def _size(self, entry: Entry, written: object) -> Callable[[Params, Shape], int]:
        """Its expression may have axes, and parameters that are numbers."""
        numbers = [name for name, values in self._family.parameters.items() if all(type(x) is int for x in values)]
        size = size_in(entry, written, (*self._family.declared.axes, *numbers))
        return lambda params, shape: size.at({**params, **shape})

    def _add_scratch(self, name: str, entry: Entry, position: int) -> None:
        family, declared = self._family, self._family.declared
        if name in (*self._named, *declared.axes, *family.parameters):
            raise entry.error("has the name of an input, an output, an axis or a parameter")
        extent, own, flags = declared.parts_of(entry, "zeroed")
        dtype = own or declared.precision.dtype
        self._named[name] = Argument(name, "scratch", dtype_name(dtype), position, dtype.itemsize, **flags)
        if callable(extent.value):
            formula = family.formula(extent)
        else:
            sizes = [self._size(extent, each) for each in extent.sequence("sizes, or a function that gives them")]

            def formula(params: Params, shape: Shape) -> Sequence[int]:
                return [size_at(params, shape) for size_at in sizes]

        def checked(params: Params, shape: Shape) -> tuple[int, ...]:
            value = formula(params, shape)
            size = value if isinstance(value, tuple | list) else (value,)
            if not all(isinstance(each, Integral) for each in size):
                raise extent.error(f"gives {value!r} at {shape}, and must give whole numbers")
            return tuple(map(math.floor, size))  # not int, as in plain_family.py

        self._scratch[name] = checked
