"""What a call of an op costs at a shape, and which other shapes a kernel tuned there may serve."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType

from tuner.values import LARGEST_SIZE
from tuner.variants.spec.shape import Shape

Ranges = dict[str, tuple[int, int]]  # the least and the greatest size on each axis


class Costs(ABC):
    independent: Mapping[str, int] = MappingProxyType({})  # see `Declaration.independent`
    gain_kept = 1.0  # see `Declaration.gain_kept`

    @abstractmethod
    def flops(self, shape: Shape) -> float:
        """The floating-point operations that a call needs."""

    @abstractmethod
    def traffic(self, shape: Shape) -> float:
        """The bytes that a call must read and write."""

    @abstractmethod
    def memory(self, shape: Shape) -> int:
        """The bytes of device memory that checking and timing a kernel need."""

    @abstractmethod
    def reach(self, axis: str, size: int) -> tuple[int, int]:
        """The least and the greatest size that a row tuned at this one may serve, unless the axis is independent."""

    def problems(self, shape: Shape) -> int:
        """How many independent problems a call holds, and so how many threads it is sure to keep busy."""
        return math.prod(map(shape.__getitem__, self.independent))

    def range_ends(self, shape: Shape) -> tuple[Shape, Shape]:
        """The two ends of the range that a row tuned at `shape` may serve, if its kernel passes at both."""
        free = self.independent
        ends = [(1, free[axis]) if axis in free else self.reach(axis, shape[axis]) for axis in shape.axes]
        lows, highs = tuple(low for low, _ in ends), tuple(min(high, LARGEST_SIZE) for _, high in ends)
        return Shape(shape.axes, lows), Shape(shape.axes, highs)

    def served_ranges(self, low: Shape, high: Shape) -> Ranges:
        """The sizes that a kernel may serve once it has passed at these two shapes."""
        return {axis: (1, LARGEST_SIZE) if axis in self.independent else (low[axis], high[axis]) for axis in low.axes}

    def would_cover(self, tuned: Shape, shape: Shape) -> bool:
        """Whether the range of a row at `tuned` includes `shape`, provided that its kernel passes at both ends."""
        ranges = self.served_ranges(*self.range_ends(tuned))
        return all(low <= shape[axis] <= high for axis, (low, high) in ranges.items())

    def distance(self, one: Shape, other: Shape) -> float:
        """How many doublings of the work lie between two shapes. Axes are counted separately, so none can cancel."""
        sizes, flops, doublings = one.sizes, self.flops(one), 0.0
        for at, size in enumerate(other.sizes):
            if size != sizes[at]:
                doublings += abs(math.log2(self.flops(Shape(one.axes, (*sizes[:at], size, *sizes[at + 1 :]))) / flops))
        return doublings
