"""The finals turn a study's trials into one row of the table.

The fastest variants go through the gate. Those that pass are the *finalists*. They race on one device against the
baseline and the incumbent, and the winner is then checked at the ends of the range of shapes that its row will serve.
"""

import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tuner.measure.failures import Disqualified, Unloadable, Unsupported
from tuner.measure.timing import Samples, spread
from tuner.runtime.lookup import STORAGE_ORDERS
from tuner.search import promotion, storage_orders
from tuner.search.cluster.build_task import is_lost
from tuner.search.cluster.calls import CheckAt, Race, RunGate, WorkerCall
from tuner.search.errors import SearchError
from tuner.search.promotion import BASELINE
from tuner.search.study import Study
from tuner.store.database import timestamp
from tuner.store.table import Row
from tuner.store.trials import Finding
from tuner.variants.load.archive import kind_of
from tuner.variants.spec.family import Variant, has_binary
from tuner.variants.spec.shape import Shape

if TYPE_CHECKING:
    from tuner.search.cluster.pool import Pool

FINALISTS = 3
WITHIN_REACH = 1.25  # a finalist's trial took at most this many times as long as the first finalist's
MOST_RACES = 3  # a race that is too noisy to decide is repeated, up to this many races in all

R = TypeVar("R")
Races = list[list[Samples]]  # for each storage order, the samples of each contender


@dataclass(frozen=True)
class Contender:
    source: Variant | Row  # the incumbent is a Row, because its family may no longer exist
    binary: bytes | None
    residual: float

    @property
    def variant_id(self) -> str:
        return self.source.variant if isinstance(self.source, Row) else self.source.id


class Decision(NamedTuple):
    row: Row  # the winner, with this race's figures
    changed: bool  # whether it is to be published
    noisy: bool  # whether the races were too noisy to decide, in which case the row is what serves the shape now


class Finals:
    def __init__(self, study: Study, pool: "Pool", own_row: Row | None, serving: Sequence[Row]) -> None:
        """`own_row` is published under the study's key. `serving` are the rows that a call would try, in order."""
        self._study, self._pool, self._own_row, self._serving = study, pool, own_row, serving

    def run(self) -> Decision:
        study = self._study
        contenders = [self._baseline(), *self._incumbent()]
        contenders += self._finalists(contenders)
        for attempt in range(MOST_RACES):
            if attempt == 0:
                study.progress.note(f"racing {len(contenders) - 1} against torch")
            else:
                study.progress.note("racing again, because of noise")
            contenders, races = self._races(contenders)
            incumbent = next((index for index, each in enumerate(contenders) if isinstance(each.source, Row)), BASELINE)
            serving = contenders[incumbent].source
            published = storage_orders.orders_of(serving) if isinstance(serving, Row) else ()
            outcomes = storage_orders.outcomes(races, incumbent, published)
            samples = [outcome.overall for outcome in outcomes]
            winner = promotion.winner(samples, incumbent)
            if not outcomes[winner].orders:  # it has lost to the baseline in both storage orders
                winner = BASELINE
            if winner == BASELINE and study.request.op.baseline_variant.id in study.held:
                winner = incumbent
            if promotion.is_conclusive(samples, winner, incumbent):
                return self._decision(contenders, races, winner, outcomes[winner].orders or published, noisy=False)
        study.progress.warn(
            f"{study.shape}: {MOST_RACES} races were too noisy to decide, with a spread of "
            f"{max(map(spread, samples)):.0%}, so calls run as before: search again when the machine is quiet"
        )
        return self._decision(contenders, races, incumbent, published, noisy=True)

    def _decision(
        self, contenders: list[Contender], races: Races, winner: int, orders: tuple[int, ...], *, noisy: bool
    ) -> Decision:
        """`orders` are the storage orders that the winner is to serve. The row has the figures of the first."""
        study, own_row, best = self._study, self._own_row, contenders[winner]
        source, race = best.source, races[min(orders, default=0)]
        samples, baseline = race[winner], race[BASELINE]
        figures: dict[str, Any] = {
            "time_us": statistics.median(samples),
            "baseline_us": statistics.median(baseline),
            "spread": spread(samples),
        }
        has_orders = len(races) > 1 and winner != BASELINE
        only_order = orders[0] if has_orders and len(orders) == 1 else None
        if own_row and own_row.binary == best.binary:
            if has_orders and orders != storage_orders.orders_of(own_row):
                return Decision(
                    replace(own_row, **figures, serves=self._served_ranges(best.binary, only_order)), True, noisy
                )
            return Decision(replace(own_row, **figures), False, noisy)
        if isinstance(source, Row):
            # The nearest row was not beaten. A copy keeps this shape on it, whatever is tuned nearby later.
            names = ("variant", "params", "target", "toolchain", "source_hash")
            origin = {name: getattr(source, name) for name in names}
            changed = not noisy and promotion.beats(samples, baseline) and source.variant not in study.held
        else:
            toolchain, source_hash = study.device_kind.provenance(source)
            params = json.dumps(source.params, sort_keys=True)
            origin = {"variant": source.id, "params": params, "toolchain": toolchain, "source_hash": source_hash}
            # Even if a rollback holds the baseline back, it still replaces an incumbent that has failed.
            changed = own_row is not None or source.id not in study.held
        row = Row(
            **vars(study.setting) | origin | figures,
            serves=self._served_ranges(best.binary, only_order),
            residual=best.residual,
            tuned_at=timestamp(),
            kind=kind_of(best.binary),
            binary=best.binary,
        )
        return Decision(row, changed, noisy)

    def _on_device(self, what: str, call: WorkerCall[R]) -> R | Finding:
        """Raises if the worker is lost, because that says nothing about a kernel and must not decide the finals."""
        result = self._pool.run(self._study.device_kind, self._study.experiment, call)
        if isinstance(result, Finding) and is_lost(result):
            raise SearchError(f"{what} at {self._study.shape} could not run: {result.message}")
        return result

    def _gate(self, binary: bytes | None) -> Finding:
        return self._on_device("the gate", RunGate(binary))

    def _baseline(self) -> Contender:
        finding = self._gate(None)
        if finding.residual is None:
            raise SearchError(f"the baseline itself fails at {self._study.shape}: {finding.message}")
        op = self._study.request.op
        return Contender(op.baseline_variant, op.baseline_binary, finding.residual)

    def _incumbent(self) -> list[Contender]:
        """The published kernel that a call at this shape runs now. The list is empty unless it passes the gate."""
        study = self._study
        for row in self._serving:
            if row.binary is None or row.variant == study.request.op.baseline_variant.id:
                break
            study.progress.note(f"gating the incumbent, {row.variant}")
            finding = self._gate(row.binary)
            if finding.residual is not None:
                return [Contender(row, row.binary, finding.residual)]
            if isinstance(finding, Unloadable) and row == self._own_row:
                raise SearchError(
                    f"the published kernel for {study.shape} cannot be raced here, so its row stays: "
                    f"{finding.message}; to give it up, go back to a release without it with tuner rollback"
                )
            study.progress.warn(f"{study.shape}: the incumbent, {row.variant}, does not pass here: {finding.message}")
            if not isinstance(finding, Unloadable | Unsupported):  # after those two, a call would try the next row
                break
        return []

    def _finalists(self, entered: list[Contender]) -> list[Contender]:
        """Gates the variants, fastest first, until enough have passed. One that is already `entered` is not added."""
        study, passed = self._study, []
        times: list[float] = []
        for time_us, variant in study.ranked():
            if len(times) == FINALISTS or (times and time_us > WITHIN_REACH * times[0]):
                break
            if not has_binary(variant):
                continue
            (built,) = self._pool.build(study.device_kind, [variant])
            if built.failure:
                raise SearchError(f"{variant} no longer builds:\n{built.failure.message}")
            if all(built.binary != each.binary for each in entered):
                study.progress.note(f"gating {variant}")
                finding = self._gate(built.binary)
                study.amend(variant, finding)
                if finding.residual is None:
                    study.progress.warn(f"{study.shape}: {variant} fails the gate: {finding.message}")
                    continue
                passed.append(Contender(variant, built.binary, finding.residual))
            times.append(time_us)
        return passed

    def _races(self, contenders: list[Contender]) -> tuple[list[Contender], Races]:
        """Returns those that finished, and their samples. If one fails, it is removed and the rest race again."""
        study = self._study
        while isinstance(result := self._race_once(contenders), Finding):
            failures = self._at_fault(contenders, result)
            if not failures:
                raise SearchError(f"the race at {study.shape} failed: {result.message}")
            for failed, finding in failures:
                contenders = [each for each in contenders if each is not failed]
                study.progress.warn(f"{study.shape}: {failed.variant_id} fails in the race: {finding.message}")
                if isinstance(failed.source, Variant):
                    study.amend(failed.source, finding)
        return contenders, result

    def _race_once(self, contenders: Sequence[Contender]) -> Races | Finding:
        races = []
        for order in (0, 1) if self._study.request.op.signature.has_storage_orders else (0,):
            samples = self._on_device("the race", Race([each.binary for each in contenders], order))
            if isinstance(samples, Finding):
                return samples
            races.append(samples)
        return races

    def _at_fault(self, contenders: list[Contender], failure: Finding) -> list[tuple[Contender, Finding]]:
        """Finds who made a race fail. If the failure does not say, each contender but the baseline races alone."""
        if isinstance(failure, Disqualified):
            return [(contenders[failure.index], failure)]
        alone = [(each, self._race_once([each])) for each in contenders[1:]]
        return [(each, result) for each, result in alone if isinstance(result, Finding)]

    def _served_ranges(self, binary: bytes | None, only_order: int | None) -> str:
        """The row's `serves`. If the winner fails at one end of the range, that end becomes the tuned shape itself."""
        shape, costs = self._study.shape, self._study.request.op.costs
        ends = [end if self._passes_at(binary, end) else shape for end in costs.range_ends(shape)]
        ranges = costs.served_ranges(*ends)
        if only_order is not None:
            ranges[STORAGE_ORDERS] = (only_order, only_order)
        return json.dumps(ranges, sort_keys=True, separators=(",", ":"))

    def _passes_at(self, binary: bytes | None, shape: Shape) -> bool:
        if binary is None or shape == self._study.shape:
            return True
        return self._on_device("a check", CheckAt(binary, shape)).ok
