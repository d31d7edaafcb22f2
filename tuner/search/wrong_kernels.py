"""Which rows must stop serving, and which variants may not start to, because their kernel was shown to be wrong."""

from collections.abc import Iterable

from tuner.measure.failures import Unloadable, Unsupported
from tuner.search.study import Study, is_retryable
from tuner.store.table import Row
from tuner.store.trials import Finding, Outcome
from tuner.variants.spec.shape import Shape


def is_kernels_fault(finding: Finding) -> bool:
    """False if it passed, if it left the call to torch, or if the machine may be the cause."""
    return not (finding.ok or isinstance(finding, Unloadable | Unsupported) or is_retryable(finding))


class WrongKernels:
    """What one study has shown."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._rows: dict[Row, str] = {}
        self._binaries: list[tuple[bytes | None, Shape, str]] = []

    def add(self, binary: bytes | None, shape: Shape, finding: Finding, row: Row | None = None) -> None:
        """Notes a failure at a shape. If the kernel was that of a `row`, the row goes whatever its range is."""
        if is_kernels_fault(finding):
            self._binaries.append((binary, shape, f"at {shape}: {finding.message}"))
            if row:
                self._rows[row] = self._binaries[-1][2]

    def among(self, rows: Iterable[Row]) -> dict[Row, str]:
        """The rows that could run a kernel where it has failed, each with the failure."""
        study, found = self._study, {}
        op, accuracies = study.op, ("strict", study.settings.accuracy)
        for row in rows:
            is_ours = (row.op, row.dtype) == (op.name, op.precision.name) and row.accuracy in accuracies
            if not is_ours or row.binary is None or row.variant == op.baseline_variant.id:
                continue
            causes = [why for binary, at, why in self._binaries if binary == row.binary and row.serves.covers(at)]
            if row.serves.covers(study.shape) and (finding := self.wrong_trial_of(row)):
                causes.append(f"at {study.shape}: {finding.message}")
            if cause := self._rows.get(row) or next(iter(causes), None):
                found[row] = cause
        return found

    def wrong_trial_of(self, row: Row) -> Finding | None:
        """A kernel that is wrong only now and then may fail its trial, and pass the gate."""
        variant = self._study.variant_of(row) if row.target == self._study.setting.target else None
        finding = variant and self._study.trials[variant].finding
        return finding if finding and finding.outcome is Outcome.WRONG else None

    def logged_in_range(self, variant_id: str, provenance: tuple[str, str]) -> list[tuple[Shape, Finding]]:
        """The kernel's wrong results in the trial log, at the other shapes that a row of this study would serve."""
        study, found = self._study, []
        op, setting = study.op, vars(study.setting) | {"shape": None, "threads": None}
        for trial in study.log.find(None, **setting, variant=variant_id, outcome=Outcome.WRONG):
            if (trial.toolchain, trial.source_hash) == provenance:
                shape = Shape.of(op.axes, trial.setting.shape)
                if shape != study.shape and op.costs.would_cover(study.shape, shape):
                    found.append((shape, trial.finding))
        return found
