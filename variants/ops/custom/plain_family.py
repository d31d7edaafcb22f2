"""Reads a family that is a plain function in C, C++ or CUDA."""

import math
import re
import shlex
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

from tuner.variants.build.flags import names_an_instruction_set
from tuner.variants.ops.custom.family_entries import FamilyEntry
from tuner.variants.ops.custom.sizes import Size, size_in
from tuner.variants.spec.family import Constraint, Family, Footprint, Params
from tuner.variants.spec.plain_function import LAUNCH_DIMS, Argument, PlainFunction
from tuner.variants.spec.precision import dtype_name
from tuner.variants.spec.shape import Shape

CUDA_SUFFIXES = (".cu", ".cuh")
LAUNCH_KEYS = ("block", "grid", "shared_bytes")
_SUFFIXES = (*CUDA_SUFFIXES, ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp")
_ENTRY = re.compile(r"(::)?[A-Za-z_][\w:]*( *<[\w:<>,.{}()*+/ -]*>)?", re.ASCII)  # it goes into generated source
_MOST_THREADS = 1024
_LARGEST_BLOCK, _LARGEST_GRID = (1024, 1024, 64), (2**31 - 1, 65535, 65535)


def plain_family(entry: FamilyEntry) -> Family:
    if (source := entry.file("source")).suffix not in _SUFFIXES:
        raise entry["source"].error(f"must end in one of {', '.join(_SUFFIXES)}")
    entry.fields("entry", "kernel<{T}, {tile}>")
    name, is_cuda = entry.value["entry"].strip(), source.suffix in CUDA_SUFFIXES
    if not _ENTRY.fullmatch(name) or (source.suffix == ".c" and not name.isidentifier()):
        raise entry["entry"].error('must be the name of a function, such as "kernel", or in C++ "kernel<{T}>"')
    arguments, sizes = _arguments(entry, first_size=LAUNCH_DIMS + len(entry.declared.tensors) if is_cuda else 0)
    code: dict[str, Any] = {"template": source, "instantiation": name, "plain": PlainFunction(arguments, _flags(entry))}
    if is_cuda:
        return _launched(entry, sizes, code)
    if misplaced := [key for key in LAUNCH_KEYS if key in entry.value]:
        raise entry[misplaced[0]].error(f"is for a CUDA kernel, and {source.name} is for the CPU")
    return entry.family("cpu", dims=lambda params, shape: [size.at(shape) for size in sizes], **code)


def _launched(entry: FamilyEntry, sizes: Sequence[Size], code: dict[str, Any]) -> Family:
    """A CUDA kernel also has a grid, a block and dynamic shared memory, for any variant and shape."""
    if missing := [key for key in ("block", "grid") if key not in entry.value]:
        raise entry.error(f"is a CUDA kernel, so it needs {missing[0]!r}, as in lambda n: (n,)")
    grid, block, shared = _extent(entry, "grid", 3), _extent(entry, "block", 3), _extent(entry, "shared_bytes", 1)

    def dims(params: Params, shape: Shape) -> Sequence[int]:
        launch = (*grid(params, shape), *block(params, shape), *shared(params, shape))
        return [*launch, *(each.nbytes(shape) for each in entry.declared.tensors), *(size.at(shape) for size in sizes)]

    def footprint(params: Params, shape: Shape) -> Footprint:
        return Footprint(1, math.prod(block(params, shape)), *shared(params, shape))

    limits = (
        Constraint(
            "a block has from 1 to 1,024 threads, and at most 64 along z",
            lambda params, shape, _: _is_within(block(params, shape), _LARGEST_BLOCK, _MOST_THREADS),
        ),
        Constraint(
            "a grid has at least one block, and at most 65,535 along y and z",
            lambda params, shape, _: _is_within(grid(params, shape), _LARGEST_GRID),
        ),
        Constraint(
            "the block's shared memory must fit on the device",
            lambda params, shape, target: 0 <= shared(params, shape)[0] <= target.shared_bytes,
        ),
    )
    return entry.family("cuda", limits, dims=dims, footprint=footprint, **code)


def _extent(family: FamilyEntry, key: str, most: int) -> Callable[[Params, Shape], tuple[int, ...]]:
    """The key's value is a function or a constant. Its sizes are padded with ones, to `most` of them."""
    entry = family.get(key, 0)

    def checked(value: object) -> tuple[int, ...]:
        sizes = value if isinstance(value, tuple | list) else (value,)
        if not 1 <= len(sizes) <= most or not all(isinstance(size, Integral) for size in sizes):
            wanted = "one to three whole numbers" if most > 1 else "a whole number"
            raise entry.error(f"gives {value!r}, and must give {wanted}")
        return (*map(int, sizes), *[1] * (most - len(sizes)))

    if not callable(entry.value):
        constant = checked(entry.value)
        return lambda params, shape: constant
    formula = family.formula(entry)
    return lambda params, shape: checked(formula(params, shape))


def _is_within(sizes: Sequence[int], largest: Sequence[int], in_all: float = math.inf) -> bool:
    return all(1 <= size <= limit for size, limit in zip(sizes, largest, strict=True)) and math.prod(sizes) <= in_all


def _arguments(family: FamilyEntry, first_size: int) -> tuple[tuple[Argument, ...], list[Size]]:
    """Returns the arguments, and those of them that are sizes. `first_size` is where the sizes start in `dims`."""
    declared, entry, named = family.declared, family["arguments"], {}
    for index, x in enumerate(declared.tensors):
        named[x.name] = Argument(x.name, "tensor", dtype_name(x.dtype), index, x.dtype.itemsize)
    for index, (name, kind) in enumerate(declared.scalars.items(), start=len(declared.tensors)):
        named[name] = Argument(name, "scalar", "double" if kind is float else "int64_t", index)

    arguments: list[Argument] = []
    sizes: list[Size] = []
    for each in entry.sequence('inputs, outputs, sizes and numbers, such as ("y", "x", "n")'):
        if isinstance(each, int) and abs(each) < 1 << 63:
            arguments.append(Argument(str(int(each)), "constant", "int64_t"))
        elif isinstance(each, float) and math.isfinite(each):
            arguments.append(Argument(repr(float(each)), "constant", "double"))
        elif not isinstance(each, str):
            raise entry.error(f"has {each!r}, which is not an input, an output, a size or a finite number")
        elif each in named:
            arguments.append(named[each])
        else:
            entry.check_known("name", filter(str.isidentifier, [each]), (*named, *declared.axes))
            arguments.append(Argument(each, "size", "int64_t", first_size + len(sizes)))
            sizes.append(size_in(entry, each, declared.axes))
    if missing := [each.name for each in declared.results if each.name not in entry.value]:
        raise entry.error(f"leaves out {missing[0]}, so the function could not write it")
    return tuple(arguments), sizes


def _flags(family: FamilyEntry) -> tuple[str, ...]:
    entry, wanted = family.get("flags", ()), 'compiler flags, such as ("-O3", "-DN=4")'
    texts = [entry.value] if isinstance(entry.value, str) else entry.sequence(wanted)
    if not all(isinstance(each, str) and each.isprintable() for each in texts):
        raise entry.error(f"must be a tuple of {wanted}")
    try:
        flags = tuple(flag for text in texts for flag in (shlex.split(text) if " " in text else [text]) if flag)
    except ValueError:
        raise entry.error(f"must be a tuple of {wanted}") from None
    if family.folder and (ignored := list(filter(names_an_instruction_set, flags))):
        why = "a row must run on every device of its target, so the target decides the instruction set"
        entry.warn(f"has {ignored[0]}, which is ignored: {why}")
    return flags
