"""Works through plans. Each device takes the next task as soon as it is free, so shapes are tuned side by side."""

import asyncio
import bisect
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from tuner.measure.preflight import require_fit
from tuner.search.planning.planner import RECORDED, UNDECIDED, Planner, Task
from tuner.search.qualifying import HardErrors
from tuner.search.request import Report, Settings
from tuner.search.study import Study
from tuner.search.tuning import tune_shape
from tuner.search.winners import Winners
from tuner.store.table import Row
from tuner.variants.errors import InputError
from tuner.variants.spec.family import has_binary
from tuner.variants.spec.targets import get_target
from tuner.workers.device_kind import DeviceKind
from tuner.workers.errors import UndecidedError, WorkError
from tuner.workers.pool import Pool
from tuner.workers.progress import Progress, Unfinished
from tuner.workers.tasks import LONGEST_WAIT_S, task_group

EXPLORATION_SHARE = 0.6  # under a deadline, a shape explores for this part of its time, and the rest is for its finals
# A recorded shape has at least this long for its starting points, which give most of what it can gain.
LEAST_EXPLORATION_S = 5.0
LEAST_SAMPLING_S = 15.0  # with a smaller share, the time for further trials is better spent on further shapes
MOST_LATE_FAILURES = 3  # work that has no result yet goes on past its deadline, until this many shapes have failed
_LEAST_S = 1e-3  # a budget of 0 would mean no limit

MakePlanner = Callable[[DeviceKind, Sequence[Row]], Planner]  # the rows include the run's winners so far


class Scheduler:
    """Adds to the report what has come of each task, as soon as it ends."""

    def __init__(self, settings: Settings, winners: Winners, progress: Progress, report: Report) -> None:
        self._settings, self._winners, self._progress, self._report = settings, winners, progress, report
        self._starts_of_results: list[float] = []
        self._hard_errors: HardErrors = {}

    async def run(self, pool: Pool, make_planner: MakePlanner, deadline: float) -> None:
        """Keeps a task under way for each device. A kind that has lost all its devices has one, which waits."""
        planners: dict[DeviceKind, Planner] = {}
        running: set[asyncio.Task[None]] = set()
        # The first shapes pay for the wait for the first device.
        budget_s = self._settings.budget_s and max(self._settings.budget_s - pool.waited_s, _LEAST_S)
        async with task_group() as group:
            while True:
                for kind in pool.device_kinds():
                    planner = planners[kind] = planners.get(kind) or make_planner(kind, self._winners.rows())
                    devices = max(len(pool.workers(kind)), 1)
                    while len(planner.running) < devices and (task := planner.take()):
                        seconds_left = deadline - time.monotonic()
                        if why := self._why_skipped(task, kind, seconds_left):
                            self._report.skipped.append(Unfinished(task.op, task.shape, kind.fingerprint.name, why))
                            planner.drop(task)
                            continue
                        own = replace(self._settings, budget_s=budget_s)
                        own = own if deadline == math.inf else _with_share(own, task, seconds_left, devices)
                        running.add(group.create_task(self._tune(task, pool, planner, own)))
                if not running:
                    return
                shapes = {kind: len(planner.running) + len(planner.waiting()) for kind, planner in planners.items()}
                budget_s, workers, ended = self._settings.budget_s, pool.all_workers(), set[asyncio.Task[None]]()
                while not ended and workers == pool.all_workers():
                    pool.tend(shapes)
                    ended, running = await asyncio.wait(
                        running, timeout=LONGEST_WAIT_S, return_when=asyncio.FIRST_COMPLETED
                    )

    async def _tune(self, task: Task, pool: Pool, planner: Planner, settings: Settings) -> None:
        report, device_kind, start, result = self._report, planner.device_kind, time.monotonic(), None
        try:
            with self._progress.study(task.op, task.shape) as progress:
                study = Study(settings, task.op, task.shape, device_kind, progress)
                result = await tune_shape(pool, study, self._winners, self._hard_errors, planner.is_in_range(task))
        except (InputError, WorkError) as error:
            unfinished = Unfinished(task.op, task.shape, device_kind.fingerprint.name, str(error))
            if isinstance(error, UndecidedError):
                report.undecided.append(unfinished)
                self._progress.warn(f"undecided: {unfinished}")
            else:
                report.failed.append((unfinished, error))
                report.errors.append(str(unfinished))
        else:
            place = bisect.bisect(self._starts_of_results, start)
            self._starts_of_results.insert(place, start)
            report.results.insert(place, replace(result, why=task.why))
        planner.finish(task, result, self._winners.rows())

    def _why_skipped(self, task: Task, device_kind: DeviceKind, seconds_left: float) -> str | None:
        try:
            require_fit(task.op, [task.shape], device_kind.fingerprint.name, device_kind.memory)
        except InputError as error:
            return str(error)
        if task.why == RECORDED and task.op.is_built_in and seconds_left > 0:
            legal = task.op.legal(task.shape, get_target(device_kind.fingerprint.target))
            if not any(map(has_binary, legal)):
                return "no kernel of ours takes that size"
        report = self._report
        has_tried_enough = report.results or report.undecided or len(report.failed) >= MOST_LATE_FAILURES
        return "the budget was spent" if seconds_left <= 0 and has_tried_enough else None


def _with_share(settings: Settings, task: Task, seconds_left: float, devices: int) -> Settings:
    """If a shape finishes early, the remaining shapes share its spare time. If it runs over, they get less."""
    seconds = EXPLORATION_SHARE * task.share * devices * seconds_left
    only_starts = task.why in (RECORDED, UNDECIDED) and seconds < LEAST_SAMPLING_S
    seconds = min(max(seconds, LEAST_EXPLORATION_S) if only_starts else seconds, EXPLORATION_SHARE * seconds_left)
    return replace(settings, budget_s=max(seconds, _LEAST_S), only_starts=only_starts)
