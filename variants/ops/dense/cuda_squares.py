"""The sizes that tuner/cuda/square.cuh and teams.cuh work with, for the constraints and footprints of CUDA families."""

from collections.abc import Callable

from tuner.variants.spec.family import Constraint, Footprint, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape

EDGES = (8, 16, 32)  # the sizes of a square tile; one lane of a warp works on each of its rows
_PADDING = {4: 4, 8: 6}  # Square::kPadding, by item size
_SMALL_BLOCK_BYTES = 48 * 1024


def edge_for(n: int) -> int:
    """The smallest edge that holds n rows, or the largest edge if none does."""
    return next((edge for edge in EDGES if n <= edge), EDGES[-1])


def square_bytes(precision: Precision, edge: int = 32) -> int:
    return edge * (edge + _PADDING[precision.itemsize]) * precision.itemsize


def triangle(rows: int) -> int:
    """The number of elements in a lower triangle."""
    return rows * (rows + 1) // 2


def teams_footprint(threads: int, threads_each: int, bytes_each: int) -> Footprint:
    """One launch, whose blocks hold as many problems as `problems_per_block` in teams.cuh gives them."""
    problems = max(min(threads // threads_each, _SMALL_BLOCK_BYTES // bytes_each), 1)
    return Footprint(1, -(-problems * threads_each // 32) * 32, problems * bytes_each)


def fits_shared_memory(what: str, footprint: Callable[[Params, Shape], Footprint]) -> Constraint:
    return Constraint(
        f"{what} must fit in a block's shared memory",
        lambda p, shape, target: footprint(p, shape).shared_bytes <= target.shared_bytes,
    )
