"""An op's named axes, and the ways people write them."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral

from tuner.values import LARGEST_SIZE, Sizes
from tuner.variants.errors import InputError

_TIMES = re.compile(r"(?:(?<!\s)\s+)?[xX×✕*]\s*")  # the look-behind keeps a long run of spaces from taking minutes
_NAMED_SIZE = r"([A-Za-z_][A-Za-z0-9_]{0,63})\s*=\s*([0-9]{1,18})(?![^\s,])"


class Axes(tuple[str, ...]):
    """An op's axes in order. The last `optional` of them default to 1, and are left out when they are 1."""

    optional: int

    def __new__(cls, names: Iterable[str], optional: int = 0) -> "Axes":
        axes = super().__new__(cls, names)
        axes.optional = optional
        return axes

    @property
    def required(self) -> tuple[str, ...]:
        return self[: len(self) - self.optional]


@dataclass(frozen=True, eq=False)
class Shape(Mapping[str, int]):
    """A size for each axis, in the op's order."""

    axes: Axes
    sizes: tuple[int, ...]

    @classmethod
    def of(cls, axes: Axes, sizes: Mapping[str, object], smallest: int = 1) -> "Shape":
        if not set(axes.required) <= set(sizes) <= set(axes):
            raise InputError(f"the axes are {', '.join(axes)}, not {', '.join(sizes) or 'none'}")
        checked = []
        for axis in axes:
            size = sizes.get(axis, 1)
            if isinstance(size, bool) or not isinstance(size, Integral) or not smallest <= int(size) <= LARGEST_SIZE:
                raise InputError(f"{axis} must be a whole number from {smallest} to {LARGEST_SIZE:,}, not {size!r}")
            checked.append(int(size))
        return cls(axes, tuple(checked))

    @classmethod
    def parse(cls, axes: Axes, text: str) -> "Shape":
        """Parses sizes in the op's order, as in `8x2048`, or named sizes in any order, as in `n=2048 batch=8`."""
        if "=" in text:
            shape, *others = itertools.islice(cls.parse_each(axes, text), 2)
            if others:
                raise InputError(f"shape {shown(text)} is more than one shape")
            return shape
        parts = _TIMES.split(unicodedata.normalize("NFKC", text).strip())
        if not len(axes.required) <= len(parts) <= len(axes) or not all(
            re.fullmatch(r"[0-9]{1,18}", part) for part in parts
        ):
            more = "".join(f", and perhaps {axis}" for axis in axes[len(axes.required) :])
            wanted = f"{len(axes.required)} whole numbers joined by x{more}"
            raise InputError(f"shape {shown(text)} is not {' x '.join(axes.required)}: {wanted}")
        return cls._from_typed(axes, dict(zip(axes, map(int, parts), strict=False)), text)

    @classmethod
    def parse_all(cls, axes: Axes, text: str) -> list["Shape"]:
        return list(cls.parse_each(axes, text))

    @classmethod
    def parse_each(cls, axes: Axes, text: str) -> Iterator["Shape"]:
        """Parses shapes that are separated by spaces, one at a time. There may also be spaces around each x or =."""
        for written in written_shapes(text):
            if isinstance(written, dict):
                yield cls._from_typed(axes, written, text)
                continue
            try:
                yield cls.parse(axes, written)
            except InputError:
                if "=" not in text:
                    cls.parse(axes, text)  # raises, quoting what was typed
                raise

    @classmethod
    def _from_typed(cls, axes: Axes, sizes: Mapping[str, int], text: str) -> "Shape":
        spelled = {axis.lower(): axis for axis in axes}
        try:
            return cls.of(axes, {spelled.get(name.lower(), name): size for name, size in sizes.items()})
        except InputError as error:
            raise InputError(f"shape {shown(text)}: {error}") from None

    @property
    def key(self) -> Sizes:
        """What the trial log and the table know the shape by."""
        return Sizes(self)

    def with_sizes(self, **sizes: int) -> "Shape":
        return Shape.of(self.axes, {**self, **sizes})

    def __getitem__(self, axis: str) -> int:
        if axis not in self.axes:
            raise KeyError(axis)
        return self.sizes[self.axes.index(axis)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.axes[: len(self)])

    def __len__(self) -> int:
        count = len(self.axes)
        while count > len(self.axes) - self.axes.optional and self.sizes[count - 1] == 1:
            count -= 1
        return count

    def __hash__(self) -> int:
        return hash(frozenset(zip(self, self.sizes, strict=False)))

    def __str__(self) -> str:
        return "x".join(map(str, self.sizes[: len(self)]))


def written_shapes(text: str) -> Iterator[str | dict[str, int]]:
    """Splits a text into shapes without knowing the op. Each is a word such as `8x2048`, or sizes by axis name.

    A shape of named sizes ends where one of its axes is named again.
    """
    if "=" not in text:
        yield from _TIMES.sub("x", text).split() or [text]
        return
    sizes: dict[str, int] = {}
    for found in re.finditer(rf"{_NAMED_SIZE}|[^\s,]+", text):
        axis = found[1] or ""
        if not axis and "=" in found[0]:
            raise InputError(f"shape {shown(text)}: {shown(found[0])} is not an axis and its size, as in n=2048")
        if sizes and (not axis or axis.lower() in map(str.lower, sizes)):
            yield sizes
            sizes = {}
        if axis:
            sizes[axis] = int(found[2])
        else:
            yield found[0]
    if sizes:
        yield sizes


def shown(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:60] + "…")
