"""The space of pcr.cuh."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tuner.variants.ops.dense.cuda_squares import fits_shared_memory
from tuner.variants.ops.dense.templates import template_family
from tuner.variants.ops.tridiagonal.fusing import FUSE_VALUES, starting_fuse_values
from tuner.variants.spec.family import Constraint, Family, Footprint, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target


def _shared_bytes(precision: Precision, p: Params) -> int:
    """The size of SharedRows: two rows for each thread."""
    return int(2 * p["threads"] * (3 + p["fuse"]) * precision.itemsize)


def _footprint(precision: Precision, p: Params, shape: Shape) -> Footprint:
    halvings = (shape["n"] // (2 * p["threads"] + 1)).bit_length()
    return Footprint(2 + halvings if halvings else 1, p["threads"], _shared_bytes(precision, p))


def _starting_params(shape: Shape, target: Target) -> Iterator[Params]:
    for fuse in starting_fuse_values(shape):
        yield {"threads": next((each for each in (128, 256, 512) if shape["n"] <= 2 * each), 1024), "fuse": fuse}


def pcr(precision: Precision) -> Family:
    return replace(
        template_family("tridiagonal", precision, __file__),
        instantiation="tridiagonal::Pcr<{threads}, {fuse}, {scalar}>",
        parameters={"threads": (128, 256, 512, 1024), "fuse": FUSE_VALUES},
        constraints=(
            fits_shared_memory("the rows", partial(_footprint, precision)),
            Constraint(
                "its rows do not fit in the 64 registers that a thread of so large a block has",
                lambda p, shape, target: p["threads"] < 1024 or p["fuse"] * precision.itemsize < 32,
            ),
        ),
        starting_params=_starting_params,
        footprint=partial(_footprint, precision),
    )
