"""Races the finalist, the incumbent and the baseline on one device, until a race decides.

Every race is kept in the trial log. If the machine is too busy to decide, there is no row.
"""

from collections.abc import Sequence
from dataclasses import replace

from tuner.measure import promotion, storage_orders
from tuner.measure.evaluator import Evaluator, TooBusy
from tuner.measure.failures import Disqualified
from tuner.measure.noise import spread
from tuner.measure.promotion import BASELINE, MOST_RACES
from tuner.measure.timing import Samples
from tuner.runtime.lookup import orders_of
from tuner.search.qualifying import Qualifier, Qualifying, unless_lost
from tuner.search.request import Result
from tuner.search.rows import result_of
from tuner.search.study import Study
from tuner.store.races import Entrant, RaceLog, RaceRecord, Reason
from tuner.store.table import Row
from tuner.store.trials import Finding
from tuner.variants.spec.family import has_binary
from tuner.workers.errors import UndecidedError, WorkError
from tuner.workers.lease import Lease


class Finals:
    def __init__(self, study: Study, lease: Lease, qualifying: Qualifying) -> None:
        self._study, self._lease, self._qualifying = study, lease, qualifying
        self._entered: list[Qualifier] = []

    async def run(self) -> Result:
        """Raises UndecidedError if the machine is too busy."""
        study, qualifying, log = self._study, self._qualifying, RaceLog(self._study.settings.store)
        self._entered = [await qualifying.baseline(), *await qualifying.incumbent()]
        self._entered += await qualifying.finalist(self._entered)
        if len(self._entered) == 1:
            self._require_all_timed()
        baseline = "the reference" if has_binary(study.op.baseline_variant) else "torch"
        for done in range(MOST_RACES):
            study.progress.note("racing again, because of noise" if done else f"racing against {baseline}")
            if isinstance(races := await self._race_until_none_fails(), TooBusy):
                why = races.message
                continue
            race, widest = self._judge(races)
            if race.reason is Reason.NOISE:
                why = f"{MOST_RACES} races were too noisy to decide, with a spread of {widest:.0%}"
                log.add(race)
                continue
            if race.winner == BASELINE:
                self._require_all_timed()
            result = await result_of(race, self._entered[race.winner], study, qualifying)
            log.add(replace(race, row_tuned_at=result.row.tuned_at))
            return result
        raise UndecidedError(why)

    def _require_all_timed(self) -> None:
        """torch has not won while a kernel that was never timed may be faster."""
        if causes := [cause for variant, cause in self._study.untimed.items() if has_binary(variant)]:
            raise UndecidedError(causes[0])

    async def _race_until_none_fails(self) -> list[list[Samples]] | TooBusy:
        """A kernel that fails drops out, and the next finalist takes its place."""
        while isinstance(result := await self._race(self._entered), Finding) and not isinstance(result, TooBusy):
            if not (failures := await self._at_fault(result)):
                raise WorkError(f"the race at {self._study.shape} failed: {result.message}")
            for failed, finding in failures:
                self._entered.remove(failed)
                self._qualifying.disqualify(failed, finding)
            if not any(each.role == "finalist" for each in self._entered):
                self._entered += await self._qualifying.finalist(self._entered)
        return result

    async def _race(self, qualifiers: Sequence[Qualifier]) -> list[list[Samples]] | Finding:
        """Returns the samples of each qualifier in each storage order."""
        races, binaries = [], [each.binary for each in qualifiers]
        for order in self._study.op.signature.storage_orders:
            samples = await self._lease.run(Evaluator.race, binaries, order, brief=True)
            if isinstance(samples, Finding):
                return unless_lost(samples, "the race", self._study)
            races.append(samples)
        return races

    async def _at_fault(self, failure: Finding) -> list[tuple[Qualifier, Finding]]:
        """Finds who made a race fail. If the failure does not say, each kernel but the baseline races alone."""
        if isinstance(failure, Disqualified):
            return [(self._entered[failure.index], failure)]
        alone = [(each, await self._race([each])) for each in self._entered[1:]]
        return [(each, result) for each, result in alone if isinstance(result, Finding) and not result.ok]

    def _judge(self, races: list[list[Samples]]) -> tuple[RaceRecord, float]:
        """Also returns the greatest spread of any entrant."""
        study, qualifying = self._study, self._qualifying
        incumbent = next((index for index, each in enumerate(self._entered) if each.role == "incumbent"), BASELINE)
        serving = self._entered[incumbent].source
        published = orders_of(serving, study.op) if isinstance(serving, Row) else ()
        offers = storage_orders.offers(races, incumbent, published)
        samples = [offer.overall for offer in offers]
        winner = promotion.winner(samples, incumbent)
        if not offers[winner].orders:  # it has lost to the baseline in every storage order
            winner = BASELINE
        reason = _reason(samples, winner, incumbent)
        if winner == BASELINE != incumbent and study.op.baseline_variant.id in study.held:
            winner, reason = incumbent, Reason.HOLD
        orders = offers[winner].orders or published
        if not promotion.is_conclusive(samples, winner, incumbent):
            winner, reason, orders = incumbent, Reason.NOISE, published
        orders = orders if len(races) > 1 and winner != BASELINE else ()
        entrants = tuple(
            Entrant(each.role, each.variant_id, tuple(tuple(in_order[index]) for in_order in races))
            for index, each in enumerate(self._entered)
        )
        heats, dropouts, held = qualifying.shortlist.slowdowns, tuple(qualifying.dropouts), tuple(sorted(study.held))
        race = RaceRecord(study.setting, entrants, winner, reason, orders, heats, dropouts, held)
        return race, max(map(spread, samples))


def _reason(samples: Sequence[Samples], winner: int, incumbent: int) -> Reason:
    """Why the winner of a conclusive race won."""
    if len(samples) == 1:
        return Reason.ALONE
    if winner != incumbent:
        return Reason.GAIN
    rivals = (each for index, each in enumerate(samples) if index != winner)
    return Reason.LEAD if all(promotion.beats(samples[winner], rival) for rival in rivals) else Reason.TIE
