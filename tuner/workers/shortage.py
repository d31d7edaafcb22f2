"""A wait for a cluster to grant a device."""

import time

from tuner.search.errors import SearchError
from tuner.search.request import Progress
from tuner.workers.supply import Supply
from tuner.workers.terms import Terms

FIRST_REPORT_S = 1.0  # a free device is granted sooner than this
REPORT_S = 30.0


class Shortage:
    def __init__(self, wanted: str, supply: Supply, terms: Terms, advice: str = "") -> None:
        """`wanted` names the device, as in "GPU". The `advice` ends each message."""
        self._wanted, self._supply, self._advice = wanted, supply, advice
        self._start = time.monotonic()
        self._end, self._next_report = terms.end_of_wait(self._start), self._start + FIRST_REPORT_S
        self.seconds = 0.0  # until Ray granted a device, or so far

    def change_to(self, wanted: str, supply: Supply) -> None:
        """The rest of the time is spent waiting for another type of device."""
        self._wanted, self._supply, self._advice = wanted, supply, ""

    def go_on(self, progress: Progress) -> None:
        """Call this all through the wait. It tells the user, and raises SearchError when the time is up."""
        if self._supply.starting:
            return
        now = time.monotonic()
        self.seconds = now - self._start
        if now >= self._end:
            why = f"{self._supply.why_none()}{self._advice}"
            raise SearchError(f"the cluster granted no {self._wanted} in {self.seconds:.0f} s: {why}")
        if now >= self._next_report:
            self._next_report = now + REPORT_S
            times = f"for {self.seconds:.0f} s so far and at most {self._end - self._start:.0f} s"
            why = f"{self._supply.why_none()}{self._advice}"
            progress.waiting(f"waiting for the cluster to grant one {self._wanted}, {times}: {why}")
