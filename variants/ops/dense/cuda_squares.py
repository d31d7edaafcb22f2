"""The sizes that tuner/cuda/square.cuh and teams.cuh work with, for the constraints and footprints of CUDA families."""

from tuner.variants.spec.precision import Precision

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


def whole_warps(threads: int) -> int:
    return -(-threads // 32) * 32


def problems_per_block(threads: int, threads_each: int, bytes_each: int) -> int:
    """This must agree with the function of the same name in teams.cuh."""
    return max(min(threads // threads_each, _SMALL_BLOCK_BYTES // bytes_each), 1)
