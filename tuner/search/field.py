"""Ranks a study's variants for its finals.

A machine's speed moves between trials, so the fastest trials are often just the luckiest. Every variant that could be
the fastest therefore enters the *field*, and heats decide the order.
"""

from collections.abc import Iterator

from tuner.measure.evaluator import TooBusy
from tuner.search.errors import SearchError, UndecidedError
from tuner.search.promotion import MOST_RACES
from tuner.search.study import Study
from tuner.store.trials import Finding
from tuner.variants.spec.family import Variant, has_binary
from tuner.workers.calls import RunHeats
from tuner.workers.lease import Lease

WITHIN_REACH = 2.0  # an entrant's best sample took at most this many times as long as the best of all
FEWEST_ENTRANTS, MOST_ENTRANTS = 4, 40  # as many enter as time and memory allow, within these bounds
LONGEST_HEATS_S = 4.0
BUDGET_SHARE = 0.25  # the heats take no more than this share of the budget, on top of it
_CALLS_FOR_AN_ENTRANT = 6  # at the least, on average


class Field:
    def __init__(self, study: Study, lease: Lease) -> None:
        self._study, self._lease = study, lease
        self._seconds = min(LONGEST_HEATS_S, BUDGET_SHARE * (study.request.budget_s or float("inf")))
        self.slowdowns: dict[str, float] = {}  # by id, the time of each entrant of the first heats over the winner's

    def ranked(self) -> Iterator[tuple[Variant, bytes | None]]:
        """Yields each kernel that was timed, with its binary, fastest first. Later heats run only when needed."""
        waiting = [(time_us, variant) for time_us, variant in self._study.ranked() if has_binary(variant)]
        while waiting:
            fastest_us = waiting[0][0]
            entrants = [
                variant
                for time_us, variant in waiting[: self._size(fastest_us)]
                if time_us <= WITHIN_REACH * fastest_us
            ]
            del waiting[: len(entrants)]
            yield from self._in_order(entrants)

    def _size(self, call_us: float) -> int:
        study, op = self._study, self._study.request.op
        in_time = self._seconds * 1e6 / (_CALLS_FOR_AN_ENTRANT * len(op.signature.storage_orders) * max(call_us, 1))
        in_memory = study.device_kind.memory / op.costs.memory(study.shape)  # each may keep a workspace
        return max(int(min(in_time, in_memory, MOST_ENTRANTS)), FEWEST_ENTRANTS)

    def _in_order(self, entrants: list[Variant]) -> list[tuple[Variant, bytes | None]]:
        study, built = self._study, []
        for variant, build in zip(entrants, self._lease.pool.build(study.device_kind, entrants), strict=True):
            if build.failure:
                raise SearchError(f"{variant} no longer builds:\n{build.failure.message}")
            built.append((variant, build.binary))
        if len(built) == 1:
            return built
        study.progress.note(f"running heats of {len(built)} variants")
        for _ in range(MOST_RACES):
            places = self._lease.run(RunHeats([binary for _, binary in built], self._seconds))
            if not isinstance(places, TooBusy):
                break
        if isinstance(places, TooBusy):
            raise UndecidedError(places.message)
        if isinstance(places, Finding):
            # It is not known which kernel failed. The gate and the race will find out if it comes to matter.
            study.progress.warn(f"{study.shape}: the heats failed, so the trials decide the order: {places.message}")
            return built
        self.slowdowns = self.slowdowns or {entrants[place.entrant].id: place.slowdown for place in places}
        return [built[place.entrant] for place in places]
