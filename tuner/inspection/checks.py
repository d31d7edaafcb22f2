"""Puts chosen variants through the gate, for `tuner check`. They run in device workers. Nothing is timed or stored."""

import itertools
from collections.abc import Iterator, Sequence

from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.measure.preflight import one_of_each_kind, require_fit_here
from tuner.store.trials import Finding
from tuner.variants.load.devices import Device
from tuner.variants.spec.family import Accuracy, Variant, family_of, why_illegal
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target
from tuner.workers.lease import Lease
from tuner.workers.local import local_pool
from tuner.workers.progress import Progress
from tuner.workers.tasks import side_by_side

_HANG_S = 120.0  # the emulator is far slower than torch


def check_variants(
    op: Op,
    variants: Sequence[Variant],
    shapes: Sequence[Shape],
    device: Device,
    accuracy: Accuracy | None,
    progress: Progress,
) -> Iterator[tuple[Variant, Shape, Accuracy, Finding]]:
    """Checks each variant at each shape where it is legal, on every kind of device of this one's type.

    With no `accuracy`, each meets the one it is meant for.
    """
    require_fit_here(op, shapes, type(device))
    accuracies = {variant: accuracy or family_of(variant).accuracy(variant.params) for variant in variants}
    with local_pool(one_of_each_kind(type(device)), None, progress) as pool:
        for kind in pool.device_kinds():
            builds = pool.complete(side_by_side(pool.build(kind, variant) for variant in accuracies))
            # A worker keeps the inputs of only one experiment, so variants of the same accuracy go together.
            for shape, level in itertools.product(shapes, sorted(set(accuracies.values()))):
                with Lease(pool, kind, Experiment(op, shape, level, _HANG_S)) as lease:
                    for (variant, own), built in zip(accuracies.items(), builds, strict=True):
                        if own == level and not why_illegal(variant, shape, get_target(kind.fingerprint.target)):
                            finding = built.failure or pool.complete(lease.run(Evaluator.gate, built.binary))
                            yield variant, shape, level, finding
