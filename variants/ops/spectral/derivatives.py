"""torch's formulas, for the methods of `Dispatch`. Under the patch, torch applies them itself.

Differentiating the baseline would not do, because its vectors may have other signs than those that the loss has seen.
"""

import torch
from torch.nn.functional import pad

from tuner.variants.ops.dense.derivatives import product
from tuner.variants.spec.binding import Derivatives, Point
from tuner.variants.spec.signature import Tensors

Cotangent = torch.Tensor | None


def saved(inputs: Tensors, outputs: Tensors) -> Tensors:
    """If a call of `eigh` or `svd` has no vectors, its derivative makes them from the input."""
    return outputs if outputs[-1].dim() > 1 else inputs


def eigh_gradients(at: Point, of_values: Cotangent, of_vectors: Cotangent) -> Tensors:
    values, v = _with_vectors(at, "eigh")
    inner = _diagonal(of_values, values)
    if of_vectors is not None and of_vectors.numel():
        inner = inner + _skew(product(v.mT, of_vectors)) / 2 / _gaps(values[..., None, :])
    return (product(v, product(inner, v.mT)),)


def eigh_tangents(at: Point, moved: torch.Tensor) -> Tensors:
    values, v = _with_vectors(at, "eigh")
    inner = product(v.mT, product(moved, v))
    of_values = inner.diagonal(0, -2, -1)
    if at.flags["mode"] == "values":
        return of_values, v.new_zeros(0)
    return of_values, product(v, (inner - of_values.diag_embed()) / _gaps(values[..., None, :]))


def svd_gradients(at: Point, of_u: Cotangent, of_values: Cotangent, of_vh: Cotangent) -> Tensors:
    u, row, v = _reduced_svd(at)
    k, inner, beyond = row.shape[-1], _diagonal(of_values, row[..., 0, :]), []
    if of_u is not None and of_u.numel():
        inner = inner + _skew(product(u.mT, of_u[..., :k])) * row / _gaps(row * row)
        beyond += [product(_outside(u, of_u[..., :k] / row), v.mT)] if u.shape[-2] > k else []
    if of_vh is not None and of_vh.numel():
        inner = inner + row.mT * _skew(product(v.mT, of_vh.mT[..., :k])) / _gaps(row * row)
        beyond += [product(u, _outside(v, of_vh.mT[..., :k] / row).mT)] if v.shape[-2] > k else []
    return (sum(beyond, product(u, product(inner, v.mT))),)


def svd_tangents(at: Point, moved: torch.Tensor) -> Tensors:
    u, row, v = _reduced_svd(at)
    inner = product(u.mT, product(moved, v))
    of_values = inner.diagonal(0, -2, -1)
    if at.flags["mode"] == "values":
        return u.new_zeros(0), of_values, u.new_zeros(0)
    inner, gaps = inner - of_values.diag_embed(), _gaps(row * row)

    def of_side(own: torch.Tensor, other: torch.Tensor, inner: torch.Tensor, moved: torch.Tensor) -> torch.Tensor:
        tangent, further = product(own, (inner * row + (inner * row).mT) / gaps), own.shape[-2] - own.shape[-1]
        tangent = tangent + _outside(own, product(moved, other) / row) if further else tangent
        return pad(tangent, (0, further)) if at.flags["mode"] == "complete" else tangent

    return of_side(u, v, inner, moved), of_values, of_side(v, u, inner.mT, moved.mT).mT


def qr_gradients(at: Point, of_q: Cotangent, of_r: Cotangent) -> Derivatives:
    q, r = _reduced_qr(at)
    of_q, of_r = torch.zeros_like(q) if of_q is None else of_q, torch.zeros_like(r) if of_r is None else of_r
    inner, (k, n) = product(of_r, r.mT) - product(q.mT, of_q), r.shape[-2:]
    if k == n:
        return (_over(at, product(q, inner.triu() + inner.triu(1).mT) + of_q, r.mT, upper=False),)
    return (
        pad(_over(at, product(q, _skew(-inner).tril()), r[..., :k].mT, upper=False), (0, n - k)) + product(q, of_r),
    )


def qr_tangents(at: Point, moved: torch.Tensor) -> Tensors:
    q, r = _reduced_qr(at)
    k, n = r.shape[-2:]
    divided = _over(at, moved[..., :k], r[..., :k], upper=True)
    inner = product(q.mT, divided)
    turn = _skew(inner.tril(-1))
    if k == n:
        return divided - product(q, inner - turn), product(inner - turn, r)
    return product(q, turn), product(q.mT, moved) - product(turn, r)


def _with_vectors(at: Point, op: str) -> Tensors:
    return at.call(op, *at.saved) if at.flags["mode"] == "values" else at.saved


def _reduced_svd(at: Point) -> Tensors:
    """U, the values as a row, and V. As in torch, the further vectors of a complete basis have no derivative."""
    u, values, vh = _with_vectors(at, "svd")
    return u[..., : values.shape[-1]], values[..., None, :], vh.mT[..., : values.shape[-1]]


def _reduced_qr(at: Point) -> Tensors:
    q, r = at.saved
    if not q.numel() or r.shape[-2] > r.shape[-1]:
        with torch.enable_grad():  # torch raises its error for such a mode
            torch.linalg.qr(torch.ones(2, 1, device="cpu", requires_grad=True), at.flags["mode"]).R.sum().backward()
    return q, r


def _over(at: Point, x: torch.Tensor, triangle: torch.Tensor, upper: bool) -> torch.Tensor:
    return at.call("solve_triangular", triangle, x, upper=upper, left=False)[0]


def _outside(basis: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return x - product(basis, product(basis.mT, x))


def _diagonal(of_values: Cotangent, values: torch.Tensor) -> torch.Tensor:
    return (torch.zeros_like(values) if of_values is None else of_values).diag_embed()


def _gaps(row: torch.Tensor) -> torch.Tensor:
    """It has ones on its diagonal, where what it divides has zeros."""
    return row - row.mT + torch.eye(row.shape[-1], dtype=row.dtype, device=row.device)


def _skew(x: torch.Tensor) -> torch.Tensor:
    return x - x.mT
