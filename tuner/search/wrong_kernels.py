"""Which rows must stop serving, and which variants may not start to, because their kernel was shown to be wrong."""

from collections.abc import Iterable

from tuner.measure.failures import Unloadable, Unsupported
from tuner.search.study import Study, is_retryable
from tuner.store.table import Row
from tuner.store.trials import Finding, Outcome
from tuner.variants.spec.shape import Shape


class WrongKernels:
    """What one study has shown."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._failures: list[tuple[bytes | None, Shape, Finding, Row | None]] = []

    def add(self, binary: bytes | None, shape: Shape, finding: Finding, row: Row | None = None) -> None:
        """Notes a failure at a shape, unless the kernel left the call to torch or the machine may be the cause.

        If the kernel was that of a `row`, the row goes whatever its range is.
        """
        if not (finding.ok or isinstance(finding, Unloadable | Unsupported) or is_retryable(finding)):
            self._failures.append((binary, shape, finding, row))

    def among(self, rows: Iterable[Row]) -> dict[Row, str]:
        """The rows that could run a kernel where it has failed, each with the failure."""
        study, found = self._study, dict[Row, str]()
        op, accuracies = study.op, ("strict", study.settings.accuracy)
        for row in rows:
            is_ours = (row.op, row.dtype) == (op.name, op.precision.name) and row.accuracy in accuracies
            if not is_ours or row.binary is None or row.variant == op.baseline_variant.id:
                continue
            in_trial = (row.binary, study.shape, self.wrong_trial_of(row), None)
            for binary, shape, finding, its_row in (*self._failures, in_trial):
                if finding and (its_row == row or (binary == row.binary and row.serves.covers(shape))):
                    found.setdefault(row, f"at {shape}: {finding.message}")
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
