"""The shapes and ranges to tune, from what was typed, listed in files, recorded, or named as a suite."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.store.shape_lists import Listed, Remark, iterate_shapes
from tuner.variants.errors import InputError, choose
from tuner.variants.ops.catalog import may_be_shared
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.shape_range import ShapeRange, parse_shapes_and_ranges

if TYPE_CHECKING:
    from tuner.variants.spec.op import Op

MOST_SHAPES = 1000  # a range counts as one
TOO_MANY = f"there are more shapes than the limit of {MOST_SHAPES:,}"

Wanted = Shape | ShapeRange
OpName = tuple[str, str]  # with the dtype


def gather(
    op: "Op", typed: Iterable[str], files: Iterable[Path], suites: Iterable[str], remark: Remark
) -> list[Wanted]:
    """Lists each shape once: first the typed ones, then those in files by time spent, and then those of the suites."""
    spent: dict[Wanted, float] = {}
    for path in files:
        passed_over, is_empty = Counter[OpName](), True
        for _, shape, listed in _rows_of(op, path, op, remark, passed_over):
            is_empty = False
            spent[shape] = spent.get(shape, 0) + listed.time_us
            if len(spent) > MOST_SHAPES:
                raise InputError(f"{path}, line {listed.line}: {TOO_MANY}")
        if is_empty:
            raise InputError(f"{path}: none of its rows is of {op.name} in {op.precision.name}")
        if skipped := passed_over.total():
            remark(f"{path}: rows that are not {op.name} in {op.precision.name} were passed over: {skipped}")
    shapes = [shape for text in typed for shape in parse_shapes_and_ranges(op.axes, text)]
    shapes += sorted(spent, key=lambda shape: -spent[shape])
    shapes += [Shape.parse(op.axes, text) for suite in suites for text in choose("suite", suite, op.suites)]
    shapes = list(dict.fromkeys(shapes))
    if len(shapes) > MOST_SHAPES:
        raise InputError(f"{len(shapes):,} shapes are more than the limit of {MOST_SHAPES:,}")
    return shapes


def rows_in(
    path: Path, ops: Sequence["Op"], default: "Op", remark: Remark | None = None, on_others: Remark | None = None
) -> Iterator[tuple["Op", Wanted, Listed]]:
    """Yields the file's rows of these ops. A row that names no op or dtype has the default's. There is no limit.

    `on_others` is told if there are rows of other ops. The file is read once for each op that it names, because it
    may have a column for each axis.
    """
    passed_over, by_name = Counter[OpName](), {(op.name, op.precision.name): op for op in ops}
    yield from _rows_of(default, path, default, remark, passed_over)
    if on_others and (others := passed_over.keys() - by_name):
        on_others(f"{path}: rows of other ops, such as {' in '.join(min(others))[:60]}, were passed over")
    for name, op in by_name.items():
        if op is not default and name in passed_over:  # the first reading has made the remarks
            yield from _rows_of(op, path, default, lambda text: None, Counter())


def _rows_of(
    op: "Op", path: Path, default: "Op", remark: Remark | None, passed_over: Counter[OpName]
) -> Iterator[tuple["Op", Wanted, Listed]]:
    """Counts in `passed_over` the rows of each other op or dtype."""
    known: dict[str, list[Wanted]] = {}  # by their text, so that a repeated row is parsed once
    columns, required = [axis.lower() for axis in op.axes], len(op.axes.required)
    for listed in iterate_shapes(path, columns[:required], columns[required:], remark):
        name, shapes = (listed.op or default.name, listed.dtype or default.precision.name), []
        try:
            if name == (op.name, op.precision.name):
                for shape in known.get(listed.shape) or parse_shapes_and_ranges(op.axes, listed.shape):
                    shapes.append(shape)
                    yield op, shape, listed
                known[listed.shape] = shapes
                continue
        except InputError as error:
            if not may_be_shared(listed.op):  # or else the row has the axes of another op of the same name
                raise InputError(f"{path}, line {listed.line}: {error}") from None
        passed_over[name] += 1
