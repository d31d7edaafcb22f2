"""The sizes of what tuner/cuda/square.cuh keeps in shared memory, for the constraints of CUDA families."""

from tuner.variants.spec.precision import Precision

_PADDING = {4: 4, 8: 6}  # Square::kPadding, by item size


def square_bytes(precision: Precision, edge: int = 32) -> int:
    return edge * (edge + _PADDING[precision.itemsize]) * precision.itemsize


def triangle(rows: int) -> int:
    """The number of elements in a lower triangle."""
    return rows * (rows + 1) // 2
