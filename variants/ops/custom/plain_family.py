"""Reads a family that is a plain function in C, C++ or CUDA."""

import math
import re
import shlex
from collections.abc import Callable, Sequence
from numbers import Integral

from tuner.variants.build.flags import names_an_instruction_set
from tuner.variants.ops.custom.family_entries import FamilyEntry, Parameters
from tuner.variants.ops.custom.sizes import Size
from tuner.variants.spec.family import Constraint, Family, Footprint, Params
from tuner.variants.spec.plain_function import LAUNCH_DIMS, Buffer, Number, PlainFunction
from tuner.variants.spec.precision import dtype_name
from tuner.variants.spec.shape import Shape

CUDA_SUFFIXES = (".cu", ".cuh")
LAUNCH_KEYS = ("block", "grid", "shared_bytes")
_CPU_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp")
_ENTRY = re.compile(r"(::)?[A-Za-z_][\w:]*( *<[\w:<>,.{}()*+/ -]*>)?", re.ASCII)  # it goes into generated source
_MOST_THREADS = 1024
_LARGEST_BLOCK, _LARGEST_GRID = (1024, 1024, 64), (2**31 - 1, 65535, 65535)

Sizes = Callable[[Params, Shape], tuple[int, ...]]


def plain_family(entry: FamilyEntry) -> Family:
    parameters, source = entry.parameters(), entry.path("source")
    if source.suffix not in CUDA_SUFFIXES + _CPU_SUFFIXES:
        raise entry.error(f"must end in one of {', '.join(CUDA_SUFFIXES + _CPU_SUFFIXES)}", "source")
    entry.fields("entry", "kernel<{T}, {tile}>", parameters)
    if not _ENTRY.fullmatch(name := entry.given["entry"].strip()) or (
        source.suffix == ".c" and not name.isidentifier()
    ):
        raise entry.error('must be the name of a function, such as "kernel", or in C++ "kernel<{T}>"', "entry")
    is_cuda, tensors = source.suffix in CUDA_SUFFIXES, entry.declared.tensors
    arguments, sizes = _arguments(entry, first_size=LAUNCH_DIMS + len(tensors) if is_cuda else 0)
    if not is_cuda and (misplaced := [key for key in LAUNCH_KEYS if key in entry.given]):
        raise entry.error(f"is for a CUDA kernel, and {source.name} is for the CPU", misplaced[0])
    launch = _Launch(entry, parameters) if is_cuda else None

    def dims(params: Params, shape: Shape) -> Sequence[int]:
        passed = [size.at(shape) for size in sizes]
        if launch is None:
            return passed
        nbytes = (each.elements(shape) * each.dtype(entry.precision.dtype).itemsize for each in tensors)
        geometry = (*launch.grid(params, shape), *launch.block(params, shape), launch.shared(params, shape))
        return [*geometry, *nbytes, *passed]

    return entry.family(
        parameters,
        "cuda" if is_cuda else "cpu",
        launch.constraints() if launch else (),
        template=source,
        instantiation=name,
        plain=PlainFunction(arguments, _flags(entry)),
        dims=dims,
        footprint=launch.footprint if launch else None,
    )


def _arguments(entry: FamilyEntry, first_size: int) -> tuple[tuple[Buffer | Number, ...], list[Size]]:
    """Returns the arguments, and those of them that are sizes. `first_size` is where the sizes start in `dims`."""
    declared, given = entry.declared, entry.given["arguments"]
    if not isinstance(given, tuple | list):
        raise entry.error('must be a tuple of inputs, outputs, sizes and numbers, such as ("y", "x", "n")', "arguments")
    named: dict[str, Buffer | Number] = {}
    for index, tensor in enumerate(declared.tensors):
        dtype = tensor.dtype(entry.precision.dtype)
        named[tensor.name] = Buffer(tensor.name, index, dtype_name(dtype), dtype.itemsize)
    for index, (name, kind) in enumerate(declared.scalars.items(), start=len(declared.tensors)):
        named[name] = Number(name, "double" if kind is float else "int64_t", "buffers", index)

    arguments: list[Buffer | Number] = []
    sizes: list[Size] = []
    for each in given:
        if isinstance(each, int) and abs(each) < 1 << 63:
            arguments.append(Number(str(int(each)), "int64_t", "constant"))
        elif isinstance(each, float) and math.isfinite(each):
            arguments.append(Number(repr(float(each)), "double", "constant"))
        elif isinstance(each, str) and each in named:
            arguments.append(named[each])
        elif isinstance(each, str):
            if each.isidentifier():
                entry.check_known([each], (*named, *declared.axes), "name", "arguments")
            arguments.append(Number(each, "int64_t", "dims", first_size + len(sizes)))
            sizes.append(entry.file.size("FAMILIES", each, entry.name, "arguments"))
        else:
            raise entry.error(f"has {each!r}, which is not an input, an output, a size or a finite number", "arguments")
    if missing := [each.name for each in declared.results if each.name not in given]:
        raise entry.error(f"leaves out {missing[0]}, so the function could not write it", "arguments")
    return tuple(arguments), sizes


def _flags(entry: FamilyEntry) -> tuple[str, ...]:
    given = entry.given.get("flags", ())
    texts = [given] if isinstance(given, str) else given
    mistake = entry.error('must be a tuple of compiler flags, such as ("-O3", "-DN=4")', "flags")
    if not isinstance(texts, tuple | list) or not all(isinstance(each, str) and each.isprintable() for each in texts):
        raise mistake
    try:
        flags = tuple(flag for text in texts for flag in (shlex.split(text) if " " in text else [text]) if flag)
    except ValueError:
        raise mistake from None
    if entry.folder and (ignored := list(filter(names_an_instruction_set, flags))):
        why = "a row must run on every device of its target, so the target decides the instruction set"
        entry.file.warn_about("FAMILIES", f"has {ignored[0]}, which is ignored: {why}", entry.name, "flags")
    return flags


class _Launch:
    """The grid, block and dynamic shared memory of a CUDA kernel, for any variant and shape."""

    def __init__(self, entry: FamilyEntry, parameters: Parameters) -> None:
        self._entry, self._parameters = entry, parameters
        if missing := [key for key in ("block", "grid") if key not in entry.given]:
            raise entry.error(f"is a CUDA kernel, so it needs {missing[0]!r}, as in lambda n: (n,)")
        self.grid, self.block = self._sizes("grid", most=3), self._sizes("block", most=3)
        self._shared = self._sizes("shared_bytes", most=1)

    def shared(self, params: Params, shape: Shape) -> int:
        return self._shared(params, shape)[0]

    def footprint(self, params: Params, shape: Shape) -> Footprint:
        return Footprint(1, math.prod(self.block(params, shape)), self.shared(params, shape))

    def constraints(self) -> tuple[Constraint, ...]:
        def block_fits(params: Params, shape: Shape, _: object) -> bool:
            block = self.block(params, shape)
            return _is_within(block, _LARGEST_BLOCK) and math.prod(block) <= _MOST_THREADS

        return (
            Constraint("a block has from 1 to 1,024 threads, and at most 64 along z", block_fits),
            Constraint(
                "a grid has at least one block, and at most 65,535 along y and z",
                lambda params, shape, _: _is_within(self.grid(params, shape), _LARGEST_GRID),
            ),
            Constraint(
                "the block's shared memory must fit on the device",
                lambda params, shape, target: 0 <= self.shared(params, shape) <= target.shared_bytes,
            ),
        )

    def _sizes(self, key: str, most: int) -> Sizes:
        """The key's value is a function or a constant. Its sizes are padded with ones, to `most` of them."""
        entry, given = self._entry, self._entry.given.get(key, 0)

        def checked(value: object) -> tuple[int, ...]:
            sizes = value if isinstance(value, tuple | list) else (value,)
            if not 1 <= len(sizes) <= most or not all(isinstance(size, Integral) for size in sizes):
                wanted = "one to three whole numbers" if most > 1 else "a whole number"
                raise entry.error(f"gives {value!r}, and must give {wanted}", key)
            return (*map(int, sizes), *[1] * (most - len(sizes)))

        if not callable(given):
            constant = checked(given)
            return lambda params, shape: constant
        formula = entry.formula(key, given, self._parameters, key)
        return lambda params, shape: checked(formula(**params, **shape))


def _is_within(sizes: Sequence[int], largest: Sequence[int]) -> bool:
    return all(1 <= size <= limit for size, limit in zip(sizes, largest, strict=True))
