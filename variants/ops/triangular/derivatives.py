"""The derivatives of the solves. They follow torch's conventions, and each is one more solve."""

import torch

from tuner.variants.ops.dense.derivatives import differentiated_part, factor_gradient, product
from tuner.variants.spec.binding import Derivatives, Point


def solve_gradients(at: Point, cotangent: torch.Tensor) -> Derivatives:
    a, x = at.saved
    (for_b,) = at.call("solve_triangular", a.mT, cotangent, **{**at.flags, "upper": not at.flags["upper"]})
    if not at.wanted[0]:
        return None, for_b
    one, other = (for_b, x) if at.flags["left"] else (x.mT, for_b.mT)
    return _used_part(at, summed_products(-one, other, a)), for_b


def solve_tangents(at: Point, moved_a: torch.Tensor, moved_b: torch.Tensor) -> Derivatives:
    (a, x), moved_a = at.saved, _used_part(at, moved_a)
    change = product(moved_a, x) if at.flags["left"] else product(x, moved_a)
    return at.call("solve_triangular", a, moved_b - change, **at.flags)


def _used_part(at: Point, a: torch.Tensor) -> torch.Tensor:
    skipped = int(at.flags["unitriangular"])
    return a.triu(skipped) if at.flags["upper"] else a.tril(-skipped)


def cholesky_solve_gradients(at: Point, cotangent: torch.Tensor) -> Derivatives:
    """Those of (L·Lᵀ)⁻¹·B, where L is a triangle or a full matrix as it is in torch's."""
    factor, x = at.saved
    (for_b,) = at.call("cholesky_solve", cotangent, factor)
    if not at.wanted[1]:
        return for_b, None
    (n, k), factor = x.shape[-2:], _factor_part(factor)
    if 4 * k < n and x.shape[:-2] == factor.shape[:-2]:  # thin factors, so multiplying by L first saves work
        one, other = torch.cat((for_b, x), dim=-1), torch.cat((x, for_b), dim=-1)
        # The order of the operands decides the strides of the second derivative.
        thin = product(factor.mT, other).mT if at.flags["transposed"] else product(other.mT, factor)
        return for_b, factor_gradient(at, _solve_for_ones, -one, thin)
    half = summed_products(-for_b, x, factor)
    return for_b, factor_gradient(at, _solve_for_ones, half + half.mT, factor)


def cholesky_solve_tangents(at: Point, moved_b: torch.Tensor, moved_factor: torch.Tensor) -> Derivatives:
    factor, x = at.saved
    half = product(_factor_part(moved_factor), _factor_part(factor).mT)
    return at.call("cholesky_solve", moved_b - product(half + half.mT, x), factor)


def _solve_for_ones(factor: torch.Tensor) -> torch.Tensor:
    return torch.cholesky_solve(torch.ones_like(factor), factor)


def _factor_part(x: torch.Tensor) -> torch.Tensor:
    return differentiated_part(_solve_for_ones, x)


def summed_products(one: torch.Tensor, other: torch.Tensor, a: torch.Tensor) -> torch.Tensor:
    """one @ otherᵀ, summed over the dimensions along which `a` was broadcast, without a matrix for each term."""
    own = (1,) * (one.dim() - a.dim()) + tuple(a.shape[:-2])
    summed = [dim for dim, size in enumerate(own) if size != one.shape[dim]]
    if not summed:
        return product(one, other.mT)
    beside_columns = list(range(-len(summed) - 1, -1))
    one, other = (x.movedim(summed, beside_columns) for x in (one, other))
    # `flatten` would fail under the vmap of `torch.autograd.grad(is_grads_batched=True)`.
    one, other = (x.reshape(*x.shape[: beside_columns[0]], -1) for x in (one, other))
    return product(one, other.mT).reshape(a.shape)
