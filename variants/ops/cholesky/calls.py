"""torch's arguments (`upper`, `check_errors`, `out`) on top of kernels that make only a new lower factor."""

from collections.abc import Callable
from typing import Any

import torch

from tuner.variants.ops.dense.calls import TRANSPOSED, are_dense_matrices, can_fill, keys_of
from tuner.variants.spec.call import Call, FunctionCall
from tuner.variants.spec.private_torch import in_forward_mode
from tuner.variants.spec.signature import Tensors

_OP, _ON_TRANSPOSE = keys_of("cholesky", TRANSPOSED).values()
_FactorAndInfo: Callable[[Tensors], Tensors] = vars(torch.return_types)["linalg_cholesky_ex"]
_FactorAndInfoInOut: Callable[[Tensors], Tensors] = vars(torch.return_types)["linalg_cholesky_ex_out"]


def cholesky(a: torch.Tensor, *, upper: bool = False, out: torch.Tensor | None = None) -> Call | None:
    if _is_usual(a, upper) and (out is None or can_fill(out, a.shape, a.dtype, a)):
        call = _factoring(a, upper, "linalg.cholesky", out)
        call.returned = 1
        return call
    return None


def cholesky_ex(
    a: torch.Tensor, *, upper: bool = False, check_errors: bool = False, out: Tensors | None = None
) -> Call | None:
    if _is_usual(a, upper) and isinstance(check_errors, bool) and (out is None or _can_fill_both(out, a)):
        call = _factoring(a, upper, "linalg.cholesky_ex" if check_errors else "", out)
        call.wrap = _FactorAndInfo if out is None else _FactorAndInfoInOut
        return call
    return None


def cholesky_ex_out(a: torch.Tensor, *, L: torch.Tensor, info: torch.Tensor, **options: bool) -> Call | None:
    """The same, with `out` as aten passes it."""
    return cholesky_ex(a, out=(L, info), **options)


def unchecked(a: torch.Tensor, *, upper: bool = False, out: torch.Tensor | None = None) -> Tensors:
    """What `torch.linalg.cholesky` does before it reads `info`."""
    both = None if out is None else (out, a.new_empty(0, dtype=torch.int32))
    outputs: Tensors = torch.linalg.cholesky_ex(a, upper=upper, out=both)
    return outputs


def _factoring(a: torch.Tensor, upper: bool, checked_as: str, out: Any) -> Call:
    """torch's upper factor is column-major too, and is not a view."""
    call = FunctionCall(_ON_TRANSPOSE, (a.mT,), out) if upper else FunctionCall(_OP, (a,), out)
    call.transposes, call.checked_as = upper, checked_as
    return call


def _is_usual(a: torch.Tensor, upper: object) -> bool:
    return (
        are_dense_matrices(a)
        and a.shape[-1] == a.shape[-2]
        and isinstance(upper, bool)
        # torch does not transpose the tangent with the matrix, which shows if the tangent is not symmetric.
        and not (upper and in_forward_mode())
    )


def _can_fill_both(out: object, a: torch.Tensor) -> bool:
    return (
        isinstance(out, tuple | list)
        and len(out) == 2
        and can_fill(out[0], a.shape, a.dtype, a)
        and can_fill(out[1], a.shape[:-2], torch.int32, a)
    )
