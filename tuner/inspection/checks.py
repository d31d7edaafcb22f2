"""Puts chosen variants through the gate, for `tuner check`. They run in device workers. Nothing is timed or stored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tuner.measure.experiment import Experiment
from tuner.measure.preflight import require_fit_here
from tuner.search.request import Progress
from tuner.search.run import open_pool
from tuner.store.trials import Finding
from tuner.variants.load.devices import Device
from tuner.variants.spec.family import Accuracy, Variant, family_of, why_illegal
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target
from tuner.workers.calls import RunGate

_HANG_S = 120.0  # the emulator is far slower than torch


@dataclass(frozen=True)
class Check:
    variant: Variant
    shape: Shape
    accuracy: Accuracy
    finding: Finding


def check_variants(
    op: Op,
    variants: Sequence[Variant],
    shapes: Sequence[Shape],
    device_type: type[Device],
    accuracy: Accuracy | None,
    progress: Progress,
) -> Iterator[Check]:
    """Checks each variant at each shape where it is legal. With no `accuracy`, each meets the one it is meant for."""
    require_fit_here(op, shapes, device_type)
    accuracies = {variant: accuracy or family_of(variant).accuracy(variant.params) for variant in variants}
    # A worker keeps the inputs of only one experiment, so variants of the same accuracy go together.
    ordered = sorted(accuracies, key=lambda variant: accuracies[variant])
    with open_pool(device_type, None, progress=progress) as pool:
        for device_kind in pool.device_kinds():
            builds = pool.build(device_kind, ordered)
            for shape in shapes:
                experiments = {each: Experiment(op, shape, each, _HANG_S) for each in set(accuracies.values())}
                for variant, built in zip(ordered, builds, strict=True):
                    if why_illegal(variant, shape, get_target(device_kind.fingerprint.target)):
                        continue
                    experiment = experiments[accuracies[variant]]
                    finding = built.failure or pool.run(device_kind, experiment, RunGate(built.binary))
                    yield Check(variant, shape, experiment.accuracy, finding)
