"""Chooses the shapes to tune for a range, such as `1..4096x32`.

It starts with the fewest shapes whose rows cover the range, and adds the low end if that is far from all of them. Two
neighbours that are far apart and want different kernels then get a shape halfway between them, and so on.
"""

import bisect
import itertools
import math
from collections.abc import Iterator

from tuner.search.planning.groups import NEAR
from tuner.search.request import Result
from tuner.variants.errors import InputError
from tuner.variants.spec.family import why_illegal
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.shape_range import ShapeRange
from tuner.variants.spec.targets import get_target

MOST_FIRST_SHAPES = 200
AS_GOOD = 1.05  # a neighbour's winner will do for a shape if it takes at most this many times as long as the best there
_FAR_END = 2.0  # the low end gets a shape of its own if the nearest is more than this many doublings of the work away


class RangePlan:
    def __init__(self, op: Op, wanted: ShapeRange) -> None:
        """Raises InputError if rows of the op cannot cover the range."""
        self.op, self.wanted = op, wanted
        sizes = [self._first_sizes(axis) for axis in op.axes]
        if math.prod(map(len, sizes)) > MOST_FIRST_SHAPES:
            raise InputError(f"the range {wanted} needs more rows than the limit of {MOST_FIRST_SHAPES}")
        self.first_shapes = [Shape(op.axes, each) for each in itertools.product(*sizes)]
        # Neighbours differ on one axis. Each pair is looked at once both have been tuned.
        self._neighbours = [
            (shape, shape.with_sizes(**{axis: smaller}))
            for shape in self.first_shapes
            for axis, on_axis in zip(op.axes, sizes, strict=True)
            for larger, smaller in itertools.pairwise(on_axis)
            if shape[axis] == larger
        ]
        self._results: dict[Shape, Result] = {}

    def further_shapes(self, result: Result) -> Iterator[Shape]:
        """Yields the shapes that this result shows to be needed. It may be the result of a shape outside the range."""
        self._results[result.shape] = result
        if result.shape in self.first_shapes:
            yield from self._left_out_by(result)
        while pair := next((pair for pair in self._neighbours if set(pair) <= set(self._results)), None):
            self._neighbours.remove(pair)
            one, other = pair
            middle = Shape(self.op.axes, tuple(round(math.sqrt(one[axis] * other[axis])) for axis in self.op.axes))
            is_far = self.op.costs.distance(one, other) > NEAR and middle not in pair
            if is_far and not _one_winner_will_do(self._results[one], self._results[other]):
                self._neighbours += [(one, middle), (middle, other)]
                yield middle

    def _left_out_by(self, result: Result) -> Iterator[Shape]:
        """A user's winner may serve only some sizes of its range, such as even ones. The others need a row too."""
        if self.op.is_built_in or result.row.variant == self.op.baseline_variant.id:
            return
        try:
            winner, target = self.op.variant(result.row.variant), get_target(result.row.target)
        except InputError:  # the row is older than the op's present families
            return
        tuned, (low, high) = result.shape, self.op.costs.range_ends(result.shape)
        beside = {axis: tuned[axis] - 1 if low[axis] < tuned[axis] else min(high[axis], 2) for axis in tuned.axes}
        for sizes in (beside, low, high):
            inside = {axis: min(max(sizes[axis], self.wanted.low[axis]), self.wanted.high[axis]) for axis in tuned.axes}
            shape = tuned.with_sizes(**inside)
            if not result.row.serves.covers(shape) or why_illegal(winner, shape, target):
                yield shape
                return

    def _first_sizes(self, axis: str) -> list[int]:
        """The sizes to start with on one axis, the largest first."""
        costs, low, high = self.op.costs, self.wanted.low[axis], self.wanted.high[axis]

        def at(size: int) -> Shape:
            return self.wanted.high.with_sizes(**{axis: size})

        def served(size: int) -> tuple[int, int]:
            return costs.served_ranges(*costs.range_ends(at(size)))[axis]

        if low < high and served(high) == (high, high):
            or_else = "" if self.op.is_built_in else f", or name {axis} in VARYING"
            own = f"a row of {self.op.name} serves only its own {axis}"
            raise InputError(f"{own}, so list the sizes in {self.wanted}{or_else}")
        sizes, uncovered = [], low
        while uncovered <= high:
            # This is the largest size whose row still reaches down to the first that is uncovered.
            size = bisect.bisect_right(range(high + 1), uncovered, lo=uncovered, key=lambda each: served(each)[0]) - 1
            sizes.append(size)
            uncovered = served(size)[1] + 1 if size < high else high + 1
        if costs.distance(at(low), at(sizes[0])) > _FAR_END:
            sizes.insert(0, low)
        return sizes[::-1]


def _one_winner_will_do(one: Result, other: Result) -> bool:
    if one.row.variant == other.row.variant:
        return True
    # The heats compare kernels only with each other, so they say nothing about a shape where torch has won.
    return any(
        here.row.variant in here.slowdowns and here.slowdowns.get(there.row.variant, math.inf) <= AS_GOOD
        for here, there in ((one, other), (other, one))
    )
