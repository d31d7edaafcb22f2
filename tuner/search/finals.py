"""From a study's trials to one row: the full gate, a race on one device, and the range that it serves."""

import json
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from tuner.measure.evaluator import Disqualified, Evaluator, Unsupported, Unusable
from tuner.measure.timing import spread
from tuner.search import promotion
from tuner.search.cluster.tasks import is_lost
from tuner.search.errors import SearchError
from tuner.search.promotion import BASELINE, Samples
from tuner.search.study import Study
from tuner.store.database import timestamp
from tuner.store.table import Row
from tuner.store.trials import Finding
from tuner.variants.load.archive import kind_of
from tuner.variants.spec.family import Variant, has_binary

if TYPE_CHECKING:
    from tuner.search.cluster.pool import Pool

FINALISTS = 3
WITHIN_REACH = 1.25  # times the first finalist's trial time
MOST_RACES = 3  # while they are too noisy to decide


@dataclass(frozen=True)
class Contender:
    source: Variant | Row  # a row serves the shape now, and its family may be gone
    binary: bytes | None
    residual: float


class Decision(NamedTuple):
    row: Row  # the winner, with this race's figures
    changed: bool  # whether it is to be published
    noisy: bool  # if so, the winner is merely what serves the shape now


class Finals:
    def __init__(self, study: Study, pool: "Pool", own_row: Row | None, serving: Sequence[Row]) -> None:
        """`own_row` is published under the study's key. `serving` are the rows that a call would try, in order."""
        self._study, self._pool, self._own_row, self._serving = study, pool, own_row, serving

    def run(self) -> Decision:
        study = self._study
        contenders = [self._baseline(), *self._incumbent()]
        contenders += self._finalists(contenders)
        for races in range(MOST_RACES):
            study.progress.note(
                "racing again, because of noise" if races else f"racing {len(contenders) - 1} against torch"
            )
            contenders, samples = self._race(contenders)
            incumbent = next((place for place, each in enumerate(contenders) if isinstance(each.source, Row)), BASELINE)
            place = promotion.winner(samples, incumbent)
            if place == BASELINE and study.request.op.baseline_variant.id in study.held:
                place = incumbent
            if promotion.is_conclusive(samples, place, incumbent):
                return self._decision(contenders[place], samples[place], samples[BASELINE], noisy=False)
        study.progress.warn(
            f"{study.shape}: {MOST_RACES} races were too noisy to decide, with a spread of "
            f"{max(map(spread, samples)):.0%}, so calls run as before: search again when the machine is quiet"
        )
        return self._decision(contenders[incumbent], samples[incumbent], samples[BASELINE], noisy=True)

    def _decision(self, best: Contender, samples: Samples, baseline: Samples, *, noisy: bool) -> Decision:
        study, own_row, source = self._study, self._own_row, best.source
        figures: dict[str, Any] = {
            "time_us": statistics.median(samples),
            "baseline_us": statistics.median(baseline),
            "spread": spread(samples),
        }
        if own_row and own_row.binary == best.binary:
            return Decision(replace(own_row, **figures), False, noisy)
        if isinstance(source, Row):
            # The nearest row was not beaten. A copy keeps this shape on it, whatever is tuned nearby later.
            names = ("variant", "params", "target", "toolchain", "source_hash")
            origin = {name: getattr(source, name) for name in names}
            changed = not noisy and promotion.beats(samples, baseline) and source.variant not in study.held
        else:
            toolchain, source_hash = study.rig.provenance(source)
            params = json.dumps(source.params, sort_keys=True)
            origin = {"variant": source.id, "params": params, "toolchain": toolchain, "source_hash": source_hash}
            # Torch, though held, still replaces an incumbent that has failed.
            changed = own_row is not None or source.id not in study.held
        row = Row(
            **vars(study.setting) | origin | figures,
            serves=self._range(best.binary),
            residual=best.residual,
            tuned_at=timestamp(),
            kind=kind_of(best.binary),
            binary=best.binary,
        )
        return Decision(row, changed, noisy)

    def _on_device(self, what: str, step: Callable[..., Any], *arguments: object) -> Any:
        """A lost worker says nothing about a kernel, so it must decide nothing."""
        result = self._pool.run(self._study.rig, self._study.job, step, *arguments)
        if is_lost(result):
            raise SearchError(f"{what} at {self._study.shape} could not run: {result.message}")
        return result

    def _gate(self, binary: bytes | None) -> Finding:
        finding: Finding = self._on_device("the gate", Evaluator.gate, binary)
        return finding

    def _baseline(self) -> Contender:
        finding = self._gate(None)
        if finding.residual is None:
            raise SearchError(f"the baseline itself fails at {self._study.shape}: {finding.message}")
        op = self._study.request.op
        return Contender(op.baseline_variant, op.baseline_binary, finding.residual)

    def _incumbent(self) -> list[Contender]:
        """The kernel that a call at this shape runs now, from its published binary, and only if it passes here."""
        study = self._study
        for row in self._serving:
            if row.binary is None or row.variant == study.request.op.baseline_variant.id:
                break
            study.progress.note(f"gating the incumbent, {row.variant}")
            finding = self._gate(row.binary)
            if finding.residual is not None:
                return [Contender(row, row.binary, finding.residual)]
            if isinstance(finding, Unusable) and row == self._own_row:
                raise SearchError(
                    f"the published kernel for {study.shape} cannot be raced here, so its row stays: "
                    f"{finding.message}; to give it up, go back to a release without it with tuner rollback"
                )
            study.progress.warn(f"{study.shape}: the incumbent, {row.variant}, does not pass here: {finding.message}")
            if not isinstance(finding, Unusable | Unsupported):  # a call passes over such a row
                break
        return []

    def _finalists(self, entered: list[Contender]) -> list[Contender]:
        """Goes down the ranking until enough have passed the gate."""
        study, passed = self._study, []
        times: list[float] = []
        for time_us, variant in study.ranked():
            if len(times) == FINALISTS or (times and time_us > WITHIN_REACH * times[0]):
                break
            if not has_binary(variant):
                continue
            (built,) = self._pool.build(study.rig, [variant])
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

    def _race(self, contenders: list[Contender]) -> tuple[list[Contender], list[Samples]]:
        """A contender that fails in the race or after it is put out, and the rest race again."""
        study = self._study

        def race(some: list[Contender]) -> Any:
            return self._on_device("the race", Evaluator.race, [each.binary for each in some])

        while isinstance(result := race(contenders), Finding):
            failures: list[tuple[Contender, Finding]]
            if isinstance(result, Disqualified):
                failures = [(contenders[result.place], result)]
            else:  # each runs alone, to find the one at fault
                failures = [(each, alone) for each in contenders[1:] if isinstance(alone := race([each]), Finding)]
            if not failures:
                raise SearchError(f"the race at {study.shape} failed: {result.message}")
            for each, finding in failures:
                contenders = [other for other in contenders if other is not each]
                name = each.source.variant if isinstance(each.source, Row) else each.source.id
                study.progress.warn(f"{study.shape}: {name} fails in the race: {finding.message}")
                if isinstance(each.source, Variant):
                    study.amend(each.source, finding)
        return contenders, result

    def _range(self, binary: bytes | None) -> str:
        """An end that the winner fails at is pulled in to the tuned shape itself."""
        study, op = self._study, self._study.request.op
        ends = [
            end
            if binary is None or end == study.shape or self._on_device("a check", Evaluator.check_at, binary, end).ok
            else study.shape
            for end in op.costs.range_ends(study.shape)
        ]
        return json.dumps(op.costs.served_ranges(*ends), sort_keys=True, separators=(",", ":"))
