"""The built-in ops' names and axes. They are known without importing torch, so that listings start quickly."""

from tuner.variants.spec.shape import Axes

_MATRICES, _SYSTEMS, _RECTANGLES = Axes(("batch", "n")), Axes(("batch", "n", "k")), Axes(("batch", "m", "n"))
AXES = {  # each op's folder declares the rest
    "cholesky": _MATRICES,
    "cholesky_backward": _MATRICES,
    "cholesky_inverse": _MATRICES,
    "cholesky_solve": _SYSTEMS,
    "eigh": _MATRICES,
    "inv": _MATRICES,
    "lu_factor": _MATRICES,
    "lu_solve": _SYSTEMS,
    "matmul": Axes(("batch", "m", "n", "k")),
    "qr": _RECTANGLES,
    "solve": _SYSTEMS,
    "solve_triangular": _SYSTEMS,
    "svd": _RECTANGLES,
    "tridiagonal": Axes(("batch", "n", "rhs"), optional=1),
}
_BY_COLUMNS_FIRST = ("column-major", "row-major")
ORDER_NAMES = {  # of the ops that are raced in several storage orders
    "cholesky_inverse": _BY_COLUMNS_FIRST,
    "cholesky_backward": _BY_COLUMNS_FIRST,
    "cholesky_solve": _BY_COLUMNS_FIRST,
    "solve_triangular": _BY_COLUMNS_FIRST,
    "lu_solve": _BY_COLUMNS_FIRST,
    **dict.fromkeys(("lu_factor", "solve", "inv"), _BY_COLUMNS_FIRST[::-1]),
    "matmul": ("A·B", "A·Bᵀ", "Aᵀ·B", "Aᵀ·Bᵀ"),
}
DEFAULT_OP = "cholesky"
# No op file may take these names. The list must not grow, because existing op files may have any other name.
RESERVED_NAMES = ("cholesky", "tridiagonal")


def may_be_shared(name: str) -> bool:
    """Whether this can be the name of both a built-in op and a user's op."""
    return name in AXES and name not in RESERVED_NAMES


def is_file_name(op: str) -> bool:
    return op.lower().endswith(".py") or "/" in op
