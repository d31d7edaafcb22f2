"""Decides which rows a library holds, and builds it."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tuner.library.choices import Branch, Chooser, Leaf, machines_for
from tuner.library.functions import Function, built_in_functions
from tuner.library.own_functions import own_cases, own_function
from tuner.library.source import Entry, Source
from tuner.runtime.table_ops import TableOps
from tuner.store.rows import Row
from tuner.values import Accuracy
from tuner.variants.build.flags import target_flags
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import TRANSLATION_UNIT, Recipe
from tuner.variants.errors import InputError, KernelError, MachineError
from tuner.variants.load import archive
from tuner.variants.ops.custom.op import CustomOp
from tuner.variants.ops.registry import in_dtype
from tuner.variants.spec.op import Op
from tuner.variants.spec.targets import CPU_TARGETS, get_target, host_target

LIBRARY, HEADER = "libtuned.so", "tuned.h"
_FOLDER = Path(__file__).parent
_PARTIAL = "its op file does something with a size that cannot be restated in C, so some of its range is not served"


class Library(NamedTuple):
    files: dict[str, bytes]
    functions: list[str]
    left_out: dict[Row, str]  # with the reason
    narrowed: dict[Row, str]


def library_of(rows: Sequence[Row], table: Sequence[Row], accuracy: Accuracy) -> Library:
    """`rows` are some of the `table`, which defines users' ops.

    An op gets its functions even if no row of it has a kernel, so that a program links whatever has won.
    """
    ops, source, library = TableOps(table), Source(), Library({}, [], {}, {})
    by_op: dict[Op, list[Row]] = defaultdict(list)
    for row in rows:
        try:
            if row.kind == "triton":
                raise InputError("it is a config of a Triton kernel, which needs Python")
            op = in_dtype(ops.named(row.op), row.dtype)
            if op.is_built_in == archive.has_op_file(row.binary):
                raise InputError("an op of your own has the name of this built-in op")
            its_rows = by_op[op]
            _require_portable(row, op)
            its_rows.append(row)
        except (InputError, KernelError, MachineError) as error:
            library.left_out[row] = str(error)
    for op in sorted(by_op, key=lambda op: (op.is_built_in, op.name, op.precision.name)):
        _add(op, by_op[op], accuracy, source, library)
    library.files.update({LIBRARY: _built(source), HEADER: source.header().encode()})
    return library


def _require_portable(row: Row, op: Op) -> None:
    target = get_target(row.target)
    if row.device not in ("cpu", "cuda") or (row.device == "cpu" and not target.runs(_plainest_cpu())):
        raise InputError(f"it is built for {row.target}, and the library is for this machine's kind of CPU")
    if row.binary is None or row.variant == op.baseline_variant.id:
        return  # it stays, so that the shapes at which torch won are not served
    if archive.kind_of(row.binary) == "python":
        members = archive.unpack(row.binary)[1]
        if archive.DRIVER in members or archive.SHARED_LIBRARY not in members:
            raise InputError("its kernel needs Python")
        if archive.needed_torch(row.binary):
            raise InputError("its kernel is an extension, and needs torch")


def _add(op: Op, rows: list[Row], accuracy: Accuracy, source: Source, library: Library) -> None:
    functions: list[Function] = [own_function(op)] if isinstance(op, CustomOp) else list(built_in_functions(op))
    functions = [each for each in functions if each.name not in library.functions]  # a user's op keeps its name
    chooser, machines = Chooser(op, rows, accuracy), machines_for(rows)
    trees = {order: {each: chooser.tree(*each, order) for each in machines} for order in {x.order for x in functions}}
    used = {index for each in trees.values() for tree in each.values() for index in _rows_in(tree)}
    entries: dict[int, Entry] = {}
    for index, row in enumerate(rows):
        if index not in used:
            has_function = bool(functions) and all(row.shape.get(x, 1) == 1 for x in op.axes[len(op.axes.required) :])
            reason = (
                chooser.reason_at_own_shape(row, functions[0].order) if has_function else "no C function reaches it"
            )
            library.left_out[row] = reason
            continue
        cases, is_partial = own_cases(op, row) if isinstance(op, CustomOp) else (None, False)
        entries[index] = Entry(row, cases)
        library.narrowed.update({row: _PARTIAL} if is_partial else {})
    for function in functions:
        source.add(function, entries, trees[function.order])
        library.functions.append(function.name)


def _rows_in(tree: Branch | Leaf) -> Iterator[int]:
    if isinstance(tree, Branch):
        yield from (*_rows_in(tree.below), *_rows_in(tree.above))
    else:
        yield from (index for index, _ in tree)


def _plainest_cpu() -> str:
    return [name for name in CPU_TARGETS if host_target().runs(name)][-1]


def _built(source: Source) -> bytes:
    target = CPU_TARGETS[_plainest_cpu()]
    with tempfile.TemporaryDirectory(prefix="tuner-") as folder:
        for name, kernel in source.kernels.items():
            (Path(folder) / name).write_bytes(kernel)
        files = {path.name: path.read_text(encoding="utf-8") for path in _FOLDER.glob("*.h")}
        files |= {HEADER: source.header(), TRANSLATION_UNIT: source.unit(Path(folder))}
        # Without contraction, a traced formula rounds as Python does.
        flags = "-std=c++17", *target_flags(target), "-ffp-contract=off", f"-Wl,-soname,{LIBRARY}", "-lgomp"
        return build(Recipe(target, files, flags))
