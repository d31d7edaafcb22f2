"""The reverse-mode derivatives that the methods of a dispatch use. Under `patch_torch`, torch's own serve."""

import functools

import torch

from tuner.variants.ops.dense.derivatives import product
from tuner.variants.ops.lu import baselines
from tuner.variants.ops.triangular.derivatives import summed_products
from tuner.variants.spec.binding import Derivatives, Point, of_baseline

Cotangent = torch.Tensor | None


def lu_factor(at: Point, *cotangents: Cotangent) -> Derivatives:
    a, *outputs = at.saved
    if at.flags["determinant"] != "none":  # torch has rules of its own for a singular matrix
        return of_baseline(functools.partial(baselines.lu_factor, **at.flags), at._replace(saved=(a,)), cotangents)
    return (_through_factors(at, outputs[0], outputs[1], cotangents[0]),)


def lu_solve(at: Point, cotangent: torch.Tensor, _: Cotangent) -> Derivatives:
    (lu, pivots, x), adjoint = at.saved, at.flags["adjoint"]
    for_b, _ = at.call("lu_solve", lu, pivots, cotangent, left=at.flags["left"], adjoint=not adjoint)
    if not at.wanted[0]:
        return None, None, for_b
    (swaps, lower, upper), for_a = torch.lu_unpack(lu, pivots), _for_matrix(at, lu, x, for_b)
    for_product = product(swaps.mT, for_a.mT if adjoint else for_a)
    return product(for_product, upper.mT).tril(-1) + product(lower.mT, for_product).triu(), None, for_b


def solve(at: Point, cotangent: Cotangent, *others: Cotangent) -> Derivatives:
    """If the factors were kept, a second derivative comes back here as their cotangent."""
    a, x, *factors = at.saved
    for_a, for_b = _through_factors(at, factors[0], factors[1], others[0]) if factors else None, None
    if cotangent is not None:
        op, matrix, flags = ("lu_solve", factors, {"adjoint": True}) if factors else ("solve", [a.mT], {})
        for_b, _ = at.call(op, *matrix, cotangent, left=at.flags["left"], **flags)
        if at.wanted[0]:
            for_a = _for_matrix(at, a, x, for_b) if for_a is None else for_a + _for_matrix(at, a, x, for_b)
    return for_a, for_b


def inv(at: Point, cotangent: torch.Tensor, _: Cotangent) -> Derivatives:
    (x,) = at.saved
    return (-product(x.mT, product(cotangent, x.mT)),)


def _for_matrix(at: Point, a: torch.Tensor, x: torch.Tensor, for_b: torch.Tensor) -> torch.Tensor:
    one, other = (for_b, x) if at.flags["left"] else (x.mT, for_b.mT)
    return summed_products(-one, other, a)


def _through_factors(at: Point, lu: torch.Tensor, pivots: torch.Tensor, cotangent: Cotangent) -> Cotangent:
    """L⁻¹·Pᵀ·dA·U⁻¹ has L⁻¹·dL below its diagonal, and dU·U⁻¹ elsewhere. This is the adjoint of that map."""
    if cotangent is None:
        return None
    swaps, lower, upper = torch.lu_unpack(lu, pivots)
    inner = product(lower.mT, cotangent).tril(-1) + product(cotangent, upper.mT).triu()
    (half,) = at.call("solve_triangular", lu.mT, inner, upper=False, left=False)
    (whole,) = at.call("solve_triangular", lu.mT, half, upper=True, unitriangular=True)
    return product(swaps, whole)
