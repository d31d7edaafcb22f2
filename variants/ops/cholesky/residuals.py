"""How far L·Lᵀ is from A. Each measure is in float64, and is the worst over a batch.

Work goes in pieces, so that the float64 copies stay small whatever the shape.
"""

from collections.abc import Iterator

import torch

from tuner.variants.ops.cholesky.matrices import random_signs

EPSILON = 2.0**-23
_PROBES = 4


def residual(a: torch.Tensor, factor: torch.Tensor, *, unit_diagonal: bool = False) -> float:
    """‖LLᵀ − A‖₁ / (n · ε · ‖A‖₁), if asked after scaling both to A's unit diagonal."""
    n, worst = a.shape[-1], []
    for some in _matrices(a):
        scale = _inverse_roots(a[some])
        if not unit_diagonal:
            scale.fill_(1)
        whole = factor[some].double().mul_(scale)
        errors, norms = [], []
        # Both matrices are symmetric, so their row sums are their column sums.
        for rows in _bands(a):
            wanted = a[some, rows].double().mul_(scale[:, rows]).mul_(scale.mT)
            errors.append((whole[:, rows] @ whole.mT).sub_(wanted).abs_().sum(-1).amax(-1))
            norms.append(wanted.abs_().sum(-1).amax(-1))
        worst.append((torch.stack(errors).amax(0) / torch.stack(norms).amax(0)).max())
    return float(torch.stack(worst).max()) / (n * EPSILON)


def probed_error(a: torch.Tensor, factor: torch.Tensor) -> float:
    """The largest row RMS of E·V over ε, for E = D⁻¹(LLᵀ − A)D⁻¹ and four ±1 vectors. E is never formed."""
    signs, worst = random_signs((a.shape[-1], _PROBES), a.device), []
    for some in _matrices(a):
        scale = _inverse_roots(a[some])
        probes = scale * signs
        product = torch.zeros_like(probes)
        for band in _bands(a):
            columns = factor[some, :, band].double()
            product += columns @ (columns.mT @ probes)
            product[:, band] -= a[some, band].double() @ probes
        worst.append((product * scale).square().mean(-1).max())
    return float(torch.stack(worst).max().sqrt()) / EPSILON


def touches_upper(factor: torch.Tensor) -> bool:
    """Whether anything above the diagonal is not exactly zero."""
    pieces = (factor.mT[some, band].tril(band.start - 1) for some in _matrices(factor) for band in _bands(factor))
    return any(bool(piece.count_nonzero()) for piece in pieces)


def _inverse_roots(a: torch.Tensor) -> torch.Tensor:
    return a.diagonal(dim1=-2, dim2=-1).double().rsqrt().unsqueeze(-1)


def _matrices(a: torch.Tensor) -> Iterator[slice]:
    return _slices(len(a), _piece(a) // a.shape[-1] ** 2)


def _bands(a: torch.Tensor) -> Iterator[slice]:
    return _slices(a.shape[-1], _piece(a) // a.shape[-1])


def _piece(a: torch.Tensor) -> int:
    """Elements at a time: enough to fill a GPU, or few enough for a CPU's cache."""
    return 1 << 26 if a.is_cuda else 1 << 19


def _slices(count: int, step: int) -> Iterator[slice]:
    step = max(step, 1)
    return (slice(first, first + step) for first in range(0, count, step))
