"""The space of warp.cuh."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tuner.variants.ops.dense.cuda_squares import fits_shared_memory
from tuner.variants.ops.spectral import lanes
from tuner.variants.spec.family import Constraint, Family, Footprint, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

_WARP, _SMALL_TEAM = 32, 8


def _footprint(op: str, precision: Precision, p: Params, shape: Shape) -> Footprint:
    elements = lanes.elements(op, shape, pitch=lambda rows: rows | 1, noted=2)
    return Footprint(1, _WARP, _WARP // p["team"] * elements * precision.itemsize)


def _starting_params(shape: Shape, target: Target) -> Iterator[Params]:
    """A thread to a row ends soonest. Small teams leave fewer threads idle in a sweep, which suits a large batch."""
    yield {"team": _SMALL_TEAM}
    if lanes.sides(shape)[1] > _SMALL_TEAM:
        yield {"team": _WARP}


def families(op: str, precision: Precision) -> tuple[Family, ...]:
    footprint = partial(_footprint, op, precision)
    few_rows = Constraint(
        "a thread would have more than four rows", lambda p, shape, target: lanes.sides(shape)[0] <= 4 * p["team"]
    )
    warp = Family(
        op,
        "warp",
        {"team": (_SMALL_TEAM, _WARP)},
        platform="cuda",
        template=Path(__file__).with_name("warp.cuh"),
        precision=precision,
        instantiation=f"spectral::small::OnTeams<spectral::small::{op.capitalize()}, {{scalar}}, {{team}}>",
        constraints=(lanes.FITS, few_rows, fits_shared_memory("the matrices of a warp's teams", footprint)),
        starting_params=_starting_params,
        footprint=footprint,
    )
    return (warp,)
