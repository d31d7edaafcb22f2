"""The shapes at which a user's kernel is checked before its row may serve a range."""

import itertools
import random
from collections.abc import Callable

from tuner.variants.spec.shape import Shape

_NEIGHBOURS = 3  # this many sizes next to each end are checked, so that every remainder of a division by 4 occurs
_DRAWN = 4  # further sizes between the ends
_LONGEST_WALK = 64


def shapes_towards(tuned: Shape, end: Shape, other_end: Shape, supports: Callable[[Shape], bool]) -> list[Shape]:
    """The end, ragged sizes between it and the tuned shape, and corners where one axis alone is at that end.

    Where the kernel does not support a size, the nearest one that it does support is taken.
    """

    def supported(axis: str, size: int) -> int:
        return next(each for each in _walk(size, tuned[axis]) if supports(tuned.with_sizes(**{axis: each})))

    draw = random.Random(str(tuned))
    moving = [axis for axis in tuned.axes if end[axis] != tuned[axis]]
    sizes = {axis: [supported(axis, each) for each in _sizes(tuned[axis], end[axis], draw)] for axis in moving}
    wanted = [dict(zip(moving, each, strict=True)) for each in zip(*sizes.values(), strict=True)]
    if len(moving) > 1:
        opposite = {axis: supported(axis, other_end[axis]) for axis in moving}
        wanted += [others | {axis: sizes[axis][0]} for axis in moving for others in ({}, opposite)]
        wanted += [{axis: sizes[axis][1]} for axis in moving]
    shapes = dict.fromkeys(tuned.with_sizes(**each) for each in wanted)
    return [shape for shape in shapes if shape != tuned and supports(shape)]


def _sizes(tuned: int, end: int, draw: random.Random) -> list[int]:
    """Always equally many sizes, the end first."""
    low, high = sorted((tuned, end))
    step = 1 if end > tuned else -1
    sizes = [end - step * distance for distance in range(_NEIGHBOURS)]
    sizes += [tuned + step * distance for distance in range(1, _NEIGHBOURS + 1)]
    sizes += [draw.randint(low, high) for _ in range(_DRAWN)]
    # A kernel may have other code for whole tiles, and a limit that is a power of two.
    sizes += [(1 << (high.bit_length() - 1)) + beside for beside in (0, -1, 1)]
    return [min(max(size, low), high) for size in sizes]


def _walk(start: int, tuned: int) -> list[int]:
    """Sizes from `start` towards `tuned`: the nearest ones, then ever rounder ones, and last `tuned` itself."""
    step = 1 if tuned > start else -1
    nearest = itertools.islice(range(start, tuned, step), _LONGEST_WALK)
    rounded = (start + step * (-step * start % (1 << bits)) for bits in range(start.bit_length() + 1))
    return [*nearest, *(size for size in rounded if min(start, tuned) <= size <= max(start, tuned)), tuned]
