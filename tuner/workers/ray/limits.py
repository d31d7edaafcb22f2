"""How much of Ray a search may take, and how long it waits for it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from tuner.workers.errors import WorkError
from tuner.workers.progress import Progress

LONGEST_WAIT_WITHOUT_BUDGET_S = 900.0  # enough for an autoscaler to start a machine and fetch its image
LEAST_WAIT_S = 5.0  # Ray needs a moment to grant even a free device, however small the budget is
FIRST_REPORT_S = 1.0  # a free device is granted sooner than this
REPORT_S = 30.0


@dataclass(frozen=True)
class ClusterLimits:
    max_devices: int | None = None  # the most that the search holds at one time
    budget_s: float | None = None  # a search's budget for one shape, which is also the longest that it waits
    deadline: float = math.inf  # by `time.monotonic`, for a run with one budget for all of its shapes

    def end_of_wait(self, start: float) -> float:
        """When a search gives up if it has had no device since `start`."""
        end = self.deadline if self.deadline < math.inf else start + (self.budget_s or LONGEST_WAIT_WITHOUT_BUDGET_S)
        return max(end, start + LEAST_WAIT_S)

    def room(self, held: int) -> float:
        """How many more devices the search may take."""
        return (self.max_devices or math.inf) - held


class Shortage:
    """A wait for a cluster to grant a device."""

    def __init__(self, limits: ClusterLimits) -> None:
        self._start = time.monotonic()
        self._end, self._next_report = limits.end_of_wait(self._start), self._start + FIRST_REPORT_S

    def go_on(self, wanted: str, why: Callable[[], str], progress: Progress) -> float:
        """Call this all through the wait, for its seconds so far. It raises WorkError when the time is up."""
        now = time.monotonic()
        seconds = now - self._start
        if now >= self._end:
            raise WorkError(f"the cluster granted no {wanted} in {seconds:.0f} s: {why()}")
        if now >= self._next_report:
            self._next_report = now + REPORT_S
            times = f"for {seconds:.0f} s so far and at most {self._end - self._start:.0f} s"
            progress.waiting(f"waiting for the cluster to grant one {wanted}, {times}: {why()}")
        return seconds
