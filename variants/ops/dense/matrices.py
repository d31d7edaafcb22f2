"""Seeded symmetric positive definite matrices, of the kinds that break careless kernels, and their factors."""

import functools
import math

import torch

from tuner.variants.spec.precision import DEFAULT_PRECISION, Precision

KINDS = ("dense", "spectrum", "low rank", "scaled rows", "diagonal", "tridiagonal")  # a kind's place is in its seed
ILL_CONDITIONED = ("spectrum", "low rank", "scaled rows", "tridiagonal")


class _Random:
    """A seeded source of numbers of one precision, on one device."""

    def __init__(self, seed: int, precision: Precision, device: torch.device) -> None:
        self.generator, self.precision = torch.Generator(device).manual_seed(seed), precision

    def normal(self, rows: int, columns: int) -> torch.Tensor:
        generator = self.generator
        return torch.randn(rows, columns, generator=generator, device=generator.device, dtype=self.precision.dtype)

    def powers_of_ten(self, first: float, last: float, n: int) -> torch.Tensor:
        return torch.logspace(first, last, n, device=self.generator.device, dtype=self.precision.dtype)


def _gram(x: torch.Tensor) -> torch.Tensor:
    return x @ x.mT


def _semidefinite(kind: str, n: int, random: _Random) -> tuple[torch.Tensor, float]:
    """A matrix, and the damping that goes on its diagonal at a hardness of 1."""
    match kind:
        case "spectrum":
            basis, decades = torch.linalg.qr(random.normal(n, n)).Q, 5 * random.precision.hardness
            values = (random.powers_of_ten(0, -decades, n) - 10**-decades).clamp_(min=0)
            return _gram(basis.mul_(values.sqrt_())), 1e-5
        case "low rank":
            rank = max(1, min(n // 8, 64))
            return _gram(random.normal(n, rank)).div_(rank), 1e-4
        case "diagonal":
            return torch.diag(random.normal(1, n)[0].mul_(2).exp_()), 1e-4
        case "tridiagonal":  # a chain of springs of random stiffness
            springs = random.normal(1, n + 1)[0].abs_().add_(0.1)
            chain = torch.diag(springs[:-1] + springs[1:])
            chain.diagonal(-1).copy_(-springs[1:-1])
            return chain, 1e-3
    return _gram(random.normal(n, n)).div_(n), 1e-2


def matrix(
    kind: str, n: int, device: torch.device, seed: int = 0, precision: Precision = DEFAULT_PRECISION
) -> torch.Tensor:
    """One matrix, damped until torch can factor it with a tenth of the damping."""
    random = _Random(len(KINDS) * n + KINDS.index(kind) + (seed << 24), precision, device)
    result, damping = _semidefinite(kind, n, random)
    damping **= precision.hardness
    bare = result.diagonal().clone()
    for _ in range(20):
        result.diagonal().copy_(bare + damping / 10)
        if torch_factors(result):
            break
        damping *= 2
    result.diagonal().copy_(bare + damping)
    if kind == "scaled rows":
        scales = random.powers_of_ten(-3, 3, n)[torch.randperm(n, generator=random.generator, device=device)]
        result.mul_(scales).mul_(scales[:, None])
    return _symmetric(result)


def torch_factors(a: torch.Tensor) -> bool:
    """cuSOLVER does not count a pivot that is NaN as a failure, so `info` alone cannot tell."""
    factor, info = torch.linalg.cholesky_ex(a)
    return not (info.any() or factor.diagonal(dim1=-2, dim2=-1).isnan().any())


def nearly_constant(count: int, n: int, device: torch.device, precision: Precision = DEFAULT_PRECISION) -> torch.Tensor:
    """Singular matrices like a smooth kernel's: the first column cancels nearly all, and many small ones the rest.

    Each element is rounded only once at its full size, so that a kernel's own rounding stands out.
    """
    random, rank = _Random(n, precision, device), min(n // 2, 64)
    x = random.normal(count * n, rank).view(count, n, rank)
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


@functools.lru_cache(maxsize=1)
def transposed_factor(kind: str, n: int, precision: Precision, device: torch.device, seed: int) -> torch.Tensor:
    factor: torch.Tensor = torch.linalg.cholesky(matrix(kind, n, device, seed, precision))
    return factor.mT.contiguous()


def in_other_order(x: torch.Tensor) -> torch.Tensor:
    """Copies column-major matrices into row-major order, or row-major matrices into column-major order."""
    return x.mT.contiguous().mT if x.is_contiguous() else x.contiguous()


def with_nan_above(x: torch.Tensor, diagonal: int = 1) -> torch.Tensor:
    """A copy in the same layout, with NaN on that diagonal and above it."""
    return x.clone().masked_fill_(torch.ones(x.shape[-2:], dtype=torch.bool, device=x.device).triu(diagonal), math.nan)
