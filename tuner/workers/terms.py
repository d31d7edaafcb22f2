"""How much of Ray a search may take, and how long it waits for it."""

import math
from dataclasses import dataclass

LONGEST_WAIT_WITHOUT_BUDGET_S = 900.0  # enough for an autoscaler to start a machine and fetch its image
LEAST_WAIT_S = 5.0  # Ray needs a moment to grant even a free device, however small the budget is


@dataclass(frozen=True)
class Terms:
    max_devices: int | None = None  # the most that the search holds at one time
    budget_s: float | None = None  # a search's budget for one shape, which is also the longest that it waits
    deadline: float | None = None  # by `time.monotonic`, for a run with one budget for all of its shapes

    def end_of_wait(self, start: float) -> float:
        """When a search gives up if it has had no device since `start`."""
        if self.deadline is not None:
            return max(self.deadline, start + LEAST_WAIT_S)
        return start + max(self.budget_s or LONGEST_WAIT_WITHOUT_BUDGET_S, LEAST_WAIT_S)

    def room(self, held: int) -> float:
        """How many more devices the search may take."""
        return (self.max_devices or math.inf) - held
