"""Writes the header, and the C++ that holds the library's data. calling.h declares the types of that data."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from tuner.library.choices import Branch, Leaf, Machine
from tuner.library.functions import Case, Function, Parameter
from tuner.runtime.lookup import CHECKED_THREADS
from tuner.store.rows import Row
from tuner.variants.load import archive
from tuner.variants.load.kernel import _ALIGNMENT_OF_NEW_MEMORY
from tuner.variants.load.reach import uses_other_code
from tuner.variants.spec.precision import dtype_name
from tuner.variants.spec.targets import cuda_target

_SCALARS = {"float": "double", "int": "int64_t", "bool": "int"}
_ELEMENTS = {"float32": "float", "float64": "double", "bool": "uint8_t"}  # C has no type for the shorter floats
_CAPABILITIES = range(50, 200)


class Entry(NamedTuple):
    row: Row
    cases: Sequence[Case] | None  # None if they are the function's


class Source:
    def __init__(self) -> None:
        self.kernels: dict[str, bytes] = {}
        self._names: dict[str, str] = {}  # of the definitions that several parts may share, by their text
        self._nodes: list[int] = []
        self._offsets: dict[tuple[int, ...], int] = {}
        self._prototypes: list[str] = []
        self._bodies: list[str] = []
        self._functions: list[str] = []
        self._most = 8  # the length of the longest list in a case, and of the sizes

    def header(self) -> str:
        text = Path(__file__).with_name("tuned.h").read_text(encoding="utf-8")
        return text.replace("/* The functions. */\n", "\n".join(self._prototypes))

    def unit(self, folder: Path) -> str:
        """`folder` holds the kernels."""
        lines = [f"constexpr int kMost = {self._most};", '#include "calling.h"', ""]
        for name in self.kernels:
            included = f".pushsection .rodata\n{name}: .incbin {_text(str(folder / name))}\n{name}_end:\n.popsection"
            lines += [f"asm({_text(included)});", f'extern "C" TUNED_HIDDEN const char {name}[], {name}_end[];']
        lines += ["namespace tuned {", f"const int64_t kNodes[] = {_braced([*self._nodes, 0])};"]
        lines += [text.replace("@", name, 1) for text, name in self._names.items()]
        lines += [f"const Function* const kFunctions[] = {_braced([*self._functions, 'nullptr'])};", "}"]
        return "\n".join([*lines, *self._bodies, ""])

    def add(
        self, function: Function, entries: Mapping[int, Entry], trees: Mapping[tuple[Machine, int], Branch | Leaf]
    ) -> None:
        """A leaf refers to the entries by their keys."""
        op, parameters = function.op, [function.parameters[at] for at in function.buffers]
        tensors = [x for x in parameters if isinstance(x.type, torch.dtype)]
        rows = [
            self._entry(function, entries[at]) if at in entries else "{}" for at in range(max(entries, default=0) + 1)
        ]
        roots = [_braced([f"&{self._machine(at)}", count, self._root(tree)]) for (at, count), tree in trees.items()]
        buffers = [
            _braced([_text(x.name), *map(int, (x.is_output, x.is_mutated, x.is_zeroed, x.is_optional))])
            for x in tensors
        ]
        inputs, alarms = sum(not x.is_output for x in tensors), map(function.alarms.get, ("cpu", "cuda"))
        fields = (
            *(_text(function.name), len(op.axes.required), len(tensors), int(not op.is_built_in)),
            _braced(
                f"{{{inputs + x.output}, {x.dtype.itemsize}, {x.dtype.is_floating_point:d}}}" if x else "{}"
                for x in alarms
            ),
            self._named(f"const Buffer @[] = {_braced(buffers)};"),
            self._named(f"const Entry @[] = {_braced(rows)};"),
            self._named(f"const Tree @[] = {_braced([*roots, '{}'])};"),
        )
        self._functions.append("&" + (data := self._named(f"const Function @ = {_braced(fields)};")))
        self._declare(function, data)

    def _declare(self, function: Function, data: str) -> None:
        """The header names the parameters only in comments, because a user's name may be a keyword or a macro."""
        axes = function.op.axes
        listed = [("int64_t", f"s{at}", axis) for at, axis in enumerate(axes.required)]
        listed += [(_type(x), f"x{at}", _about(x)) for at, x in enumerate(function.parameters) if not x.is_absent]
        lines = [f"    {f'{kind},':<16}/* {_comment(about)} */" for kind, _, about in listed]
        self._prototypes.append("\n".join([f"TUNED_API int {function.name}(", *lines, "    const tuned_options*);\n"]))
        sizes = [f"s{at}" if axis in axes.required else 1 for at, axis in enumerate(axes)]
        buffers = [_as_buffer(function.parameters[at], f"x{at}") for at in function.buffers]
        named = "".join(f"{kind} {name}, " for kind, name, _ in listed)
        self._bodies.append(
            f"int {function.name}({named}const tuned_options* how) {{\n"
            f"  const int64_t sizes[] = {_braced(sizes)};\n  void* buffers[] = {_braced(buffers)};\n"
            f"  return tuned::call(tuned::{data}, sizes, buffers, how);\n}}"
        )

    def _entry(self, function: Function, entry: Entry) -> str:
        (row, cases), op = entry, function.op
        assert row.binary is not None
        binary = archive.unpack(row.binary)[1][archive.SHARED_LIBRARY] if row.kind == "python" else row.binary
        name = f"kernel_{hashlib.sha256(binary).hexdigest()[:32]}"
        self.kernels[name] = binary
        lines = []
        for condition, *lists in function.cases[row.device] if cases is None else cases:
            self._most = max(self._most, *map(len, lists))
            fills = (
                f"fill(plan.{field}, {_braced(each)});" for field, each in zip(Case._fields[1:], lists, strict=True)
            )
            lines.append(f"  if ({condition}) {{\n    {' '.join(fills)}\n    return true;\n  }}\n")
        plan = self._named(f"bool @(const int64_t* s, Plan& plan) {{\n{''.join(lines)}  return false;\n}}")
        kernel = self._named(f"Kernel @({name}, {name}_end);")
        if op.is_built_in:
            return _braced([_text(row.variant), f"&{kernel}", plan, 1, 1, "nullptr"])
        # As the runtime has it: see `Kernel._plan_of_own_kernel`.
        of_outputs = _ALIGNMENT_OF_NEW_MEMORY[row.device]
        of_inputs = op.signature.alignment if CHECKED_THREADS in row.serves else of_outputs
        turns = self._named(f"Turns @;  // of {'all ops' if uses_other_code(op, row.binary) else f'the op {op.name}'}")
        return _braced([_text(row.variant), f"&{kernel}", plan, of_inputs, of_outputs, f"&{turns}"])

    def _machine(self, machine: Machine) -> str:
        kind, name, target = machine
        if kind == "cpu":
            tests = [f'__builtin_cpu_supports("{flag.removeprefix("-m")}")' for flag in target.flags]
            runs, name = " && ".join(tests) or "true", name.removesuffix(re.findall(r" \(\w+\)$|$", name)[0])
        else:
            runs = " || ".join(f"capability == {x}" for x in _CAPABILITIES if cuda_target(x).runs(target.name))
        fields = int(kind == "cuda"), _text(name), f"[](int capability) -> bool {{ return {runs}; }}"
        return self._named(f"Machine @ = {_braced(fields)};")

    def _root(self, tree: Branch | Leaf) -> int:
        """Lays the tree out in `kNodes`, and returns its offset there."""
        if isinstance(tree, Branch):
            node: tuple[int, ...] = tree.axis, tree.least_above, self._root(tree.below), self._root(tree.above)
        else:
            node = -1, len(tree), *(number for choice in tree for number in choice)
        if node not in self._offsets:
            self._offsets[node] = len(self._nodes)
            self._nodes += node
        return self._offsets[node]

    def _named(self, definition: str) -> str:
        """The first @ in the definition stands for its name."""
        return self._names.setdefault(definition, f"part_{len(self._names)}")


def _type(x: Parameter) -> str:
    if isinstance(x.type, str):
        return _SCALARS[x.type]
    name = dtype_name(x.type)
    element = _ELEMENTS.get(name, "void" if x.type.is_floating_point else f"{name}_t")
    return f"{'' if x.is_output or x.is_mutated else 'const '}{element}*"


def _about(x: Parameter) -> str:
    if isinstance(x.type, str):
        return x.name
    role = "written" if x.is_output else "read and written" if x.is_mutated else "read"
    role += ", or null" if x.is_optional else ""
    return f"{x.name}: {x.about or 1}{f', {dtype_name(x.type)}' if 'void' in _type(x) else ''}; {role}"


def _as_buffer(x: Parameter, name: str) -> str:
    if isinstance(x.type, str):
        return f"tuned::in_place_of_address({f'int64_t({name} != 0)' if x.type == 'bool' else name})"
    return "nullptr" if x.is_absent else f"(void*){name}"


def _braced(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def _text(text: str) -> str:
    """A string literal, for C++ and for the assembler."""
    kept = (
        chr(x) if 32 <= x < 127 and x not in b'"\\?' else f"\\{x:03o}" for x in text.encode(errors="surrogateescape")
    )
    return f'"{"".join(kept)}"'


def _comment(text: str) -> str:
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|[^ -~]", " ", text)
