"""Decides which kernels may race in a study's finals, and how far from its shape each may serve.

The *finalist* is the fastest variant of the shortlist that passes the gate, and the checks at the ends of its range.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from tuner.measure.evaluator import Evaluator
from tuner.measure.failures import Unloadable, Unsupported
from tuner.search.shortlist import Shortlist
from tuner.search.study import Study
from tuner.search.wrong_kernels import WrongKernels
from tuner.store.advice import command_for
from tuner.store.races import Dropout, Role
from tuner.store.safe_text import plain
from tuner.store.table import Row
from tuner.store.trials import Finding, Outcome
from tuner.variants.spec.family import Variant
from tuner.variants.spec.shape import Shape
from tuner.workers.building import is_lost
from tuner.workers.errors import WorkError
from tuner.workers.lease import Lease

_WRONG_IN_RANGE = "it is wrong at an end of the range that this shape stands for"

R = TypeVar("R")
# The error of each binary that has passed the gate, by all that its hard cases depend on. A run's studies share it.
HardErrors = dict[tuple[object, ...], float]


class Qualifier(NamedTuple):
    """A kernel that has passed the gate."""

    role: Role
    variant_id: str
    source: Variant | Row  # the incumbent's is its Row, because its family may no longer exist
    binary: bytes | None
    residual: float


def unless_lost(result: R, what: str, study: Study) -> R:
    """Raises if the worker was lost, because that says nothing about a kernel and must not decide the finals."""
    if isinstance(result, Finding) and is_lost(result):
        raise WorkError(f"{what} at {study.shape} could not run: {result.message}")
    return result


class Qualifying:
    def __init__(
        self,
        study: Study,
        lease: Lease,
        rows: Sequence[Row],
        wrong: WrongKernels,
        hard_errors: HardErrors,
        is_for_range: bool,
    ) -> None:
        """`rows` are the table's. Each kernel that fails is noted in `wrong`."""
        self._study, self._lease, self._hard_errors, self._is_for_range = study, lease, hard_errors, is_for_range
        self._serving, self.own_row = study.serving(rows), next((row for row in rows if row.key == study.key), None)
        self._range_faults: dict[tuple[bytes | None, Shape], Finding | None] = {}  # by binary and end of the range
        self.wrong, self.shortlist = wrong, Shortlist(study, lease)
        self.dropouts: list[Dropout] = []

    async def baseline(self) -> Qualifier:
        op, finding = self._study.op, await self._gate(None)
        if finding.residual is None:
            raise WorkError(f"the baseline itself fails at {self._study.shape}: {finding.message}")
        return Qualifier("baseline", op.baseline_variant.id, op.baseline_variant, op.baseline_binary, finding.residual)

    async def incumbent(self) -> list[Qualifier]:
        """The published kernel that a call at this shape runs now. The list is empty unless it passes its checks."""
        study = self._study
        for row in self._serving:
            if row.binary is None or row.variant == study.op.baseline_variant.id:
                break
            study.progress.note(f"gating the incumbent, {row.variant}")
            finding = self.wrong.wrong_trial_of(row) or await self._gate(row.binary)
            if finding.residual is None:
                self._amend_trial(row, finding)
            else:
                incumbent = Qualifier("incumbent", row.variant, row, row.binary, finding.residual)
                if not (fault := await self._fault_that_bars(incumbent)):
                    return [incumbent]
                finding = fault[1]
                self.wrong.add(row.binary, *fault, row)
            if isinstance(finding, Unloadable) and row == self.own_row:
                raise WorkError(
                    f"the published kernel for {study.shape} cannot be raced here, so its row stays: "
                    f"{finding.message}; to give it up, go back to a release without it with "
                    f"{command_for(study.settings.store, 'rollback')}"
                )
            if isinstance(finding, Unsupported) and row != self.own_row:
                continue  # a call would pass over this row too
            study.progress.warn(f"{study.shape}: the incumbent, {row.variant}, does not pass here: {finding.message}")
            self.dropouts.append(Dropout("incumbent", row.variant, plain(finding.message)))
        return []

    async def finalist(self, entered: Sequence[Qualifier]) -> list[Qualifier]:
        """Gates the next variants, fastest first, until one passes. There is none if the fastest is already entered.

        A built-in variant that is wrong in its range is never taken. A user's may be meant for only some sizes, and its
        row then serves this shape alone. If the shape stands for a range, it is taken only if no other passes.
        """
        study, wrong_in_range = self._study, []
        while fastest := await self.shortlist.next():
            variant, binary = fastest
            if any(binary == each.binary for each in entered):
                return []
            study.progress.note(f"gating {variant}")
            study.amend(variant, finding := await self._gate(binary))
            if finding.residual is None:
                cause = finding.message
                study.progress.warn(f"{study.shape}: {variant} fails the gate: {cause}")
            else:
                finalist = Qualifier("finalist", variant.id, variant, binary, finding.residual)
                if fault := await self._fault_that_bars(finalist):
                    cause = f"at {fault[0]}: {fault[1].message}"
                elif self._is_for_range and await self._faults_in_range(finalist):
                    cause = _WRONG_IN_RANGE
                    wrong_in_range.append(finalist)
                else:
                    return [finalist]
            self.dropouts.append(Dropout("finalist", variant.id, plain(cause)))
        for taken in wrong_in_range[:1]:
            self.dropouts.remove(Dropout("finalist", taken.variant_id, _WRONG_IN_RANGE))
        return wrong_in_range[:1]

    def disqualify(self, failed: Qualifier, finding: Finding) -> None:
        """Notes a failure in a race."""
        study = self._study
        study.progress.warn(f"{study.shape}: {failed.variant_id} fails in the race: {finding.message}")
        self.dropouts.append(Dropout(failed.role, failed.variant_id, plain(finding.message)))
        self.wrong.add(failed.binary, study.shape, finding)
        if isinstance(failed.source, Row):
            self._amend_trial(failed.source, finding)
        else:
            study.amend(failed.source, finding)

    async def range_ends(self, kernel: Qualifier) -> list[Shape]:
        """An end that cannot be checked becomes the tuned shape. After a wrong result, both do."""
        shape, is_wrong = self._study.shape, await self._faults_in_range(kernel)
        ends = self._study.op.costs.range_ends(shape)
        return [shape if is_wrong or await self._range_fault(kernel, end) else end for end in ends]

    async def _gate(self, binary: bytes | None) -> Finding:
        study = self._study
        key = (study.op, study.device_kind, study.settings.accuracy, study.op.gate.hard_shape(study.shape), binary)
        finding = unless_lost(
            await self._lease.run(Evaluator.gate, binary, self._hard_errors.get(key)), "the gate", study
        )
        if finding.residual is not None:
            self._hard_errors[key] = finding.error or 0
        self.wrong.add(binary, study.shape, finding)
        return finding

    def _amend_trial(self, row: Row, finding: Finding) -> None:
        """Keeps a published kernel's wrong result in the trial log, so that no later row of it serves this shape."""
        if finding.outcome is Outcome.WRONG and (variant := self._study.variant_of(row)):
            self._study.amend(variant, finding)

    async def _fault_that_bars(self, kernel: Qualifier) -> tuple[Shape, Finding] | None:
        """A failure in its range for which a kernel may not race: any of a built-in's, and any where a row serves."""
        if self._study.op.is_built_in:
            return next(iter(await self._faults_in_range(kernel)), None)
        if isinstance(row := kernel.source, Row):
            return next((each for each in await self._faults_in_range(kernel) if row.serves.covers(each[0])), None)
        return None

    async def _faults_in_range(self, kernel: Qualifier) -> list[tuple[Shape, Finding]]:
        """Where the kernel fails in the range of this shape: at its ends, and wherever the trial log shows it."""
        study, source = self._study, kernel.source
        if kernel.role == "baseline":
            return []
        ends = [(end, await self._range_fault(kernel, end)) for end in study.op.costs.range_ends(study.shape)]
        faults = [(end, fault) for end, fault in ends if fault and not isinstance(fault, Unsupported)]
        built = (
            (source.toolchain, source.source_hash) if isinstance(source, Row) else study.device_kind.provenance(source)
        )
        return faults + self.wrong.logged_in_range(kernel.variant_id, built)

    async def _range_fault(self, kernel: Qualifier, end: Shape) -> Finding | None:
        """Why the kernel may not serve from the tuned shape to this end of its range, or None if it may."""
        study, key = self._study, (kernel.binary, end)
        if end == study.shape or kernel.role == "baseline":
            return None
        if key not in self._range_faults:
            finding = unless_lost(await self._lease.run(Evaluator.check_range, kernel.binary, end), "a check", study)
            self._range_faults[key] = None if finding.ok else finding
            self.wrong.add(kernel.binary, end, finding)
            if not (finding.ok or (isinstance(finding, Unsupported) and study.op.is_built_in)):
                cause = finding.message
                study.progress.warn(f"{study.shape}: {kernel.variant_id} may not serve as far as {end}: {cause}")
        return self._range_faults[key]
