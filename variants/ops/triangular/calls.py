"""The arguments of torch's two solves, as calls of the ops."""

import itertools

import torch

from tuner.variants.ops.catalog import built_in
from tuner.variants.ops.dense.torch_arguments import OneResult, are_dense_matrices, can_fill, fill
from tuner.variants.ops.triangular.signature import leading_sizes
from tuner.variants.spec.call import Call
from tuner.variants.spec.signature import Tensors

_SOLVE_TRIANGULAR = {
    (upper, left, unit): built_in("solve_triangular", upper=upper, left=left, unitriangular=unit)
    for upper, left, unit in itertools.product((False, True), repeat=3)
}
_CHOLESKY_SOLVE = built_in("cholesky_solve")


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
            return OneResult(_SOLVE_TRIANGULAR[upper, left, unitriangular], (a, b), out)
    return None


def cholesky_solve(
    b: torch.Tensor, factor: torch.Tensor, upper: bool = False, *, out: torch.Tensor | None = None
) -> Call | None:
    if isinstance(upper, bool) and _is_usual(factor, b, -2, out):
        return _CholeskySolve(_CHOLESKY_SOLVE, (b, factor.mT if upper else factor), out, transposed=upper)
    return None


class _CholeskySolve(OneResult):
    def result(self, outputs: Tensors) -> torch.Tensor:
        """Unlike torch's other functions, this one makes an empty `out` row-major."""
        if self._out is not None and self._out.shape != outputs[0].shape:
            self._out.resize_(outputs[0].shape)
        return fill(self._out, outputs[0])


def _is_usual(a: torch.Tensor, b: torch.Tensor, solved_dim: int, out: torch.Tensor | None) -> bool:
    if not (are_dense_matrices(a, b) and a.shape[-2] == a.shape[-1] == b.shape[solved_dim]):
        return False
    leading = leading_sizes(a, b)
    return leading is not None and (out is None or can_fill(out, (*leading, *b.shape[-2:]), a.dtype, a, b))
