"""The shapes to tune, from what was typed, listed in files, recorded, or named as a suite."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.store.shape_lists import Listed, Remark, iterate_shapes, read_shapes
from tuner.variants.errors import InputError, choose
from tuner.variants.ops.catalog import may_be_shared
from tuner.variants.spec.shape import Shape

if TYPE_CHECKING:
    from tuner.variants.spec.op import Op

MOST_SHAPES = 1000
TOO_MANY = f"there are more shapes than the limit of {MOST_SHAPES:,}"


def gather(op: "Op", typed: Iterable[str], files: Iterable[Path], suites: Iterable[str], remark: Remark) -> list[Shape]:
    """Lists each shape once: first the typed ones, then those in files by time spent, and then those of the suites."""
    spent: dict[Shape, float] = {}
    for path in files:
        reader = _Reader(op, path)
        for shape, listed in reader.shapes(iterate_shapes(path, *_axes(op), remark)):
            spent[shape] = spent.get(shape, 0) + listed.time_us
            if len(spent) > MOST_SHAPES:
                raise InputError(f"{path}, line {listed.line}: {TOO_MANY}")
        if not reader.known:
            raise InputError(f"{path}: none of its rows is of {op.name} in {op.precision.name}")
        if reader.skipped:
            remark(f"{path}: rows that are not {op.name} in {op.precision.name} were passed over: {reader.skipped}")
    shapes = [shape for text in typed for shape in Shape.parse_all(op.axes, text)]
    shapes += sorted(spent, key=lambda shape: -spent[shape])
    shapes += [Shape.parse(op.axes, text) for suite in suites for text in choose("suite", suite, op.suites)]
    shapes = list(dict.fromkeys(shapes))
    if len(shapes) > MOST_SHAPES:
        raise InputError(f"{len(shapes):,} shapes are more than the limit of {MOST_SHAPES:,}")
    return shapes


def uses_in(op: "Op", path: Path, remark: Remark | None = None) -> list[tuple[Shape, str, float]]:
    """Returns the shape, device and time of each row that is of this op and dtype. MOST_SHAPES does not apply."""
    reader, rows = _Reader(op, path), read_shapes(path, *_axes(op), remark)
    return [(shape, listed.device, listed.time_us) for shape, listed in reader.shapes(rows)]


def _axes(op: "Op") -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The op's required axes, and its optional ones."""
    return op.axes.required, op.axes[len(op.axes.required) :]


class _Reader:
    """Turns the rows of one file into shapes of one op."""

    def __init__(self, op: "Op", path: Path) -> None:
        self._op, self._path = op, path
        self.known: dict[str, list[Shape]] = {}  # by their text, so that a repeated row is parsed once
        self.skipped = 0  # rows of another op or dtype

    def shapes(self, rows: Iterable[Listed]) -> Iterator[tuple[Shape, Listed]]:
        op = self._op
        for listed in rows:
            if listed.op not in ("", op.name) or listed.dtype not in ("", op.precision.name):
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

    def _parse(self, listed: Listed) -> Iterator[Shape]:
        shapes = self.known[listed.shape] = []
        try:
            for shape in Shape.parse_each(self._op.axes, listed.shape):
                shapes.append(shape)
                yield shape
        except InputError as error:
            raise InputError(f"{self._path}, line {listed.line}: {error}") from None
