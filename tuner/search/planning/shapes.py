"""The shapes and ranges to tune, from what was typed, listed in files, recorded, or named as a suite."""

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


def gather(
    op: "Op", typed: Iterable[str], files: Iterable[Path], suites: Iterable[str], remark: Remark
) -> list[Wanted]:
    """Lists each shape once: first the typed ones, then those in files by time spent, and then those of the suites."""
    spent: dict[Wanted, float] = {}
    for path in files:
        reader = _Reader(op, path, op)
        for shape, listed in reader.shapes(iterate_shapes(path, *_axes(op), remark)):
            spent[shape] = spent.get(shape, 0) + listed.time_us
            if len(spent) > MOST_SHAPES:
                raise InputError(f"{path}, line {listed.line}: {TOO_MANY}")
        if not reader.known:
            raise InputError(f"{path}: none of its rows is of {op.name} in {op.precision.name}")
        if reader.skipped:
            remark(f"{path}: rows that are not {op.name} in {op.precision.name} were passed over: {reader.skipped}")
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
    first = _Reader(default, path, default)
    for wanted, listed in first.shapes(iterate_shapes(path, *_axes(default), remark)):
        yield default, wanted, listed
    others = sorted(first.named - {(op.name, op.precision.name) for op in ops})
    if others and on_others:
        on_others(f"{path}: rows of other ops, such as {' in '.join(others[0])[:60]}, were passed over")
    for op in ops:
        if op is not default and (op.name, op.precision.name) in first.named:
            rows = iterate_shapes(path, *_axes(op), lambda text: None)  # the first reading has made the remarks
            yield from ((op, wanted, listed) for wanted, listed in _Reader(op, path, default).shapes(rows))


def _axes(op: "Op") -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The op's required axes, and its optional ones."""
    return op.axes.required, op.axes[len(op.axes.required) :]


class _Reader:
    """Turns the rows of one file into shapes of one op."""

    def __init__(self, op: "Op", path: Path, default: "Op") -> None:
        self._op, self._path, self._default = op, path, default
        self.known: dict[str, list[Wanted]] = {}  # by their text, so that a repeated row is parsed once
        self.skipped = 0  # rows of another op or dtype
        self.named: set[tuple[str, str]] = set()  # the op and dtype of every row so far

    def shapes(self, rows: Iterable[Listed]) -> Iterator[tuple[Wanted, Listed]]:
        op, default = self._op, self._default
        for listed in rows:
            named = (listed.op or default.name, listed.dtype or default.precision.name)
            self.named.add(named)
            if named != (op.name, op.precision.name):
                self.skipped += 1
                continue
            try:
                for shape in self.known.get(listed.shape) or self._parse(listed):
                    yield shape, listed
            except InputError:
                if not may_be_shared(listed.op):
                    raise
                del self.known[listed.shape]
                self.skipped += 1  # the row has the axes of another op of the same name

    def _parse(self, listed: Listed) -> Iterator[Wanted]:
        shapes = self.known[listed.shape] = []
        try:
            for shape in parse_shapes_and_ranges(self._op.axes, listed.shape):
                shapes.append(shape)
                yield shape
        except InputError as error:
            raise InputError(f"{self._path}, line {listed.line}: {error}") from None
