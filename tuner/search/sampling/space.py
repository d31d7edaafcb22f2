"""A search space, held as the list of its legal points.

A *point* is one variant's parameters, a *level* is one value of a parameter, and a *row* is a point's index.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Level = int | str | None  # None: the point's family has no such parameter
Point = Mapping[str, Level]
Codes = NDArray[np.int32]


@dataclass(frozen=True)
class Prior:
    """Times from another shape, device or source. Its points need not be in the space, nor have its parameters."""

    points: Sequence[Point]
    times: Sequence[float | None]  # None: it failed
    weight: float = 1.0


@dataclass(frozen=True)
class Space:
    """It keeps only the parameters that have more than one level."""

    names: tuple[str, ...]
    levels: tuple[tuple[Level, ...], ...]  # of each parameter: numbers in order, then words, then None
    codes: Codes  # [parameter, row]: an index into `levels`

    @classmethod
    def of(cls, points: Sequence[Point]) -> "Space":
        names = dict.fromkeys(name for point in points for name in point)
        return cls.of_columns({name: [point.get(name) for point in points] for name in names}, len(points))

    @classmethod
    def of_columns(cls, columns: Mapping[str, Sequence[Level]], size: int) -> "Space":
        levels = {name: tuple(sorted(set(values), key=_order)) for name, values in columns.items()}
        levels = {name: values for name, values in levels.items() if len(values) > 1}
        codes = np.zeros((len(levels), size), np.int32)
        for axis, (name, values) in enumerate(levels.items()):
            indices = {value: index for index, value in enumerate(values)}
            codes[axis] = [indices[value] for value in columns[name]]
        return cls(tuple(levels), tuple(levels.values()), codes)

    def __len__(self) -> int:
        return int(self.codes.shape[1])

    def point(self, row: int) -> dict[str, Level]:
        return {
            name: levels[code] for name, levels, code in zip(self.names, self.levels, self.codes[:, row], strict=True)
        }

    def encode(self, point: Point) -> Codes:
        """The index of the nearest level of each parameter, or −1 where no level is near the point's value."""
        return np.array(
            [_nearest_level(levels, point.get(name)) for name, levels in zip(self.names, self.levels, strict=True)],
            np.int32,
        )

    def mismatches(self, codes: Codes) -> NDArray[np.int16]:
        """For each row, how many parameters differ from the coded point."""
        total = np.zeros(len(self), np.int16)
        for column, code in zip(self._compact, codes.tolist(), strict=True):
            if code >= 0:
                total += column != code
        return total

    @cached_property
    def _compact(self) -> list[NDArray[np.unsignedinteger]]:
        return [
            column.astype(np.min_scalar_type(len(levels)))
            for column, levels in zip(self.codes, self.levels, strict=True)
        ]


def is_power_of_two(level: Level) -> bool:
    return isinstance(level, int) and level > 0 and level.bit_count() == 1


def _order(level: Level) -> tuple[int, int, str]:
    """The sort key that puts numbers first, then words, then None."""
    if isinstance(level, int):
        return 0, level, ""
    if isinstance(level, str):
        return 1, 0, level
    return 2, 0, ""


def _nearest_level(levels: tuple[Level, ...], value: Level) -> int:
    if value in levels:
        return levels.index(value)
    if not isinstance(value, int):
        return -1
    gaps = [(abs(level - value), index) for index, level in enumerate(levels) if isinstance(level, int)]
    return min(gaps)[1] if gaps else -1
