"""Each op's axes, known without importing torch, so that listings start quickly."""

from tuner.variants.spec.shape import Axes

AXES = {"cholesky": Axes(("batch", "n")), "tridiagonal": Axes(("batch", "n", "rhs"), optional=1)}
DEFAULT_OP = "cholesky"


def is_file_name(op: str) -> bool:
    return op.lower().endswith(".py") or "/" in op
