"""A study is one shape on one kind of device: the variants that may be tried, and the trials of them so far."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from tuner.formatting import first_line
from tuner.measure.experiment import Experiment
from tuner.runtime.lookup import Lookup
from tuner.search.defaults import trials_for_configs
from tuner.search.request import Result, Settings
from tuner.store.releases import Releases
from tuner.store.table import Row
from tuner.store.trials import Finding, Outcome, Setting, Trial, TrialLog
from tuner.store.undecided import UndecidedLog
from tuner.variants import faults
from tuner.variants.ops.custom.launch_op import LaunchOp
from tuner.variants.spec.family import Variant, family_of, has_binary
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target
from tuner.workers.device_kind import DeviceKind
from tuner.workers.progress import Progress


def is_retryable(finding: Finding) -> bool:
    """Whether a stored failure may have been the machine's, so that the next search tries the variant again."""
    if finding.outcome in (Outcome.LAUNCH_ERROR, Outcome.CRASH):
        message = finding.message
        return "does not load" in message or faults.lacks_memory(message) or faults.machine_fault(message) is not None
    return finding.outcome in (Outcome.BUILD_ERROR, Outcome.LOST)


class Study:
    def __init__(self, settings: Settings, op: Op, shape: Shape, device_kind: DeviceKind, progress: Progress) -> None:
        self.settings, self.op, self.shape, self.device_kind, self.progress = settings, op, shape, device_kind, progress
        device, releases = device_kind.fingerprint, Releases(settings.store)
        self.target = get_target(device.target)
        self.experiment = Experiment(op, shape, settings.accuracy, settings.hang_s, settings.clock_for)
        self.key = device_kind.key(op, shape.key, settings.accuracy)
        self.setting = Setting(**self.key._asdict(), target=device.target, driver=device.driver)
        # The ids of the variants that a rollback removed. They may not be published again.
        self.held = {variant for key, variant in releases.note(releases.current()).holds if key == self.key}
        self.candidates = [
            variant
            for variant in op.legal(shape, self.target)
            if settings.accuracy in ("relaxed", family_of(variant).accuracy(variant.params))
            and not (variant.id in self.held and has_binary(variant))
        ]
        # The finals time the baseline anyway, so it gets a trial only if it takes none from a kernel.
        if settings.trials and len(kernels := list(filter(has_binary, self.candidates))) >= settings.trials:
            self.candidates = kernels
        self.log = TrialLog(settings.store)
        self.trials: dict[Variant, Trial] = {}  # first the reused ones, then the new ones
        self.untimed: dict[Variant, str] = {}  # those that the machine was too busy to time, each with the cause
        self._reuse_stored_trials()
        self.reused = len(self.trials)
        if isinstance(op, LaunchOp):
            self._take_over_vote(op)

    def record(self, variant: Variant, finding: Finding, build_s: float | None) -> None:
        self.trials[variant] = self._logged(variant, finding, build_s)
        self.progress.tried(self.trials[variant])

    def _logged(self, variant: Variant, finding: Finding, build_s: float | None) -> Trial:
        provenance = self.device_kind.provenance(variant)
        return self.log.add(Trial(self.setting, variant.id, variant.params, *provenance, finding, build_s))

    def amend(self, variant: Variant, finding: Finding) -> None:
        """Replaces the trial's finding with a later one, such as the gate's, and keeps the trial's samples."""
        trial = self.trials[variant]
        finding = replace(finding, samples_us=trial.finding.samples_us)
        self.log.amend(trial, finding)
        self.trials[variant] = replace(trial, finding=finding)

    def result(self, row: Row, changed: bool, slowdowns: Mapping[str, float]) -> Result:
        failed = sum(not trial.finding.ok for trial in self.trials.values())
        return Result(self.shape, row, changed, len(self.trials) - self.reused, self.reused, failed, slowdowns)

    def variant_of(self, row: Row) -> Variant | None:
        """The variant that has had a trial with the row's very kernel."""
        built = (row.variant, row.toolchain, row.source_hash)
        trials = self.trials.items()
        return next((each for each, trial in trials if (each.id, trial.toolchain, trial.source_hash) == built), None)

    def ranked(self) -> list[tuple[float, Variant]]:
        """The best sample and the variant of each trial that has not failed, fastest first.

        A burst of other work on the machine can spoil most of a trial's samples, and so its median.
        """
        findings = ((trial.finding, variant) for variant, trial in self.trials.items())
        timed = [(min(finding.samples_us), variant) for finding, variant in findings if finding.time_us is not None]
        return sorted(timed, key=lambda pair: pair[0])

    def best_us(self) -> float:
        return min((trial.finding.time_us or math.inf for trial in self.trials.values()), default=math.inf)

    def starting_variants(self) -> list[Variant]:
        """The candidates that their families would try first."""
        candidates = set(self.candidates)
        return [variant for variant in self.op.starting_variants(self.shape, self.target) if variant in candidates]

    def serving(self, rows: Iterable[Row]) -> list[Row]:
        """The rows that a call at this shape on this device would try, in order."""
        found = self.device_kind.covering(Lookup(rows, self.settings.accuracy), self.op, self.shape)
        return [each.row for each in found if each.why_unusable is None]

    def basis(self, limits: object) -> str:
        """A digest of all that the finals choose from. A finished shape need not race again while this is the same."""
        trials = sorted(
            (variant.id, trial.toolchain, trial.source_hash, trial.finding.ok)
            for variant, trial in self.trials.items()
            if not is_retryable(trial.finding)
        )
        candidates, torch_version = [variant.id for variant in self.candidates], self.device_kind.torch_version
        parts = (limits, self.op.version, self.setting, torch_version, sorted(self.held), candidates, trials)
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def _take_over_vote(self, op: LaunchOp) -> None:
        """A config that has already failed has had its trial."""
        for variant, finding in op.failures.items():
            if variant in self.candidates and variant not in self.trials:
                self.trials[variant] = self._logged(variant, finding, None)
            elif variant in self.trials and self.trials[variant].finding.ok:
                self.amend(variant, finding)
            self.progress.warn(f"{self.shape}: {variant} is left out: {first_line(finding.message)}")
        self.settings = replace(self.settings, trials=trials_for_configs(len(self.candidates)) + len(op.failures))

    def _reuse_stored_trials(self) -> None:
        candidates = {variant.id: variant for variant in self.candidates}
        unwatched_until = UndecidedLog(self.settings.store).unwatched_until(self.key)
        for trial in self.log.find(**vars(self.setting)):
            variant, finding = candidates.get(trial.variant), trial.finding
            is_doubtful = is_retryable(finding) or (finding.ok and trial.created <= unwatched_until)
            built = (trial.toolchain, trial.source_hash)
            if variant and not is_doubtful and built == self.device_kind.provenance(variant):
                self.trials[variant] = trial
