"""The geometry of a plot. A template draws it, so that all text is escaped in one place."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

RIGHT, TOP, BOTTOM = 24, 12, 40  # margins in pixels
HALF_WIDTH, FULL_WIDTH = 448, 912  # of a plot, in a window that is 960 pixels wide
_TICK_GAP = 0.18  # the least distance between two ticks of a logarithmic axis, as a share of its length
_FRACTIONS = (*(each / 2 for each in range(3, 20)), *(each / 10 for each in range(11, 100)))
_ROUNDEST_FIRST = (1, 5, 2, 3, 4, 6, 8, 7, 9, *_FRACTIONS)

T = TypeVar("T")
K = TypeVar("K")


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    label: str
    style: str = ""


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    logarithmic: bool = False

    def fraction(self, value: float) -> float:
        """How far along the axis the value lies, from 0 to 1."""
        scale = math.log if self.logarithmic else float
        return (scale(min(max(value, self.low), self.high)) - scale(self.low)) / (scale(self.high) - scale(self.low))


@dataclass
class Plot:
    title: str
    x_axis: Axis
    y_axis: Axis
    dots: list[Dot]
    line: list[tuple[float, float]] = field(default_factory=list)
    marks: list[tuple[float, float, float, float]] = field(default_factory=list)  # short lines, each from x, y to x, y
    gate: float | None = None  # the x of the vertical line that marks the accuracy limit
    width: int = HALF_WIDTH
    height: int = 250
    left: int = 62  # the margin that holds the labels of the y axis

    def x(self, value: float) -> float:
        return round(self.left + self.x_axis.fraction(value) * (self.width - self.left - RIGHT), 1)

    def y(self, value: float) -> float:
        return round(self.height - BOTTOM - self.y_axis.fraction(value) * (self.height - TOP - BOTTOM), 1)


def grouped(items: Iterable[T], group_of: Callable[[T], K]) -> dict[K, list[T]]:
    """The groups and their members keep the order of the items."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(group_of(item), []).append(item)
    return groups


def log_axis(title: str, values: Sequence[float], label: Callable[[float], str], margin: float = 1.08) -> Axis:
    """A logarithmic axis. Its ticks are the roundest numbers that leave room for each other's labels."""
    axis = Axis(title, min(values) / margin, max(values) * margin, [], logarithmic=True)
    decades = range(math.floor(math.log10(axis.low)), math.floor(math.log10(axis.high)) + 1)
    ticks: list[float] = []
    for tick in (step * 10.0**decade for step in _ROUNDEST_FIRST for decade in decades):
        has_room = all(abs(axis.fraction(tick) - axis.fraction(other)) >= _TICK_GAP for other in ticks)
        if axis.low <= tick <= axis.high and has_room:
            ticks.append(tick)
    return replace(axis, ticks=[(tick, label(tick)) for tick in sorted(ticks)])


def count_axis(title: str, first: int, last: int) -> Axis:
    """A linear axis of whole numbers, with up to nine ticks."""
    step = next(
        step * 10**power for power in range(10) for step in (1, 2, 5) if (last - first) / (step * 10**power) <= 8
    )
    first_tick = math.ceil(first / step) * step
    ticks = [(float(tick), f"{tick:,}") for tick in range(first_tick, last + 1, step)]
    return Axis(title, first - 0.5, last + 0.5, ticks)


def strips(title: str, groups: Sequence[tuple[str, Sequence[Dot]]], marks: Sequence[float], times: Axis) -> Plot:
    """One horizontal strip of dots for each named group, the first on top, each with a mark. A dot's y is ignored."""
    places = range(len(groups) - 1, -1, -1)
    ticks = [(float(place), shortened(name, 16)) for place, (name, _) in zip(places, groups, strict=True)]
    dots = [
        replace(dot, y=place + jitter(index))
        for place, (_, group) in zip(places, groups, strict=True)
        for index, dot in enumerate(group)
    ]
    lines = [(x, place - 0.4, x, place + 0.4) for place, x in zip(places, marks, strict=True)]
    y_axis, height = Axis("", -0.5, len(groups) - 0.5, ticks), TOP + BOTTOM + 30 * len(groups)
    return Plot(title, times, y_axis, dots, marks=lines, height=height, left=104)


def jitter(index: int) -> float:
    """A small sideways shift, so that dots with equal times do not hide each other. The golden ratio spreads evenly."""
    return ((index * 0.618 + 0.5) % 1 - 0.5) * 0.4


def shortened(label: str, most: int) -> str:
    return label if len(label) <= most else label[: most - 1] + "…"
