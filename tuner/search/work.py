"""Works through plans. Each device takes the next task as soon as it is free, so shapes are tuned side by side."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from tuner.measure.preflight import require_fit
from tuner.search.device_kind import DeviceKind
from tuner.search.errors import SearchError, UndecidedError
from tuner.search.planning.planner import RECORDED, UNDECIDED, Planner, Task
from tuner.search.request import Progress, Request, Result, Undecided
from tuner.search.winners import Winners
from tuner.variants.errors import InputError
from tuner.workers.turns import LONGEST_WAIT_S

if TYPE_CHECKING:
    from tuner.workers.pool import Pool

EXPLORATION_SHARE = 0.6  # under a deadline, a shape explores for this part of its time, and the rest is for its finals
# A recorded shape explores for at least this long, since trying its starting points beats tuning more shapes badly.
LEAST_EXPLORATION_S = 5.0
MOST_LATE_FAILURES = 3  # work that has no result yet goes on past its deadline, until this many shapes have failed
_LEAST_S = 1e-3  # a budget of 0 would mean no limit


class Skipped(NamedTuple):
    task: Task
    device_name: str
    why: str

    def document(self) -> dict[str, str]:
        op, shape = self.task.op, str(self.task.shape)
        return {"op": op.name, "dtype": op.precision.name, "shape": shape, "device": self.device_name, "why": self.why}


class Failed(NamedTuple):
    task: Task
    device_name: str
    error: Exception

    def __str__(self) -> str:
        return f"{self.task.op} at {self.task.shape} on {self.device_name}: {self.error}"


class Work:
    """Keeps what has come of each task, even if the work is cut off. If a shape fails, the others go on."""

    def __init__(self, winners: Winners, progress: Progress) -> None:
        self._winners, self._progress = winners, progress
        self._begun: list[tuple[Task, list[Result]]] = []  # each list is empty until its task has a result
        self.skipped: list[Skipped] = []
        self.failed: list[Failed] = []
        self.undecided: list[Undecided] = []
        self._a_task_has_ended = threading.Event()

    @property
    def results(self) -> list[tuple[Task, Result]]:
        """In the order in which the tasks began."""
        return [(task, result) for task, results in self._begun for result in results]

    def run(
        self, pool: "Pool", plan: Callable[[DeviceKind], Planner], request: Request, deadline: float = math.inf
    ) -> None:
        """Each task is tuned as `request` asks, at its own op and shape. A `deadline` replaces the request's budget.

        `plan` is called for each kind of device, when the first device of that kind has been granted.
        """
        pool.turns.run([partial(self._hand_out, pool, plan, request, deadline)])

    def _hand_out(self, pool: "Pool", plan: Callable[[DeviceKind], Planner], request: Request, deadline: float) -> None:
        """Keeps a task under way for each device. A kind that has lost all its devices has one, which waits."""
        planners: dict[DeviceKind, Planner] = {}
        # The first shapes pay for the wait for the first device.
        next_request = replace(request, budget_s=request.budget_s and max(request.budget_s - pool.waited_s, _LEAST_S))
        while True:
            self._a_task_has_ended.clear()
            planners |= {kind: plan(kind) for kind in pool.device_kinds() if kind not in planners}
            for kind, planner in planners.items():
                while planner.under_way < max(len(pool.workers(kind)), 1) and (task := planner.take()):
                    self._begin(task, pool, planner, next_request, deadline)
            if not any(planner.under_way for planner in planners.values()):
                return
            pool.expect({kind: planner.under_way + len(planner.waiting()) for kind, planner in planners.items()})
            next_request, workers = request, pool.all_workers()
            while workers == pool.all_workers() and not self._a_task_has_ended.is_set():
                with pool.turns.waiting():
                    self._a_task_has_ended.wait(LONGEST_WAIT_S)

    def _begin(self, task: Task, pool: "Pool", planner: Planner, request: Request, deadline: float) -> None:
        device_kind, seconds_left, budget_s = planner.device_kind, deadline - time.monotonic(), request.budget_s
        if why := self._why_skipped(task, planner, seconds_left):
            self.skipped.append(Skipped(task, device_kind.fingerprint.name, why))
            planner.drop(task)
            return
        if deadline < math.inf:
            budget_s = _exploration_s(task, seconds_left, max(len(pool.workers(device_kind)), 1))
        own_request = replace(request, op=task.op, shapes=planner.ranges_of(task.op), budget_s=budget_s)
        results: list[Result] = []
        self._begun.append((task, results))
        pool.turns.start(partial(self._tune, task, pool, planner, own_request, results))

    def _tune(self, task: Task, pool: "Pool", planner: Planner, request: Request, results: list[Result]) -> None:
        try:
            with self._progress.study(task.op, task.shape) as progress:
                results.append(self._winners.tune(pool, request, task.shape, planner.device_kind, progress))
        except UndecidedError as error:
            self.undecided.append(Undecided(task.op, task.shape, planner.device_kind.fingerprint.name, str(error)))
            self._progress.warn(f"undecided: {self.undecided[-1]}")
        except (InputError, SearchError) as error:
            self.failed.append(Failed(task, planner.device_kind.fingerprint.name, error))
        finally:
            self._a_task_has_ended.set()
        planner.finish(task, next(iter(results), None), self._winners.rows())

    def _why_skipped(self, task: Task, planner: Planner, seconds_left: float) -> str | None:
        device_kind = planner.device_kind
        try:
            require_fit(task.op, [task.shape], device_kind.fingerprint.name, device_kind.memory)
        except InputError as error:
            return str(error)
        is_too_late = seconds_left <= 0 and (self.results or self.undecided or len(self.failed) >= MOST_LATE_FAILURES)
        return "the budget was spent" if is_too_late else None


def _exploration_s(task: Task, seconds_left: float, devices: int) -> float:
    """If a shape finishes early, the remaining shapes share its spare time. If it runs over, they get less."""
    seconds = EXPLORATION_SHARE * task.share * devices * seconds_left
    if task.why in (RECORDED, UNDECIDED):
        seconds = max(seconds, LEAST_EXPLORATION_S)
    return max(min(seconds, EXPLORATION_SHARE * seconds_left), _LEAST_S)
