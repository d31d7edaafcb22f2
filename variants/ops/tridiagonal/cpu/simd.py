"""The space of simd.hpp."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tuner.variants.ops.tridiagonal.fusing import FUSE_VALUES, starting_fuse_values
from tuner.variants.spec.family import Constraint, Family, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target


def _starting_params(precision: Precision, shape: Shape, target: Target) -> Iterator[Params]:
    """The two widest vectors that the problems fill. Fewer lanes read from fewer places at once, and often win."""
    most = min(shape["batch"] * shape["rhs"], precision.lanes(target))
    filled = [count for count in reversed(precision.lane_counts) if count <= most] or [min(precision.lane_counts)]
    for prefetch in (1, 0):
        for fuse in starting_fuse_values(shape):
            for lanes in filled[:2]:
                yield {"lanes": lanes, "fuse": fuse, "prefetch": prefetch}


def simd(precision: Precision) -> Family:
    return Family(
        op="tridiagonal",
        name="simd",
        platform="cpu",
        precision=precision,
        template=Path(__file__).with_suffix(".hpp"),
        instantiation="tridiagonal::Simd<{lanes}, {fuse}, {prefetch}, {scalar}>",
        parameters={"lanes": precision.lane_counts, "fuse": FUSE_VALUES, "prefetch": (0, 1)},
        constraints=(
            Constraint("the CPU has no vector so wide", lambda p, shape, target: p["lanes"] <= precision.lanes(target)),
        ),
        starting_params=partial(_starting_params, precision),
        problems_at_once=lambda p: p["lanes"],
    )
