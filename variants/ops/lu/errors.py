"""The backward errors that judge the four ops, in units of ε. Each matrix is judged on its own. See docs/ops.md."""

import math

import torch

from tuner.variants.ops.lu.baselines import factored
from tuner.variants.ops.triangular.gate import backward_error
from tuner.variants.spec.signature import Flag


def lu_factor(a: torch.Tensor, *outputs: torch.Tensor, determinant: Flag = "none", **_: Flag) -> float:
    *results, info = outputs
    count = ("none", "det", "slogdet").index(str(determinant))
    errors = [_of_factors(a, *results[count:], info)] if results[count:] else []
    if any((x[info > 0] != singular).any() for x, singular in zip(results[:count], (0, -math.inf), strict=False)):
        return math.inf
    if count and (stands := (info == 0) & (pivot_shares(a) > 0)).any():
        errors.append(_of_determinant(a[stands], *(x[stands] for x in results[:count])))
    return _largest(errors)


def lu_solve(
    lu: torch.Tensor, pivots: torch.Tensor, b: torch.Tensor, *outputs: torch.Tensor, left: Flag = True, **flags: Flag
) -> float:
    x, b = (outputs[0], b) if left else (outputs[0].mT, b.mT)
    lower, upper = _triangles(lu)
    if flags.get("adjoint", False) == left:
        return backward_error((lower.mT, upper.mT), _swapped(x, pivots), b)
    return backward_error((upper, lower), x, _swapped(b.expand_as(x), pivots))


def solve(a: torch.Tensor, b: torch.Tensor, *outputs: torch.Tensor, left: Flag = True, **_: Flag) -> float:
    x, *factors, info = outputs
    errors = [_of_factors(a, *factors, info)] if factors else []
    a, b, x = (a, b, x) if left else (a.mT, b.mT, x.mT)
    if (stands := ((info == 0) & _is_finite(a)).expand(x.shape[:-2])).any():
        a, b = a.expand(*stands.shape, -1, -1), b.expand_as(x)
        errors.append(backward_error((a[stands],), x[stands], b[stands], normwise=True))
    return _largest(errors)


def inv(a: torch.Tensor, x: torch.Tensor, info: torch.Tensor, **_: Flag) -> float:
    return solve(a, torch.eye(a.shape[-1], dtype=a.dtype, device=a.device), x, info)


def pivot_shares(a: torch.Tensor) -> torch.Tensor:
    """For each matrix, the least share that a pivot has of the largest in its column of U. It is 0 for NaN."""
    upper = factored(a.double())[0].triu_().abs_()
    return (upper.diagonal(dim1=-2, dim2=-1) / upper.amax(-2)).nan_to_num_(0).amin(-1)


def _is_finite(a: torch.Tensor) -> torch.Tensor:
    return a.isfinite().flatten(-2).all(-1)


def _largest(errors: list[float]) -> float:
    return math.nan if any(map(math.isnan, errors)) else max(errors, default=0)


def _triangles(lu: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    lower = lu.tril(-1)
    lower.diagonal(dim1=-2, dim2=-1).fill_(1)
    return lower, lu.triu()


def _swapped(x: torch.Tensor, pivots: torch.Tensor) -> torch.Tensor:
    """With its rows in the order that the pivots give them."""
    n = pivots.shape[-1]
    matrix = torch.lu_unpack(x.new_empty(()).expand(*pivots.shape, n), pivots.contiguous(), unpack_data=False).P
    return x.gather(-2, matrix.argmax(-2).unsqueeze(-1).expand_as(x))


def _of_factors(a: torch.Tensor, *outputs: torch.Tensor) -> float:
    """The pivots are the largest in their columns just if no element of L is over 1, apart from its rounding."""
    stands = (outputs[-1] >= 0) & _is_finite(a)
    if not stands.any():
        return 0
    a, lu, pivots, n = a[stands], outputs[0][stands], outputs[1][stands], a.shape[-1]
    lower, upper = _triangles(lu)
    are_valid = (pivots > torch.arange(n, device=a.device)) & (pivots <= n)
    if not are_valid.all() or lower.abs().max() > 1 + 4 * torch.finfo(a.dtype).eps:
        return math.inf
    return backward_error((lower,), upper, _swapped(a, pivots))


def _of_determinant(a: torch.Tensor, *values: torch.Tensor) -> float:
    """The relative error, over what a random backward error of ε·|L|·|U| and the rounding of logarithms would cause."""
    limits, (lu, pivots, _) = torch.finfo(a.dtype), factored(a.double())
    (lower, upper), diagonal = _triangles(lu), lu.diagonal(dim1=-2, dim2=-1)
    inverse = torch.linalg.lu_solve(lu, pivots, torch.eye(a.shape[-1], dtype=lu.dtype, device=a.device))
    condition = torch.linalg.matrix_norm(_swapped(inverse.mT, pivots) * (lower.abs() @ upper.abs()))
    is_swapped = pivots != torch.arange(1, a.shape[-1] + 1, device=a.device)
    logarithms, sign = diagonal.abs().log(), diagonal.sign().where(~is_swapped, -diagonal.sign()).prod(-1)
    reach = logarithms.abs().sum(-1)
    allowed = (condition + reach) * limits.eps
    found_sign, found = values if len(values) == 2 else (values[0].sign(), values[0].double().abs().log())
    errors = ((found - logarithms.sum(-1)).abs() + (found_sign - sign).abs()) / allowed
    # A plain determinant's partial products may leave the range, in torch too.
    return float((errors if len(values) == 2 else errors.where(reach < -math.log(limits.tiny), 0)).max())
