"""`library`, matrix by matrix over streams, or blocked from torch calls."""

from typing import Any

import torch

# In a nearly singular matrix, this many leading columns cancel most of A. A product would round at A's size all along
# its sum, so they are a block column of their own. For float32 input, all that involves them is done in float64.
LEADING = 32
# float64 input has no wider type. Its first column, which cancels the most, is computed and subtracted on its own.
FLOAT64_GROUPS = (slice(0, 1), slice(1, LEADING))


def run(host: Any, a: torch.Tensor, factor: torch.Tensor, info: torch.Tensor) -> None:
    if host.params["method"] == "streams":
        _on_streams(host, min(host.params["streams"], len(a)), a, factor, info)
    elif host.exact_products or a.dtype == torch.float64:
        _in_blocks(host.params["width"], a, factor, info)
    else:
        torch.linalg.cholesky_ex(a, out=(factor, info))


def _on_streams(host: Any, streams: int, a: torch.Tensor, factor: torch.Tensor, info: torch.Tensor) -> None:
    host.fork(streams)
    for matrix in range(len(a)):
        with host.beside(matrix % streams):
            torch.linalg.cholesky_ex(a[matrix], out=(factor[matrix], info[matrix]))
    host.join()
    info.copy_(_first_failure(factor, info))


def _in_blocks(width: int, a: torch.Tensor, factor: torch.Tensor, info: torch.Tensor) -> None:
    """Left-looking. A failed matrix goes on as garbage, and keeps its first `info`."""
    info.zero_()
    groups = FLOAT64_GROUPS if a.dtype == torch.float64 else (slice(0, LEADING),)
    leading = a[:, :, :LEADING].to(torch.float64, copy=True)
    for own in groups:
        first = own.start
        leading[:, :first, own].zero_()
        panel = leading[:, first:, own]
        if first:
            panel.baddbmm_(leading[:, first:, :first], leading[:, own, :first].mT, alpha=-1)
        _solve(panel, first, info)
    factor[:, :, :LEADING] = leading
    for first in range(LEADING, a.shape[-1], width):
        own = slice(first, first + width)
        factor[:, :first, own].zero_()
        panel = factor[:, first:, own]
        rest = a[:, first:, own].double()
        for group in groups:
            rest = torch.baddbmm(rest, leading[:, first:, group], leading[:, own, group].mT, alpha=-1)
        panel.copy_(rest)
        panel.baddbmm_(factor[:, first:, LEADING:first], factor[:, own, LEADING:first].mT, alpha=-1)
        _solve(panel, first, info)


def _solve(panel: torch.Tensor, first: int, info: torch.Tensor) -> torch.Tensor:
    """Turns the block column at `first`, which has had every update, into L in place."""
    width = panel.shape[-1]
    diagonal, failed = torch.linalg.cholesky_ex(panel[:, :width])
    failed = _first_failure(diagonal, failed)
    info.copy_(torch.where((info == 0) & (failed > 0), failed + first, info))
    panel[:, :width] = diagonal
    if width == 1:  # a solve may multiply by the reciprocal, whose rounding would move the whole column one way
        panel[:, 1:] /= diagonal
    else:
        panel[:, width:] = torch.linalg.solve_triangular(diagonal.mT, panel[:, width:], upper=True, left=False)
    return panel


def _first_failure(factor: torch.Tensor, info: torch.Tensor) -> torch.Tensor:
    """`info` as LAPACK has it. cuSOLVER reports no failure for a pivot that is NaN, and leaves it in the factor."""
    has_nan, row = factor.diagonal(dim1=-2, dim2=-1).isnan().max(-1)
    return torch.where(has_nan & ((info == 0) | (row < info)), row + 1, info)
