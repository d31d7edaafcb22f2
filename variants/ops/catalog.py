"""The built-in ops' names and axes. They are known without importing torch, so that listings start quickly."""

from tuner.variants.spec.shape import Axes

AXES = {"cholesky": Axes(("batch", "n")), "tridiagonal": Axes(("batch", "n", "rhs"), optional=1)}
DEFAULT_OP = "cholesky"
# No op file may take these names. The list never grows: a file that once worked may have any other name.
RESERVED_NAMES = ("cholesky", "tridiagonal")


def built_in(name: str) -> str:
    """How the runtime refers to a built-in op, so that a user's op of the same name cannot be taken for it."""
    return name if name in RESERVED_NAMES else f"tuner.{name}"


def is_file_name(op: str) -> bool:
    return op.lower().endswith(".py") or "/" in op
