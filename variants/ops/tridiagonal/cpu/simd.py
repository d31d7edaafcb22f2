"""The space of simd.hpp."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tuner.variants.ops.dense.cpu_spaces import vector_fits
from tuner.variants.ops.dense.templates import template_family
from tuner.variants.ops.tridiagonal.fusing import FUSE_VALUES, starting_fuse_values
from tuner.variants.spec.family import Family, Params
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
    return replace(
        template_family("tridiagonal", precision, __file__),
        instantiation="tridiagonal::Simd<{lanes}, {fuse}, {prefetch}, {scalar}>",
        parameters={"lanes": precision.lane_counts, "fuse": FUSE_VALUES, "prefetch": (0, 1)},
        constraints=(vector_fits(precision),),
        starting_params=partial(_starting_params, precision),
        problems_at_once=lambda p: p["lanes"],
    )
