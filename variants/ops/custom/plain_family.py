"""Reads a family that is a plain function in C, C++ or CUDA."""

import ast
import inspect
import math
import re
import shlex
from collections.abc import Callable, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from tuner.variants.build.flags import names_an_instruction_set
from tuner.variants.build.includes import read_source
from tuner.variants.build.source_text import code_of, defines_kernel
from tuner.variants.ops.custom.family_entries import FamilyEntry
from tuner.variants.ops.custom.plain_arguments import PlainArguments
from tuner.variants.ops.custom.source import tree_of
from tuner.variants.spec.family import Constraint, Family, Footprint, Params
from tuner.variants.spec.plain_function import LAUNCH_DIMS, PlainFunction
from tuner.variants.spec.shape import Shape

CUDA_SUFFIXES = (".cu", ".cuh")
_LAUNCH_KEYS = ("block", "grid", "shared_bytes")
_CUDA_KEYS = (*_LAUNCH_KEYS, "constants")
PLAIN_KEYS = ("arguments", "parameters", "constraints", "device", "flags", "extension", "scratch", *_CUDA_KEYS)
_SUFFIXES = (*CUDA_SUFFIXES, ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp")
_ENTRY = re.compile(r"(::)?[A-Za-z_][\w:]*( *<[\w:<>,.{}()*+/ -]*>)?", re.ASCII)  # it goes into generated source
_MOST_THREADS = 1024
_LARGEST_BLOCK, _LARGEST_GRID = (1024, 1024, 64), (2**31 - 1, 65535, 65535)
_MOST_SCRATCH_ELEMENTS = 1 << 48


def plain_family(entry: FamilyEntry) -> Family:
    source, text, looks_like_cuda = _source(entry)
    is_cuda = entry.value.get("device", "cuda" if looks_like_cuda else "cpu") == "cuda"
    entry.fields("entry", "kernel<{T}, {tile}>")
    name, is_extension = entry.value["entry"].strip(), entry.is_set("extension")
    if not _ENTRY.fullmatch(name) or (source.suffix == ".c" and not name.isidentifier()):
        raise entry["entry"].error('must be the name of a function, such as "kernel", or in C++ "kernel<{T}>"')
    if "arguments" not in entry.value and not is_extension:
        raise entry.error(f"has {'source' if text is None else 'text'!r}, so it needs 'arguments' too")
    if misplaced := [key for key in _CUDA_KEYS if key in entry.value and not is_cuda]:
        raise entry[misplaced[0]].error(f"is for a CUDA kernel, and {source.name} is for the CPU")
    if misplaced := [key for key in _CUDA_KEYS if key in entry.value and is_extension]:
        raise entry[misplaced[0]].error("does not go with 'extension', whose entry launches its own kernels")
    if is_extension and source.suffix == ".c":
        raise entry["extension"].error(f"is for C++ and CUDA, and {source.name} is C")

    is_kernel = any(key in entry.value for key in _LAUNCH_KEYS)
    if is_cuda and not is_kernel and entry.folder:
        is_kernel = defines_kernel(read_source(source) if text is None else text, name)
    first_dim = LAUNCH_DIMS + len(entry.declared.tensors) if is_kernel else 0
    takes_stream = is_cuda and not (is_kernel or is_extension)
    given = PlainArguments(entry, first_dim, is_extension=is_extension, takes_stream=takes_stream)
    plain = PlainFunction(
        given.arguments,
        _flags(entry),
        is_kernel=is_kernel,
        is_extension=is_extension,
        constants=given.constants,
        scratch_sizes=given.scratch_sizes,
        text=text,
        passed=frozenset(given.parameters),
        sizing=frozenset(_mentioned([entry.value.get(key) for key in (*_LAUNCH_KEYS, "scratch")])),
    )
    code: dict[str, Any] = {"template": source, "instantiation": name, "plain": plain}
    scratch = Constraint(
        "scratch memory has no negative size, and is not beyond any machine",
        lambda params, shape, _: all(map(_is_possible, given.scratch_sizes(params, shape).values())),
    )
    if is_kernel:
        return _launched(entry, given, scratch, code)
    return entry.family("cuda" if is_cuda else "cpu", [scratch], dims=given.dims, **code)


def _source(entry: FamilyEntry) -> tuple[Path, str | None, bool]:
    """The file, the text that stands in for its own, and whether it is CUDA.

    A text takes the name of the Python file that holds it, and its lines there, so that messages point to those.
    """
    if "source" in entry.value:
        if (source := entry.file("source")).suffix not in _SUFFIXES:
            raise entry["source"].error(f"must end in one of {', '.join(_SUFFIXES)}")
        return source, None, source.suffix in CUDA_SUFFIXES
    if not isinstance(text := entry.value["text"], str):
        raise entry["text"].error("must be C++ or CUDA in one string, so join several with +")
    places = (
        (name, node.lineno)
        for name, python in ((Path(entry.path).name, entry.source.text), *entry.source.modules)
        for node in ast.walk(tree_of(python))
        if isinstance(node, ast.Constant) and node.value == text
    )
    name, line = next(places, ("text", 1)) if entry.folder else ("text", 1)
    is_cuda = "__global__" in code_of(text) or re.search(r'#\s*include\s*".*\.cuh?"', text)
    return (entry.folder or Path()) / name, "\n" * (line - 1) + text, bool(is_cuda)


def _mentioned(value: object) -> list[str]:
    """The names that the functions and the expressions in a value take."""
    if isinstance(value, dict | list | tuple):
        return [name for each in (value.values() if isinstance(value, dict) else value) for name in _mentioned(each)]
    if inspect.isfunction(value):
        return list(inspect.signature(value).parameters)
    return re.findall(r"\w+", value) if isinstance(value, str) else []


def _is_possible(scratch_size: Sequence[int]) -> bool:
    return min(scratch_size, default=0) >= 0 and math.prod(scratch_size) <= _MOST_SCRATCH_ELEMENTS


def _launched(entry: FamilyEntry, given: PlainArguments, scratch: Constraint, code: dict[str, Any]) -> Family:
    """A CUDA kernel also has a grid, a block and dynamic shared memory, for any variant and shape."""
    if missing := [key for key in ("block", "grid") if key not in entry.value]:
        raise entry.error(f"is a CUDA kernel, so it needs {missing[0]!r}, as in lambda n: (n,)")
    grid, block, shared = _extent(entry, "grid", 3), _extent(entry, "block", 3), _extent(entry, "shared_bytes", 1)

    def dims(params: Params, shape: Shape) -> Sequence[int]:
        launch = (*grid(params, shape), *block(params, shape), *shared(params, shape))
        return [*launch, *(each.nbytes(shape) for each in entry.declared.tensors), *given.dims(params, shape)]

    def footprint(params: Params, shape: Shape) -> Footprint:
        return Footprint(1, math.prod(block(params, shape)), *shared(params, shape))

    limits = (
        scratch,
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
        # Not int, which the export of a library cannot follow when it traces this with symbolic sizes.
        return (*map(math.floor, sizes), *[1] * (most - len(sizes)))

    if not callable(entry.value):
        constant = checked(entry.value)
        return lambda params, shape: constant
    formula = family.formula(entry)
    return lambda params, shape: checked(formula(params, shape))


def _is_within(sizes: Sequence[int], largest: Sequence[int], in_all: float = math.inf) -> bool:
    return all(1 <= size <= limit for size, limit in zip(sizes, largest, strict=True)) and math.prod(sizes) <= in_all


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
