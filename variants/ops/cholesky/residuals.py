"""How far L·Lᵀ is from A, in units of their dtype's ε. Each measure is the worst over a batch.

Work goes in pieces, so that the float64 copies stay small whatever the shape.
"""

import itertools

import torch

from tuner.variants.ops.dense import exact
from tuner.variants.ops.dense.matrices import random_signs

_PROBES = 4
_GPU_PIECE, _CPU_PIECE = 1 << 26, 1 << 19  # elements at a time: enough to fill a GPU, or few enough for a CPU's cache


def residual(a: torch.Tensor, factor: torch.Tensor, *, unit_diagonal: bool = False) -> float:
    """‖LLᵀ − A‖₁ / (n · ε · ‖A‖₁). With `unit_diagonal`, both matrices are first scaled to A's unit diagonal."""
    n, (matrices, bands), worst = a.shape[-1], _pieces(a), []
    for some in matrices:
        scale = _inverse_roots(a[some])
        if not unit_diagonal:
            scale.fill_(1)
        errors, norms, times_transpose = [], [], exact.times(factor[some].mT, factor.dtype)
        # Both matrices are symmetric, so their row sums are their column sums.
        for rows in bands:
            wanted = a[some, rows]
            head, tail = times_transpose(factor[some, rows])
            errors.append(_largest_row_sum(head.sub_(wanted).add_(tail), scale[:, rows], scale))
            norms.append(_largest_row_sum(wanted, scale[:, rows], scale))
        worst.append((torch.stack(errors).amax(0) / torch.stack(norms).amax(0)).max())
    return float(torch.stack(worst).max()) / (n * torch.finfo(a.dtype).eps)


def probed_error(a: torch.Tensor, factor: torch.Tensor) -> float:
    """The largest row RMS of E·V over ε, for E = D⁻¹(LLᵀ − A)D⁻¹ and four ±1 vectors. E is never formed."""
    signs, (matrices, bands), worst = random_signs((a.shape[-1], _PROBES), a.device), _pieces(a), []
    for some in matrices:
        # D⁻¹ is split in two. The power of two balances the matrices without rounding, and the rest scales V.
        scale = _inverse_roots(a[some])
        balance = exact.power_of_two_above(scale)
        probes, balance_as_a = scale / balance * signs, balance.to(a.dtype)
        pairs = [exact.matmul((factor[some, :, band] * balance_as_a).mT, probes) for band in bands]
        inner_head, inner_tail = (torch.cat(parts, dim=1) for parts in zip(*pairs, strict=True))
        for band in bands:
            rows = factor[some, band]
            head, tail = exact.matmul(rows, inner_head)
            wanted_head, wanted_tail = exact.matmul(a[some, band] * balance_as_a.mT, probes)
            error = (head - wanted_head) + (tail - wanted_tail) + rows.double() @ inner_tail
            worst.append((error * scale[:, band]).square().mean(-1).max())
    return float(torch.stack(worst).max().sqrt()) / torch.finfo(a.dtype).eps


def touches_upper(factor: torch.Tensor) -> bool:
    """Whether anything above the diagonal is not exactly zero."""
    pieces = (factor.mT[some, band].tril(band.start - 1) for some, band in itertools.product(*_pieces(factor)))
    return any(bool(piece.count_nonzero()) for piece in pieces)


def _largest_row_sum(x: torch.Tensor, row_scale: torch.Tensor, column_scale: torch.Tensor) -> torch.Tensor:
    return (x.abs().double() @ column_scale * row_scale).amax((-2, -1))


def _inverse_roots(a: torch.Tensor) -> torch.Tensor:
    return a.diagonal(dim1=-2, dim2=-1).double().rsqrt().unsqueeze(-1)


def _pieces(a: torch.Tensor) -> tuple[list[slice], list[slice]]:
    """Slices of the batch, and bands of rows."""
    n, elements = a.shape[-1], _GPU_PIECE if a.is_cuda else _CPU_PIECE
    some, rows = max(elements // n**2, 1), max(elements // n, 1)
    return [slice(at, at + some) for at in range(0, len(a), some)], [slice(at, at + rows) for at in range(0, n, rows)]
