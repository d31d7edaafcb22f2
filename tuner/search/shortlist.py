"""Ranks a study's variants for its finals.

A machine's speed moves between trials, so the fastest trials are often just the luckiest. Every variant that could be
the fastest therefore enters the *shortlist*, and heats decide the order.
"""

import math
from collections import deque

from tuner.measure.evaluator import Evaluator
from tuner.search.study import Study
from tuner.store.trials import Finding
from tuner.variants.spec.family import Variant, has_binary
from tuner.workers.errors import WorkError
from tuner.workers.lease import Lease
from tuner.workers.tasks import side_by_side

WITHIN_REACH = 2.0  # an entrant's best sample took at most this many times as long as the best of all
FEWEST_ENTRANTS, MOST_ENTRANTS = 4, 40  # as many enter as time and memory allow, within these bounds
LONGEST_HEATS_S, LONGEST_FOR_AN_ENTRANT_S = 4.0, 0.35
BUDGET_SHARE = 0.25  # the heats take no more than this share of the budget, on top of it
_CALLS_FOR_AN_ENTRANT = 6  # at the least, on average


class Shortlist:
    def __init__(self, study: Study, lease: Lease) -> None:
        self._study, self._lease = study, lease
        self._seconds = min(LONGEST_HEATS_S, BUDGET_SHARE * (study.settings.budget_s or math.inf))
        self.slowdowns: dict[str, float] = {}  # by id, the time of each entrant of the first heats over the winner's
        self._unranked = [(time_us, variant) for time_us, variant in study.ranked() if has_binary(variant)]
        self._ranked = deque[tuple[Variant, bytes | None]]()

    async def next(self) -> tuple[Variant, bytes | None] | None:
        """The fastest kernel that is left, with its binary. Later heats run only when needed."""
        if self._unranked and not self._ranked:
            fastest_us = self._unranked[0][0]
            nearest = self._unranked[: self._size(fastest_us)]
            entrants = [variant for time_us, variant in nearest if time_us <= WITHIN_REACH * fastest_us]
            del self._unranked[: len(entrants)]
            self._ranked += await self._in_order(entrants)
        return self._ranked.popleft() if self._ranked else None

    def _size(self, call_us: float) -> int:
        study, op = self._study, self._study.op
        in_time = self._seconds * 1e6 / (_CALLS_FOR_AN_ENTRANT * len(op.signature.storage_orders) * max(call_us, 1))
        in_memory = study.device_kind.memory / op.costs.memory(study.shape)  # each may keep a workspace
        return max(int(min(in_time, in_memory, MOST_ENTRANTS)), FEWEST_ENTRANTS)

    async def _in_order(self, entrants: list[Variant]) -> list[tuple[Variant, bytes | None]]:
        study, built = self._study, []
        builds = await side_by_side(self._lease.pool.build(study.device_kind, each) for each in entrants)
        for variant, build in zip(entrants, builds, strict=True):
            if build.failure:
                raise WorkError(f"{variant} no longer builds:\n{build.failure.message}")
            built.append((variant, build.binary))
        if len(built) == 1:
            return built
        study.progress.note(f"running heats of {len(built)} variants")
        seconds = min(self._seconds, LONGEST_FOR_AN_ENTRANT_S * len(built))
        places = await self._lease.run_when_quiet(Evaluator.heats, [binary for _, binary in built], seconds)
        if isinstance(places, Finding):
            # It is not known which kernel failed. The gate and the race will find out if it comes to matter.
            study.progress.warn(f"{study.shape}: the heats failed, so the trials decide the order: {places.message}")
            return built
        self.slowdowns = self.slowdowns or {entrants[place.entrant].id: place.slowdown for place in places}
        return [built[place.entrant] for place in places]
