"""The space of thomas.cuh."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tuner.variants.ops.dense.cuda_squares import fits_shared_memory
from tuner.variants.ops.dense.templates import template_family
from tuner.variants.ops.tridiagonal.fusing import FUSE_VALUES, starting_fuse_values
from tuner.variants.spec.family import Family, Footprint, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

_WARP = 32
_OFFSET_BYTES = 8


def _windows(precision: Precision) -> tuple[int, ...]:
    """A window is one or two 32-byte sectors of each input, so it takes the same registers in any precision."""
    return tuple(size // precision.itemsize for size in (32, 64))


def _footprint(precision: Precision, p: Params, shape: Shape) -> Footprint:
    """The shared memory is Sweep::Shared."""
    offsets = 3 + 2 * p["fuse"]
    numbers = 2 * (p["window"] + 1) + (1 + p["fuse"]) * (p["tile"] + 1)
    return Footprint(1, _WARP, _WARP * (_OFFSET_BYTES * offsets + precision.itemsize * numbers))


def _starting_params(precision: Precision, shape: Shape, target: Target) -> Iterator[Params]:
    if shape["batch"] * shape["rhs"] >= 1024:  # with fewer, a thread to each leaves most of a GPU idle
        for fuse in starting_fuse_values(shape):
            for tile in (64, 32):
                yield {"tile": tile, "window": max(_windows(precision)), "fuse": fuse}


def thomas(precision: Precision) -> Family:
    footprint = partial(_footprint, precision)
    return replace(
        template_family("tridiagonal", precision, __file__),
        instantiation="tridiagonal::Thomas<{tile}, {window}, {fuse}, {scalar}>",
        parameters={"tile": (32, 64, 128), "window": _windows(precision), "fuse": FUSE_VALUES},
        constraints=(fits_shared_memory("the tile", footprint),),
        starting_params=partial(_starting_params, precision),
        footprint=footprint,
    )
