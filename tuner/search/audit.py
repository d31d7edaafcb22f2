"""The accuracy gate over chosen variants, isolated as a search's trials are, with nothing timed or stored."""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tuner.measure.evaluator import Evaluator, Job
from tuner.search.request import Progress
from tuner.search.run import devices, require_fit_here
from tuner.store.trials import Finding
from tuner.variants.load.devices import Device
from tuner.variants.spec.family import Accuracy, Variant, family_of, objection
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target

_HANG_S = 120.0  # the emulator is far slower than torch


@dataclass(frozen=True)
class Check:
    variant: Variant
    shape: Shape
    accuracy: Accuracy
    finding: Finding


def covering_sample(variants: Sequence[Variant], size: int | None, seed: int) -> list[Variant]:
    """Each next variant is the one with the most that is new: its family, then values, then pairs of values.

    With no size, it goes on until each pair of values that a family has has been seen in that family.
    """
    left = {variant: _traits(variant) for variant in random.Random(seed).sample(variants, len(variants))}
    chosen: list[Variant] = []
    while left and len(chosen) != size:
        best = max(left, key=lambda variant: [len(kind) for kind in left[variant]])
        seen = left.pop(best)
        if not any(seen):
            return chosen if size is None else [*chosen, best, *left][:size]
        chosen.append(best)
        for traits in left.values():
            for kind, known in zip(traits, seen, strict=True):
                kind -= known
    return chosen


def _traits(variant: Variant) -> tuple[set[object], ...]:
    family, values = variant.family, sorted(variant.params.items())
    own: set[object] = {(family, value) for value in values}
    return {family}, set(values), own, {(family, pair) for pair in itertools.combinations(values, 2)}


def audit(
    op: Op,
    variants: Sequence[Variant],
    shapes: Sequence[Shape],
    device_type: type[Device],
    accuracy: Accuracy | None,
    progress: Progress,
) -> Iterator[Check]:
    """With no accuracy given, each variant is held to the one that it is meant for, wherever it is legal."""
    require_fit_here(op, shapes, device_type)
    levels = {variant: accuracy or family_of(variant).accuracy(variant.params) for variant in variants}
    ordered = sorted(levels, key=levels.__getitem__)  # a worker keeps the inputs of one job
    with devices(device_type, None, progress=progress) as pool:
        for rig in pool.rigs():
            builds = pool.build(rig, ordered)
            for shape in shapes:
                jobs = {level: Job(op, shape, level, _HANG_S) for level in set(levels.values())}
                for variant, built in zip(ordered, builds, strict=True):
                    if objection(variant, shape, get_target(rig.fingerprint.target)):
                        continue
                    finding = built.failure or pool.run(rig, jobs[levels[variant]], Evaluator.gate, built.binary)
                    yield Check(variant, shape, levels[variant], finding)
