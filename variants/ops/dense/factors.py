"""Seeded Cholesky factors, for the gates of the ops that take one."""

import functools
import math

import torch

from tuner.variants.ops.cholesky.matrices import matrix, with_flipped_signs
from tuner.variants.spec.precision import Precision

ILL_CONDITIONED = ("spectrum", "low rank", "scaled rows", "tridiagonal")


def factors(kind: str, batch: int, n: int, precision: Precision, device: torch.device, seed: int = 0) -> torch.Tensor:
    """Distinct lower factors that are all equally hard. They are column-major, as torch's are."""
    return with_flipped_signs(_transposed_factor(kind, n, precision, device, seed), batch).mT


@functools.lru_cache(maxsize=1)
def _transposed_factor(kind: str, n: int, precision: Precision, device: torch.device, seed: int) -> torch.Tensor:
    factor: torch.Tensor = torch.linalg.cholesky(matrix(kind, n, device, seed, precision))
    return factor.mT.contiguous()


def normal(size: tuple[int, ...], like: torch.Tensor, seed: int = 0) -> torch.Tensor:
    random = torch.Generator(like.device).manual_seed(seed + 1)
    return torch.randn(size, generator=random, dtype=like.dtype, device=like.device)


def in_other_order(x: torch.Tensor) -> torch.Tensor:
    """Copies column-major matrices into row-major order, or row-major matrices into column-major order."""
    return x.mT.contiguous().mT if x.is_contiguous() else x.contiguous()


def with_nan_above(x: torch.Tensor, diagonal: int = 1) -> torch.Tensor:
    """A copy in the same layout, with NaN on that diagonal and above it."""
    return x.clone().masked_fill_(torch.ones(x.shape[-2:], dtype=torch.bool, device=x.device).triu(diagonal), math.nan)
