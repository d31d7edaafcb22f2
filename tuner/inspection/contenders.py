"""What `tuner bench` and `tuner profile` compare: the baseline, the published winner, and variants that are named."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from tuner.measure.cores import building
from tuner.measure.preflight import require_fit, require_legal
from tuner.runtime.lookup import Lookup
from tuner.store.table import Row
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.errors import InputError
from tuner.variants.load.devices import Device
from tuner.variants.spec.family import Accuracy, has_binary
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape

MOST_NAMED = 16


@dataclass(frozen=True)
class Contender:
    role: Literal["baseline", "published", "named"]
    variant: str  # its id
    binary: bytes | None


@dataclass(frozen=True)
class Comparison:
    """The kernels to compare at one shape."""

    op: Op
    shape: Shape
    accuracy: Accuracy
    contenders: list[Contender]  # the baseline comes first
    table_match: str  # says how the table's rows match the shape, and why


def plan_comparisons(
    op: Op, shapes: Sequence[Shape], accuracy: Accuracy, variant_ids: Sequence[str], rows: Iterable[Row], device: Device
) -> list[Comparison]:
    """Builds the named variants, and looks each shape up in the table's `rows` as a call on `device` would."""
    if len(variant_ids) > MOST_NAMED:
        raise InputError(f"{len(variant_ids)} variants are more than the limit of {MOST_NAMED}")
    require_fit(op, shapes, device.name, device.memory())
    variants = [variant for variant in dict.fromkeys(map(op.variant, variant_ids)) if has_binary(variant)]
    for variant in variants:
        require_legal(variant, shapes, device)
    with building() if variants else contextlib.nullcontext():
        named = [Contender("named", variant.id, build(recipe_for(variant, device.target))) for variant in variants]

    lookup, comparisons = Lookup(rows, accuracy), []
    for shape in shapes:
        choice, kernel = lookup(op, shape, device)
        contenders = [Contender("baseline", op.baseline_variant.id, None)]
        if kernel:
            contenders.append(Contender("published", choice.variant, kernel.binary))
        comparisons.append(Comparison(op, shape, accuracy, contenders + named, f"{choice.match}: {choice.reason}"))
    return comparisons
