"""The finals turn a study's trials into one row of the table.

Heats rank the fastest variants. The first of them that passes the gate is the *finalist*. It races on one device
against the baseline and the incumbent, and the winner is then checked at the ends of the range of shapes that its row
will serve. Every race is kept in the trial log. If the machine is too busy to decide, there is no row.
"""

import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from tuner.measure.evaluator import TooBusy
from tuner.measure.failures import Disqualified, Unloadable, Unsupported
from tuner.measure.noise import spread
from tuner.measure.timing import Samples
from tuner.runtime.lookup import STORAGE_ORDERS, checked_conditions
from tuner.search import promotion, storage_orders
from tuner.search.errors import SearchError, UndecidedError
from tuner.search.field import Field
from tuner.search.promotion import BASELINE, MOST_RACES
from tuner.search.study import Study
from tuner.search.wrong_kernels import WrongKernels, covers
from tuner.store.advice import command_for
from tuner.store.database import timestamp
from tuner.store.races import Dropout, Entrant, RaceLog, RaceRecord, Reason, Role
from tuner.store.safe_text import plain
from tuner.store.table import Row
from tuner.store.trials import Finding, Outcome
from tuner.store.undecided import UndecidedLog
from tuner.variants.load.archive import kind_of
from tuner.variants.spec.family import Variant, has_binary
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.shape_range import ShapeRange
from tuner.workers.build_task import is_lost
from tuner.workers.calls import CheckRange, Race, RunGate, WorkerCall
from tuner.workers.lease import Lease

_WRONG_IN_RANGE = "it is wrong at an end of the range that this shape stands for"

R = TypeVar("R")
Races = list[list[Samples]]  # for each storage order, the samples of each contender
# The error of each binary that has passed the gate, by all that its hard cases depend on.
HardErrors = dict[tuple[object, ...], float]


@dataclass(frozen=True)
class Contender:
    source: Variant | Row  # the incumbent is a Row, because its family may no longer exist
    binary: bytes | None
    residual: float

    @property
    def variant_id(self) -> str:
        return self.source.variant if isinstance(self.source, Row) else self.source.id

    @property
    def role(self) -> Role:
        if isinstance(self.source, Row):
            return "incumbent"
        return "finalist" if has_binary(self.source) else "baseline"


class DecidedRace(NamedTuple):
    contenders: list[Contender]  # those that finished it
    races: Races
    winner: int  # an index into `contenders`
    reason: Reason
    orders: tuple[int, ...]  # the storage orders that the winner is to serve
    spread: float  # the greatest of any contender


class Decision(NamedTuple):
    row: Row  # the winner, with this race's figures
    changed: bool  # whether it is to be published
    slowdowns: Mapping[str, float]  # by id, each variant's time in the heats over that of the fastest


class Finals:
    def __init__(
        self,
        study: Study,
        lease: Lease,
        own_row: Row | None,
        serving: Sequence[Row],
        hard_errors: HardErrors,
        wrong: WrongKernels,
    ) -> None:
        """`own_row` is published under the study's key. `serving` are the rows that a call would try, in order.

        All the finals of a search share `hard_errors`. Each kernel that fails is noted in `wrong`.
        """
        self._study, self._lease, self._own_row, self._serving = study, lease, own_row, serving
        self._hard_errors, self._wrong = hard_errors, wrong
        self._range_faults: dict[tuple[bytes | None, Shape], Finding | None] = {}  # by binary and end of the range
        self._dropouts: list[Dropout] = []
        self._field = Field(study, lease)
        self._ranked: Iterator[tuple[Variant, bytes | None]] = self._field.ranked()

    def run(self) -> Decision:
        """Raises UndecidedError if the machine is too busy."""
        study = self._study
        contenders = [self._baseline(), *self._incumbent()]
        contenders += self._finalist(contenders)
        if len(contenders) == 1:
            self._require_all_timed()
        for done in range(MOST_RACES):
            study.progress.note("racing again, because of noise" if done else "racing against torch")
            contenders, races = self._races(contenders)
            if isinstance(races, TooBusy):
                why = races.message
                continue
            race = self._decided_race(contenders, races)
            if race.reason is Reason.NOISE:
                why = f"{MOST_RACES} races were too noisy to decide, with a spread of {race.spread:.0%}"
                self._log(race, row=None)
                continue
            if race.winner == BASELINE:
                self._require_all_timed()
            decision = self._decision(race)
            self._log(race, decision.row)
            return decision
        raise UndecidedError(why)

    def _require_all_timed(self) -> None:
        """torch has not won while a kernel that was never timed may be faster."""
        for variant, cause in self._study.untimed.items():
            if has_binary(variant):
                raise UndecidedError(cause)

    def _decided_race(self, contenders: list[Contender], races: Races) -> DecidedRace:
        study = self._study
        incumbent = next((index for index, each in enumerate(contenders) if isinstance(each.source, Row)), BASELINE)
        serving = contenders[incumbent].source
        published = storage_orders.orders_of(serving) if isinstance(serving, Row) else ()
        outcomes = storage_orders.outcomes(races, incumbent, published)
        samples = [outcome.overall for outcome in outcomes]
        winner = promotion.winner(samples, incumbent)
        if not outcomes[winner].orders:  # it has lost to the baseline in both storage orders
            winner = BASELINE
        reason = _reason(samples, winner, incumbent)
        if winner == BASELINE != incumbent and study.request.op.baseline_variant.id in study.held:
            winner, reason = incumbent, Reason.HOLD
        orders = outcomes[winner].orders or published
        if not promotion.is_conclusive(samples, winner, incumbent):
            winner, reason, orders = incumbent, Reason.NOISE, published
        return DecidedRace(contenders, races, winner, reason, orders, max(map(spread, samples)))

    def _log(self, race: DecidedRace, row: Row | None) -> None:
        """`row` is what the race made or kept. It is None if the race decided nothing."""
        study = self._study
        entrants = (
            Entrant(each.role, each.variant_id, tuple(tuple(samples[index]) for samples in race.races))
            for index, each in enumerate(race.contenders)
        )
        record = RaceRecord(
            study.setting,
            tuple(entrants),
            race.winner,
            race.reason,
            race.orders if len(race.races) > 1 and race.winner != BASELINE else (),
            dict(self._field.slowdowns),
            tuple(replace(each, cause=plain(each.cause)) for each in self._dropouts),
            tuple(sorted(study.held)),
            row.tuned_at if row else "",
        )
        RaceLog(study.request.store).add(record)

    def _decision(self, decided: DecidedRace) -> Decision:
        """The row has the figures of the first storage order that the winner is to serve."""
        contenders, races, winner, _, orders, _ = decided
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
        if own_row and own_row.binary == best.binary and not self._wrong.among([own_row]):
            has_noisy_figures = UndecidedLog(study.request.store).noisy_rows([own_row])
            unrecorded = checked_conditions(study.request.op, own_row.threads).keys() - json.loads(own_row.serves)
            is_outdated = has_noisy_figures or (unrecorded and winner != BASELINE)
            if is_outdated or (has_orders and orders != storage_orders.orders_of(own_row)):
                # It gets a new time, because a merge keeps the later of two rows.
                row = replace(own_row, **figures, serves=self._served_ranges(best, only_order), tuned_at=timestamp())
                return Decision(row, True, self._field.slowdowns)
            return Decision(replace(own_row, **figures), False, self._field.slowdowns)
        if isinstance(source, Row):
            # The nearest row was not beaten. A copy keeps this shape on it, whatever is tuned nearby later.
            names = ("variant", "params", "target", "toolchain", "source_hash")
            origin = {name: getattr(source, name) for name in names}
            changed = promotion.beats(samples, baseline) and source.variant not in study.held
        else:
            toolchain, source_hash = study.device_kind.provenance(source)
            params = json.dumps(source.params, sort_keys=True)
            origin = {"variant": source.id, "params": params, "toolchain": toolchain, "source_hash": source_hash}
            # Even if a rollback holds the baseline back, it still replaces an incumbent that has failed.
            changed = own_row is not None or source.id not in study.held
        row = Row(
            **vars(study.setting) | origin | figures,
            serves=self._served_ranges(best, only_order),
            residual=best.residual,
            tuned_at=timestamp(),
            kind=kind_of(best.binary),
            binary=best.binary,
        )
        return Decision(row, changed, self._field.slowdowns)

    def _on_device(self, what: str, call: WorkerCall[R]) -> R | Finding:
        """Raises if the worker is lost, because that says nothing about a kernel and must not decide the finals."""
        result = self._lease.run(call)
        if isinstance(result, Finding) and is_lost(result):
            raise SearchError(f"{what} at {self._study.shape} could not run: {result.message}")
        return result

    def _gate(self, binary: bytes | None) -> Finding:
        study, op = self._study, self._study.request.op
        key = (op, study.device_kind, study.request.accuracy, op.gate.hard_shape(study.shape), binary)
        finding = self._on_device("the gate", RunGate(binary, self._hard_errors.get(key)))
        if finding.residual is not None:
            self._hard_errors[key] = finding.error or 0
        self._wrong.add(binary, study.shape, finding)
        return finding

    def _baseline(self) -> Contender:
        finding = self._gate(None)
        if finding.residual is None:
            raise SearchError(f"the baseline itself fails at {self._study.shape}: {finding.message}")
        op = self._study.request.op
        return Contender(op.baseline_variant, op.baseline_binary, finding.residual)

    def _incumbent(self) -> list[Contender]:
        """The published kernel that a call at this shape runs now. The list is empty unless it passes its checks."""
        study = self._study
        for row in self._serving:
            if row.binary is None or row.variant == study.request.op.baseline_variant.id:
                break
            study.progress.note(f"gating the incumbent, {row.variant}")
            finding = self._wrong.wrong_trial_of(row) or self._gate(row.binary)
            if finding.residual is not None:
                incumbent = Contender(row, row.binary, finding.residual)
                if not (fault := self._fault_that_bars(incumbent)):
                    return [incumbent]
                finding = fault[1]
                self._wrong.add(row.binary, *fault, row)
            else:
                self._amend_trial_of(row, finding)
            if isinstance(finding, Unloadable) and row == self._own_row:
                raise SearchError(
                    f"the published kernel for {study.shape} cannot be raced here, so its row stays: "
                    f"{finding.message}; to give it up, go back to a release without it with "
                    f"{command_for(study.request.store, 'rollback')}"
                )
            if isinstance(finding, Unsupported) and row != self._own_row:
                continue  # a call would pass over this row too
            study.progress.warn(f"{study.shape}: the incumbent, {row.variant}, does not pass here: {finding.message}")
            self._dropouts.append(Dropout("incumbent", row.variant, finding.message))
        return []

    def _amend_trial_of(self, row: Row, finding: Finding) -> None:
        """Keeps a published kernel's wrong result in the trial log, so that no later row of it serves this shape."""
        study = self._study
        for variant in study.candidates:
            is_same = variant.id == row.variant and study.device_kind.provenance(variant) == (
                row.toolchain,
                row.source_hash,
            )
            if is_same and finding.outcome is Outcome.WRONG and variant in study.trials:
                study.amend(variant, finding)

    def _finalist(self, entered: list[Contender]) -> list[Contender]:
        """Gates the next variants, fastest first, until one passes. There is none if the fastest is already entered.

        A built-in variant that is wrong in its range is never taken. A user's may be meant for only some sizes, and its
        row then serves this shape alone. If the shape stands for a range, it is taken only if no other passes.
        """
        study = self._study
        is_for_range = any(isinstance(each, ShapeRange) and study.shape in each for each in study.request.shapes)
        wrong_in_range: list[Contender] = []
        for variant, binary in self._ranked:
            if any(binary == each.binary for each in entered):
                return []
            study.progress.note(f"gating {variant}")
            finding = self._gate(binary)
            study.amend(variant, finding)
            if finding.residual is None:
                study.progress.warn(f"{study.shape}: {variant} fails the gate: {finding.message}")
                self._dropouts.append(Dropout("finalist", variant.id, finding.message))
                continue
            contender = Contender(variant, binary, finding.residual)
            if fault := self._fault_that_bars(contender):
                self._dropouts.append(Dropout("finalist", variant.id, f"at {fault[0]}: {fault[1].message}"))
                continue
            if not (is_for_range and self._is_wrong_in_range(contender)):
                return [contender]
            wrong_in_range.append(contender)
            self._dropouts.append(Dropout("finalist", variant.id, _WRONG_IN_RANGE))
        for taken in wrong_in_range[:1]:
            self._dropouts.remove(Dropout("finalist", taken.variant_id, _WRONG_IN_RANGE))
        return wrong_in_range[:1]

    def _races(self, contenders: list[Contender]) -> tuple[list[Contender], Races | TooBusy]:
        """Returns those that finished, and their samples. If one fails, the race is run again with another finalist."""
        study = self._study
        while isinstance(result := self._race_once(contenders), Finding):
            if isinstance(result, TooBusy):
                return contenders, result
            failures = self._at_fault(contenders, result)
            if not failures:
                raise SearchError(f"the race at {study.shape} failed: {result.message}")
            for failed, finding in failures:
                contenders = [each for each in contenders if each is not failed]
                study.progress.warn(f"{study.shape}: {failed.variant_id} fails in the race: {finding.message}")
                self._dropouts.append(Dropout(failed.role, failed.variant_id, finding.message))
                self._wrong.add(failed.binary, study.shape, finding)
                if isinstance(failed.source, Variant):
                    study.amend(failed.source, finding)
                else:
                    self._amend_trial_of(failed.source, finding)
            if not any(isinstance(each.source, Variant) for each in contenders[1:]):
                contenders += self._finalist(contenders)
        return contenders, result

    def _race_once(self, contenders: Sequence[Contender]) -> Races | Finding:
        races = []
        for order in self._study.request.op.signature.storage_orders:
            samples = self._on_device("the race", Race([each.binary for each in contenders], order, brief=True))
            if isinstance(samples, Finding):
                return samples
            races.append(samples)
        return races

    def _at_fault(self, contenders: list[Contender], failure: Finding) -> list[tuple[Contender, Finding]]:
        """Finds who made a race fail. If the failure does not say, each contender but the baseline races alone."""
        if isinstance(failure, Disqualified):
            return [(contenders[failure.index], failure)]
        alone = [(each, self._race_once([each])) for each in contenders[1:]]
        return [(each, result) for each, result in alone if isinstance(result, Finding) and not result.ok]

    def _served_ranges(self, winner: Contender, only_order: int | None) -> str:
        """The row's `serves`. An end that cannot be checked becomes the tuned shape. After a wrong result, both do."""
        shape, costs = self._study.shape, self._study.request.op.costs
        is_wrong = self._is_wrong_in_range(winner)
        ends = [shape if is_wrong or self._range_fault(winner, end) else end for end in costs.range_ends(shape)]
        ranges = costs.served_ranges(*ends)
        if only_order is not None:
            ranges[STORAGE_ORDERS] = (only_order, only_order)
        checked = checked_conditions(self._study.request.op, self._study.setting.threads)
        return json.dumps(ranges | checked, sort_keys=True, separators=(",", ":"))

    def _is_wrong_in_range(self, contender: Contender) -> bool:
        return bool(self._faults_in_range(contender))

    def _fault_that_bars(self, contender: Contender) -> tuple[Shape, Finding] | None:
        """A failure in its range for which a kernel may not race: any of a built-in's, and any where a row serves."""
        source, is_built_in = contender.source, self._study.request.op.is_built_in
        if not (is_built_in or isinstance(source, Row)):
            return None
        faults = self._faults_in_range(contender)
        return next(
            (each for each in faults if is_built_in or (isinstance(source, Row) and covers(source, each[0]))), None
        )

    def _faults_in_range(self, contender: Contender) -> list[tuple[Shape, Finding]]:
        """Where the kernel fails in the range of this shape: at its ends, and wherever the trial log shows it."""
        study, source = self._study, contender.source
        if contender.variant_id == study.request.op.baseline_variant.id:
            return []
        ends = ((end, self._range_fault(contender, end)) for end in study.request.op.costs.range_ends(study.shape))
        faults = [(end, fault) for end, fault in ends if fault and not isinstance(fault, Unsupported)]
        built = (
            (source.toolchain, source.source_hash) if isinstance(source, Row) else study.device_kind.provenance(source)
        )
        return faults + self._wrong.logged_in_range(contender.variant_id, built)

    def _range_fault(self, contender: Contender, end: Shape) -> Finding | None:
        """Why the kernel may not serve from the tuned shape to this end of its range, or None if it may."""
        study, key = self._study, (contender.binary, end)
        if end == study.shape or contender.variant_id == study.request.op.baseline_variant.id:
            return None
        if key not in self._range_faults:
            finding = self._on_device("a check", CheckRange(contender.binary, end))
            self._range_faults[key] = None if finding.ok else finding
            self._wrong.add(contender.binary, end, finding)
            if not (finding.ok or (isinstance(finding, Unsupported) and study.request.op.is_built_in)):
                study.progress.warn(
                    f"{study.shape}: {contender.variant_id} may not serve as far as {end}: {finding.message}"
                )
        return self._range_faults[key]


def _reason(samples: Sequence[Samples], winner: int, incumbent: int) -> Reason:
    """Why the winner of a conclusive race won."""
    if len(samples) == 1:
        return Reason.ALONE
    if winner != incumbent:
        return Reason.GAIN
    rivals = (each for index, each in enumerate(samples) if index != winner)
    return Reason.LEAD if all(promotion.beats(samples[winner], rival) for rival in rivals) else Reason.TIE
