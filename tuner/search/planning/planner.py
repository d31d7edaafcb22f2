"""Decides what to tune next on one kind of device, and what share of the time left it deserves.

Shapes that were *named* are all tuned, and get a row each. A named range is tuned at as few shapes as it takes
(ranges.py). Recorded shapes are tuned in groups, starting where the most time can still be saved (groups.py).
"""

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from tuner.runtime.lookup import Lookup
from tuner.search.planning.groups import Groups
from tuner.search.planning.ranges import RangePlan
from tuner.search.request import Result
from tuner.store.table import Row
from tuner.store.undecided import UndecidedLog
from tuner.variants.errors import InputError
from tuner.variants.load.archive import has_op_file
from tuner.variants.spec.family import Accuracy
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.shape_range import ShapeRange
from tuner.workers.device_kind import DeviceKind

EVEN_SHARE = 0.25  # this part of a budget is divided equally among the named shapes, and the rest follows the savings
LISTED, RECORDED = "listed", "recorded"
UNDECIDED = "it was left undecided"

OpShape = tuple[Op, Shape]


class Named(NamedTuple):
    op: Op
    wanted: Shape | ShapeRange
    why: str = LISTED  # or what has changed since its row was tuned, in which case it goes first


class TimeSpent(NamedTuple):
    op: Op
    shape: Shape
    time_us: float


class Task(NamedTuple):
    op: Op
    shape: Shape
    why: str  # RECORDED, or as it was named
    share: float  # of the time left for this task and for all that are still waiting


class Planner:
    def __init__(
        self,
        device_kind: DeviceKind,
        accuracy: Accuracy,
        rows: Iterable[Row],
        named: Iterable[Named] = (),
        recorded: Iterable[TimeSpent] = (),
        negligible_us: float = 0,
    ) -> None:
        """A group is left alone unless it could save more than `negligible_us`."""
        self.device_kind, self._accuracy, self._negligible_us = device_kind, accuracy, negligible_us
        self._named: dict[OpShape, str] = {}  # those that are waiting, each with its reason
        self._ranges: list[RangePlan] = []
        for op, wanted, why in named:
            if isinstance(wanted, ShapeRange):
                self._ranges.append(RangePlan(op, wanted))
                self._named |= {(op, shape): why for shape in self._ranges[-1].first_shapes}
            else:
                self._named[op, wanted] = why
        self.running: list[OpShape] = []  # taken and not yet ended; their results may call for more tasks
        self._taken: set[OpShape] = set()
        times_us = defaultdict[Op, dict[Shape, float]](lambda: defaultdict(float))
        for op, shape, time_us in recorded:
            times_us[op][shape] += max(time_us, 1)  # a list of shapes may give no times
        self._groups = {op: Groups(op, device_kind, each) for op, each in times_us.items()}
        self._savings_us: dict[Op, dict[Shape, float]] = {}
        self._regroup(list(self._groups), rows)

    def is_in_range(self, task: Task) -> bool:
        return any(plan.op is task.op and task.shape in plan.wanted for plan in self._ranges)

    def waiting(self) -> list[Task]:
        """The tasks that are planned now, in order."""
        # Twice the time does not buy twice the gain, so the shares follow the square roots of the savings.
        roots = {
            (op, shape): math.sqrt(saving_us)
            for op, savings_us in self._savings_us.items()
            for shape, saving_us in savings_us.items()
            if saving_us > self._negligible_us and (op, shape) not in self._taken
        }
        weights, all_roots = dict.fromkeys(self._named, EVEN_SHARE / max(len(self._named), 1)), sum(roots.values())
        for each, root in roots.items():
            weights[each] = weights.get(each, 0) + (1 - EVEN_SHARE) * root / all_roots
        total = sum(weights.values())
        tasks = [Task(*each, self._named.get(each, RECORDED), weight / total) for each, weight in weights.items()]
        return sorted(tasks, key=lambda task: (task.why in (LISTED, RECORDED), -task.share))

    def take(self) -> Task | None:
        if task := next(iter(self.waiting()), None):
            self._named.pop((task.op, task.shape), None)
            self.running.append((task.op, task.shape))
            self._taken.add((task.op, task.shape))
        return task

    def drop(self, task: Task) -> None:
        """Ends a task that was not begun. No other shape of its group takes its place."""
        self.running.remove((task.op, task.shape))

    def finish(self, task: Task, result: Result | None, rows: Iterable[Row]) -> None:
        """`result` is None if the shape could not be tuned. `rows` include the winners that wait to be published."""
        op = task.op
        self.running.remove((op, task.shape))
        for plan in self._ranges:
            if result and plan.op is op:
                further = [(op, shape) for shape in plan.further_shapes(result)]
                self._named |= {each: task.why for each in further if each not in self._taken}
        if op in self._groups:
            self._groups[op].tuned.add(task.shape)
            self._regroup([op], rows)

    def _regroup(self, ops: Sequence[Op], rows: Iterable[Row]) -> None:
        lookup = Lookup(rows, self._accuracy)
        for op in ops:
            planned = [shape for each, shape in (*self.running, *self._named) if each is op]
            self._savings_us[op] = self._groups[op].savings(lookup, planned)


def undecided_shapes(
    ops: Iterable[Op], device_kind: DeviceKind, accuracy: Accuracy, store: Path, rows: Sequence[Row]
) -> list[Named]:
    """The shapes of these ops that an earlier run left undecided on this kind of device."""
    shapes = []
    is_built_in = {row.key: not has_op_file(row.binary) for row in rows}  # a user's op may have a built-in op's name
    for op, key in itertools.product(ops, UndecidedLog(store).shapes(rows)):
        own = device_kind.key(op, key.shape, accuracy)
        if key == own and is_built_in.get(key, op.is_built_in) == op.is_built_in:
            with contextlib.suppress(InputError):  # it has the axes of another op of that name
                shapes.append(Named(op, Shape.of(op.axes, key.shape), UNDECIDED))
    return shapes
