"""The runtime's choice of row as a tree over an op's sizes. It is made by asking the lookup, and adds no rule.

Every end of a row's range is a branch, so no row is ever offered a shape outside its range. Between those ends, a box
of shapes is halved until the lookup gives one answer at all of its probes.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tuner.runtime.lookup import CHECKED_THREADS, Candidate, Lookup
from tuner.store.rows import Row
from tuner.values import LARGEST_SIZE, Accuracy
from tuner.variants.load.devices import Device
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target, get_target

# The border between two rows can have millions of shapes. After this many, the boxes that are left, which are the
# thinnest, take the answer at their middle.
MOST_PROBES = 40_000

Box = tuple[tuple[int, int], ...]  # the least and the greatest size on each axis
Leaf = tuple[tuple[int, int], ...]  # the rows to try in turn: each one's index, and the threads that it is told it has
_Extent = tuple[list[int], list[tuple[int, ...]]]  # a row's own size and its range on each axis


class Branch(NamedTuple):
    axis: int
    least_above: int
    below: "Branch | Leaf"
    above: "Branch | Leaf"


class Machine(NamedTuple):
    kind: str
    name: str  # empty for a model that no row was tuned on
    target: Target


def machines_for(rows: Sequence[Row]) -> list[tuple[Machine, int]]:
    """Each with a number of threads. A call takes the first that fits it."""
    kinds = {Machine(row.device, name, get_target(row.target)) for row in rows for name in (row.device_name, "")}
    own = {row.threads for row in rows if row.device == "cpu"}
    counts = sorted(own | {1 << power for power in range(max(own, default=1).bit_length())}, reverse=True)
    ordered = sorted(kinds, key=lambda x: (not x.name, -x.target.vector_bytes, -x.target.capability, x.name))
    return [(machine, count) for machine in ordered for count in (counts if machine.kind == "cpu" else [0])]


class _Absent(Device):
    """A device that need not be in this machine."""

    def __init__(self, machine: Machine, threads: int) -> None:
        (self.kind, self.name, self.target), self._threads = machine, threads

    def threads(self) -> int:
        return self._threads


class Chooser(Lookup):
    """Loads no kernel, and lets none support a shape. The lookup thus shows every row that it would try, in order."""

    def __init__(self, op: Op, rows: Sequence[Row], accuracy: Accuracy) -> None:
        super().__init__(rows, accuracy)
        self._op, self._indices = op, {id(row): index for index, row in enumerate(rows)}
        self._tried: list[tuple[int, int]] = []
        self._extents = [
            (row.device, [row.shape.get(x, 1) for x in op.axes], [row.serves.get(x, (1, 1)) for x in op.axes])
            for row in rows
        ]

    def _load(self, candidate: Candidate, op: Op, device: Device, threads: int) -> Any:
        row = candidate.row
        is_checked = op.is_built_in or threads in row.serves.get(CHECKED_THREADS, ())
        self._tried.append((self._indices[id(row)], threads if is_checked else row.threads))
        return self

    def supports(self, shape: Shape) -> bool:
        return False

    def reason_at_own_shape(self, row: Row, order: int) -> str:
        shape = Shape(self._op.axes, tuple(self._extents[self._indices[id(row)]][1]))
        device = _Absent(Machine(row.device, row.device_name, get_target(row.target)), row.threads)
        return self(self._op, shape, device, order)[0].reason

    def tree(self, machine: Machine, threads: int, order: int) -> Branch | Leaf:
        """An optional axis is always 1."""
        axes, device = self._op.axes, _Absent(machine, threads)
        answers: dict[tuple[int, ...], Leaf] = {}

        def ask(sizes: tuple[int, ...]) -> Leaf:
            if sizes not in answers:
                self._tried = []
                self(self._op, Shape(axes, sizes), device, order)
                answers[sizes] = tuple(self._tried)
            return answers[sizes]

        whole = tuple((1, LARGEST_SIZE if axis in axes.required else 1) for axis in axes)
        cuts: dict[Box, tuple[int, int]] = {}
        waiting = [(0.0, whole)]
        while waiting:
            box = heapq.heappop(waiting)[1]
            near = self._near(box, machine.kind)
            cut = next(_marks(box, near), None)
            if near and not cut and len(answers) < MOST_PROBES:
                cut = self._cut_between_answers(box, ask)
            if cut:
                cuts[box] = cut
                for half in _halves(box, *cut):
                    heapq.heappush(waiting, (-math.prod(map(_width, half)), half))

        def grown(box: Box) -> Branch | Leaf:
            if box not in cuts:
                return ask(_middle(box))
            below, above = map(grown, _halves(box, *cuts[box]))
            return below if below == above else Branch(*cuts[box], below, above)

        return grown(whole)

    def _near(self, box: Box, kind: str) -> list[_Extent]:
        return [
            (own, ends)
            for device, own, ends in self._extents
            if device == kind and all(a <= high and low <= b for (a, b), (low, high) in zip(ends, box, strict=True))
        ]

    def _cut_between_answers(self, box: Box, ask: Callable[[tuple[int, ...]], Leaf]) -> tuple[int, int] | None:
        """Halves the widest axis along which the answer changes."""
        corners, middle = list(itertools.product(*map(dict.fromkeys, box))), _middle(box)

        def changes(axis: int, starts: Sequence[tuple[int, ...]], sizes: Sequence[int]) -> bool:
            return any(ask((*x[:axis], size, *x[axis + 1 :])) != ask(x) for x in starts for size in sizes)

        axes = sorted(range(len(box)), key=lambda axis: -_width(box[axis]))
        ragged = [axis for axis in axes if self._op.axes[axis] in self._op.costs.independent]
        found = itertools.chain(
            (axis for axis in axes if changes(axis, corners, box[axis])),
            (axis for axis in axes if changes(axis, [middle], box[axis])),
            (axis for axis in ragged if changes(axis, [corners[0], corners[-1]], _ragged_sizes(*box[axis]))),
        )
        return next(((axis, middle[axis] + 1) for axis in found), None)


def _marks(box: Box, near: Sequence[_Extent]) -> Iterator[tuple[int, int]]:
    """Yields where the box must be cut: at the middle one of the rows' ends and own sizes along an axis."""
    # The last axes go first, because they part the rows. Along the batch, all ranges are alike.
    for axis, (low, high) in reversed(list(enumerate(box))):
        marks = {x for own, ends in near for x in (ends[axis][0], ends[axis][1] + 1, own[axis], own[axis] + 1)}
        if inside := sorted(mark for mark in marks if low < mark <= high):
            yield axis, inside[len(inside) // 2]


def _ragged_sizes(low: int, high: int) -> list[int]:
    """A row's expected gain peaks where its lanes and threads are just full, and drops with one more problem."""
    return [size for power in range(8) for size in (1 << power, (1 << power) + 1) if low < size < high]


def _width(ends: tuple[int, int]) -> float:
    """A box may reach any batch, but that makes its shapes no more likely to be called."""
    return min(math.log2((ends[1] + 1) / ends[0]), 2)


def _middle(box: Box) -> tuple[int, ...]:
    return tuple(math.isqrt(low * high) for low, high in box)


def _halves(box: Box, axis: int, least_above: int) -> Iterator[Box]:
    for ends in (box[axis][0], least_above - 1), (least_above, box[axis][1]):
        yield (*box[:axis], ends, *box[axis + 1 :])
