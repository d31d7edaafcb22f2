"""Seeded symmetric positive definite matrices, of the kinds that break careless kernels."""

from collections.abc import Callable

import torch

# Each kind gives a positive semidefinite matrix, and the damping that goes on its diagonal.
Kind = Callable[[int, torch.Generator], tuple[torch.Tensor, float]]


def _normal(rows: int, columns: int, random: torch.Generator) -> torch.Tensor:
    return torch.randn(rows, columns, generator=random, device=random.device, dtype=torch.float32)


def _powers(first: float, last: float, n: int, random: torch.Generator) -> torch.Tensor:
    return torch.logspace(first, last, n, device=random.device, dtype=torch.float32)


def _gram(x: torch.Tensor) -> torch.Tensor:
    return x @ x.mT


def _dense(n: int, random: torch.Generator) -> tuple[torch.Tensor, float]:
    return _gram(_normal(n, n, random)).div_(n), 1e-2


def _spectrum(n: int, random: torch.Generator) -> tuple[torch.Tensor, float]:
    basis = torch.linalg.qr(_normal(n, n, random)).Q
    return _gram(basis.mul_((_powers(0, -5, n, random) - 1e-5).clamp_(min=0).sqrt_())), 1e-5


def _low_rank(n: int, random: torch.Generator) -> tuple[torch.Tensor, float]:
    rank = max(1, min(n // 8, 64))
    return _gram(_normal(n, rank, random)).div_(rank), 1e-4


def _diagonal(n: int, random: torch.Generator) -> tuple[torch.Tensor, float]:
    return torch.diag(_normal(1, n, random)[0].mul_(2).exp_()), 1e-4


def _tridiagonal(n: int, random: torch.Generator) -> tuple[torch.Tensor, float]:
    """A chain of springs of random stiffness."""
    springs = _normal(1, n + 1, random)[0].abs_().add_(0.1)
    matrix = torch.diag(springs[:-1] + springs[1:])
    matrix.diagonal(-1).copy_(-springs[1:-1])
    return matrix, 1e-3


_KINDS: dict[str, Kind] = {
    "dense": _dense,
    "spectrum": _spectrum,
    "low rank": _low_rank,
    "scaled rows": _dense,
    "diagonal": _diagonal,
    "tridiagonal": _tridiagonal,
}
KINDS = tuple(_KINDS)


def matrix(kind: str, n: int, device: torch.device, seed: int = 0) -> torch.Tensor:
    """One matrix, damped until torch can factor it with a tenth of the damping."""
    random = torch.Generator(device).manual_seed(len(KINDS) * n + KINDS.index(kind) + (seed << 24))
    result, damping = _KINDS[kind](n, random)
    bare = result.diagonal().clone()
    for _ in range(20):
        result.diagonal().copy_(bare + damping / 10)
        if torch.linalg.cholesky_ex(result).info.item() == 0:
            break
        damping *= 2
    result.diagonal().copy_(bare + damping)
    if kind == "scaled rows":
        scales = _powers(-3, 3, n, random)[torch.randperm(n, generator=random, device=device)]
        result.mul_(scales).mul_(scales[:, None])
    return _symmetric(result)


def nearly_constant(count: int, n: int, device: torch.device) -> torch.Tensor:
    """Singular matrices like a smooth kernel's: the first column cancels nearly all, and many small ones the rest.

    Each element is rounded only once at its full size, so that a kernel's own rounding stands out.
    """
    random, rank = torch.Generator(device).manual_seed(n), min(n // 2, 64)
    x = _normal(count * n, rank, random).view(count, n, rank)
    return _symmetric(_gram(x).div_(256 * max(rank, 1)).add_(0.75))


def _symmetric(a: torch.Tensor) -> torch.Tensor:
    """Rounding may have left the two triangles unequal."""
    return a.tril_().add_(a.tril(-1).mT)


def with_flipped_signs(one: torch.Tensor, batch: int) -> torch.Tensor:
    """A batch of distinct matrices that are all exactly as hard as the one given."""
    signs = random_signs((batch, len(one)), one.device).to(one.dtype)
    return (signs[:, :, None] * one).mul_(signs[:, None, :])


def random_signs(size: tuple[int, ...], device: torch.device) -> torch.Tensor:
    random = torch.Generator(device).manual_seed(0)
    return torch.randint(2, size, generator=random, device=device, dtype=torch.int8) * 2 - 1
