"""One shape on one kind of device: its candidates, and what the trial log already says about them."""

import hashlib
import math
from collections.abc import Collection, Iterable
from dataclasses import replace

from tuner.measure.evaluator import Job
from tuner.runtime.lookup import Lookup
from tuner.search.device_kind import DeviceKind
from tuner.search.request import Progress, Request
from tuner.store.releases import Hold
from tuner.store.table import Key, Row
from tuner.store.trials import Finding, Outcome, Setting, Trial, TrialLog
from tuner.variants import faults
from tuner.variants.spec.family import Variant, family_of, has_binary
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target


def is_retryable(finding: Finding) -> bool:
    """Whether a stored failure may have been the machine's, so that the next search tries the variant again."""
    if finding.outcome in (Outcome.LAUNCH_ERROR, Outcome.CRASH):
        said = finding.message
        return "does not load" in said or faults.lacks_memory(said) or faults.machine_fault(said) is not None
    return finding.outcome in (Outcome.BUILD_ERROR, Outcome.LOST)


class Study:
    def __init__(
        self, request: Request, shape: Shape, rig: DeviceKind, progress: Progress, holds: Collection[Hold] = ()
    ) -> None:
        op, device = request.op, rig.fingerprint
        self.request, self.shape, self.rig, self.progress = request, shape, rig, progress
        self.target = get_target(device.target)
        self.job = Job(op, shape, request.accuracy, request.hang_s, request.clock_for)
        self.key = Key(
            op.name, shape.key, op.precision.name, request.accuracy, device.kind, device.name, device.threads
        )
        self.setting = Setting(**self.key._asdict(), target=device.target, driver=device.driver)
        self.held = {variant for key, variant in holds if key == self.key}  # by a rollback
        self.candidates = [
            variant
            for variant in op.legal(shape, self.target)
            if request.accuracy in ("relaxed", family_of(variant).accuracy(variant.params))
            and not (variant.id in self.held and has_binary(variant))
        ]
        self.log = TrialLog(request.store)
        self.trials: dict[Variant, Trial] = {}  # the results: reused, then new
        self._recall()
        self.reused = len(self.trials)

    def record(self, variant: Variant, finding: Finding, build_s: float | None) -> None:
        trial = Trial(self.setting, variant.id, variant.params, *self.rig.provenance(variant), finding, build_s)
        self.trials[variant] = self.log.add(trial)
        self.progress.tried(self.trials[variant])

    def amend(self, variant: Variant, finding: Finding) -> None:
        """Puts the gate's finding in the place of the trial's own, and keeps the samples."""
        trial = self.trials[variant]
        finding = replace(finding, samples_us=trial.finding.samples_us)
        self.log.amend(trial, finding)
        self.trials[variant] = replace(trial, finding=finding)

    def ranked(self) -> list[tuple[float, Variant]]:
        """The variants that have failed nothing, fastest first."""
        timed = [(trial.finding.time_us, variant) for variant, trial in self.trials.items()]
        return sorted(((time, variant) for time, variant in timed if time is not None), key=lambda pair: pair[0])

    def best_us(self) -> float:
        return next((time for time, _ in self.ranked()), math.inf)

    def starts(self) -> list[Variant]:
        candidates = set(self.candidates)
        return [variant for variant in self.request.op.starts(self.shape, self.target) if variant in candidates]

    def serving(self, rows: Iterable[Row]) -> list[Row]:
        """The rows that a call at this shape on this device would try, in order."""
        device, lookup = self.rig.fingerprint, Lookup(rows, self.request.accuracy)
        found = lookup.candidates(self.request.op, self.shape, device.kind, device.name, self.target, device.threads)
        return [each.row for each in found if each.objection is None]

    def basis(self, occasion: str) -> str:
        """A digest of what the finals choose from. While it stays the same, so does their answer."""
        trials = sorted(
            (variant.id, trial.toolchain, trial.source_hash, trial.finding.ok)
            for variant, trial in self.trials.items()
            if not is_retryable(trial.finding)
        )
        candidates = [variant.id for variant in self.candidates]
        parts = (
            occasion,
            self.request.op.version,
            self.setting,
            self.rig.torch_version,
            sorted(self.held),
            candidates,
            trials,
        )
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def _recall(self) -> None:
        candidates = {variant.id: variant for variant in self.candidates}
        for trial in self.log.find(**vars(self.setting)):
            variant = candidates.get(trial.variant)
            if variant is None or is_retryable(trial.finding):
                continue
            if (trial.toolchain, trial.source_hash) == self.rig.provenance(variant):
                self.trials[variant] = trial
