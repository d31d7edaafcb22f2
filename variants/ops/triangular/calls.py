"""The arguments of torch's two solves, as calls of the ops."""

import torch

from tuner.variants.ops.dense.calls import TRANSPOSED, are_dense_matrices, can_fill, keys_of
from tuner.variants.ops.dense.signature import broadcast
from tuner.variants.spec.call import Call, FunctionCall

SOLVE_FLAGS = {"upper": (False, True), "left": (True, False), "unitriangular": (False, True)}
_SOLVE_TRIANGULAR, _CHOLESKY_SOLVE = keys_of("solve_triangular", SOLVE_FLAGS), keys_of("cholesky_solve", TRANSPOSED)


def solve_triangular(
    a: torch.Tensor,
    b: torch.Tensor,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
    out: torch.Tensor | None = None,
) -> Call | None:
    if isinstance(upper, bool) and isinstance(left, bool) and isinstance(unitriangular, bool):  # noqa: SIM102
        if _is_usual(a, b, -2 if left else -1, out):
            return FunctionCall(_SOLVE_TRIANGULAR[upper, left, unitriangular], (a, b), out)
    return None


def cholesky_solve(
    b: torch.Tensor, factor: torch.Tensor, upper: bool = False, *, out: torch.Tensor | None = None
) -> Call | None:
    if isinstance(upper, bool) and _is_usual(factor, b, -2, out):
        call = FunctionCall(_CHOLESKY_SOLVE[upper,], (b, factor.mT if upper else factor), out)
        call.resizes_to_rows = True  # unlike torch's other functions
        return call
    return None


def _is_usual(a: torch.Tensor, b: torch.Tensor, solved_dim: int, out: torch.Tensor | None) -> bool:
    if not (are_dense_matrices(a, b) and a.shape[-2] == a.shape[-1] == b.shape[solved_dim]):
        return False
    leading = broadcast(a.shape[:-2], b.shape[:-2])
    return leading is not None and (out is None or can_fill(out, (*leading, *b.shape[-2:]), a.dtype, a, b))
