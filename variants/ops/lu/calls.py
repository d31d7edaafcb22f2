"""The arguments of torch's functions and aten operators, as calls of the four ops.

torch's `solve`, `det` and `slogdet` are composites. Each calls an operator that also returns LU and the pivots, for
the derivatives, and so only a call of the composite itself can leave those out.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from tuner.variants.load import native
from tuner.variants.ops.dense.calls import are_dense_matrices, can_fill, keys_of
from tuner.variants.ops.dense.signature import broadcast
from tuner.variants.spec.call import Call, FunctionCall, OpKey
from tuner.variants.spec.signature import Flag, Tensors

_CHECKED = {"checked": (False, True)}  # whether `info` is read on a GPU too, so that a kernel may put a doubt there
FLAGS: dict[str, dict[str, tuple[Flag, ...]]] = {
    "lu_factor": {"determinant": ("none", "det", "slogdet"), "factors": (True, False), **_CHECKED},
    "lu_solve": {"left": (True, False), "adjoint": (False, True)},
    "solve": {"left": (True, False), "factors": (False, True), **_CHECKED},
    "inv": {**_CHECKED},
}
_LU_FACTOR, _LU_SOLVE, _SOLVE, _INV = (keys_of(op, flags) for op, flags in FLAGS.items())
_FactorsAndPivots: Callable[[Tensors], Tensors] = vars(torch.return_types)["linalg_lu_factor"]
_FactorsAndPivotsInOut: Callable[[Tensors], Tensors] = vars(torch.return_types)["linalg_lu_factor_out"]

_Result = tuple[Sequence[int], torch.dtype]  # the size and the dtype of one of a function's results


def lu_factor(a: torch.Tensor, *, pivot: bool = True, out: Tensors | None = None) -> Call | None:
    if not (_is_square(a) and pivot is True and (out is None or isinstance(out, tuple | list))):
        return None
    call = _call(_LU_FACTOR["none", True, True], (a,), _factors(a), out, "torch.linalg.lu_factor")
    if call is not None:
        call.wrap = _FactorsAndPivots if out is None else _FactorsAndPivotsInOut
    return call


def lu_factor_out(a: torch.Tensor, *, pivot: bool = True, **out: torch.Tensor) -> Call | None:
    return lu_factor(a, pivot=pivot, out=tuple(out.values()))


def lu_factor_ex(
    a: torch.Tensor, *, pivot: bool = True, check_errors: bool = False, **out: torch.Tensor
) -> Call | None:
    if not (_is_square(a) and pivot):
        return None
    key, name = _LU_FACTOR["none", True, _is_checked(check_errors)], check_errors * "torch.linalg.lu_factor_ex"
    return _call(key, (a,), [*_factors(a), _info(a)], tuple(out.values()) or None, name)


def _determinant(kind: str, factors: bool, a: torch.Tensor, **out: torch.Tensor) -> Call | None:
    """torch factors the transpose of a contiguous matrix, and its derivatives count on that."""
    if not _is_square(a):
        return None
    results = [(a.shape[:-2], a.dtype)] * (2 if kind == "slogdet" else 1) + (_factors(a) if factors else [])
    inputs = (a.mT if a.is_contiguous() else a,)
    return _call(_LU_FACTOR[kind, factors, False], inputs, results, tuple(out.values()) or None)


det, slogdet = partial(_determinant, "det", False), partial(_determinant, "slogdet", False)
det_with_factors, slogdet_with_factors = partial(_determinant, "det", True), partial(_determinant, "slogdet", True)


def lu_solve(
    lu: torch.Tensor,
    pivots: torch.Tensor,
    b: torch.Tensor,
    *,
    left: bool = True,
    adjoint: bool = False,
    out: torch.Tensor | None = None,
) -> Call | None:
    if not (isinstance(left, bool) and isinstance(adjoint, bool) and isinstance(pivots, torch.Tensor)):
        return None
    size = _size_of_solution(lu, b, left)
    if size is None or pivots.is_nested or pivots.shape != lu.shape[:-1]:
        return None
    if (pivots.layout, pivots.dtype, pivots.device) != (torch.strided, torch.int32, lu.device):
        return None
    return _call(_LU_SOLVE[left, adjoint], (lu, pivots, b), [(size, b.dtype)], None if out is None else (out,))


def solve(a: torch.Tensor, b: torch.Tensor, *, left: bool = True, out: torch.Tensor | None = None) -> Call | None:
    """A backward pass is quicker with the factors."""
    if not (isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor) and isinstance(left, bool)):
        return None
    factors = left and torch.is_grad_enabled() and (a.requires_grad or b.requires_grad)
    return _solving(a, b, _SOLVE[left, factors, True], left, [], None if out is None else (out,), "torch.linalg.solve")


def _solve_ex(
    factors: bool,
    a: torch.Tensor,
    b: torch.Tensor,
    *,
    left: bool = True,
    check_errors: bool = False,
    **out: torch.Tensor,
) -> Call | None:
    """From the right a kernel factors the transpose, whose `info` may be another."""
    if not (left and _is_square(a)):
        return None
    key, name = _SOLVE[True, factors, _is_checked(check_errors)], check_errors * "torch.linalg.solve_ex"
    return _solving(a, b, key, True, [*(_factors(a) if factors else []), _info(a)], tuple(out.values()) or None, name)


solve_ex, solve_with_factors = partial(_solve_ex, False), partial(_solve_ex, True)


def inv(a: torch.Tensor, *, out: torch.Tensor | None = None) -> Call | None:
    if not _is_square(a):
        return None
    return _call(_INV[True,], (a,), [(a.shape, a.dtype)], None if out is None else (out,), "linalg.inv")


def inv_ex(a: torch.Tensor, *, check_errors: bool = False, **out: torch.Tensor) -> Call | None:
    if not _is_square(a):
        return None
    key, name = _INV[_is_checked(check_errors),], check_errors * "linalg.inv_ex"
    return _call(key, (a,), [(a.shape, a.dtype), _info(a)], tuple(out.values()) or None, name)


def _solving(
    a: torch.Tensor, b: torch.Tensor, key: OpKey, left: bool, others: list[_Result], out: Tensors | None, name: str
) -> Call | None:
    """`others` are the results after X. B may be a vector for each matrix, or one for all."""
    if not (_is_square(a) and b.layout == torch.strided and not b.is_nested):
        return None
    is_vector = b.dim() == 1 or b.shape == a.shape[:-1]
    columns = b.unsqueeze(-1) if is_vector else b
    size = _size_of_solution(a, columns, left)
    if size is None or (is_vector and not left):
        return None
    call = _call(key, (a, columns), [(size[:-1] if is_vector else size, a.dtype), *others], out, name)
    if call is not None and is_vector:
        call.size, call.by_columns = size[:-1], len(size) > 2  # torch lays a batch of vectors out as matrices
    return call


def _call(
    key: OpKey, inputs: Tensors, results: list[_Result], out: Tensors | None, checked_as: str = ""
) -> FunctionCall | None:
    if out is not None and (
        len(out) != len(results) or not all(can_fill(x, *each, *inputs) for x, each in zip(out, results, strict=True))
    ):
        return None
    call = FunctionCall(key, inputs, out)
    call.returned, call.checked_as = len(results), checked_as
    return call


def _is_checked(check_errors: bool) -> bool:
    return check_errors or bool(native.thread.flags.value & native.CHECKING)


def _is_square(a: torch.Tensor) -> bool:
    return are_dense_matrices(a) and a.shape[-1] == a.shape[-2]


def _size_of_solution(a: torch.Tensor, b: torch.Tensor, left: bool) -> tuple[int, ...] | None:
    if not (are_dense_matrices(a, b) and a.shape[-2] == a.shape[-1] == b.shape[-2 if left else -1]):
        return None
    leading = broadcast(a.shape[:-2], b.shape[:-2])
    return None if leading is None else (*leading, *b.shape[-2:])


def _factors(a: torch.Tensor) -> list[_Result]:
    return [(a.shape, a.dtype), (a.shape[:-1], torch.int32)]


def _info(a: torch.Tensor) -> _Result:
    return a.shape[:-2], torch.int32
