"""Matrices on which fast decompositions go wrong."""

import math

import torch

from tuner.variants.spec.precision import Precision


def hard_matrices(m: int, n: int, is_symmetric: bool, precision: Precision, seed: int) -> dict[str, torch.Tensor]:
    """One of each kind, by its name. They are in float64 on the CPU, and are hard once rounded to the precision."""
    random, limits, k = torch.Generator().manual_seed(seed), torch.finfo(precision.dtype), min(m, n)

    def normal(rows: int, columns: int) -> torch.Tensor:
        return torch.randn(rows, columns, generator=random, dtype=torch.float64, device="cpu")

    def with_values(values: torch.Tensor) -> torch.Tensor:
        return torch.mm(left * values, right.mT)

    def graded(rows: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
        return dense * limits.eps ** ((rows + columns) / max(int((rows + columns).max()), 1))

    dense, left = normal(m, n), torch.linalg.qr(normal(m, k)).Q
    right = left if is_symmetric else torch.linalg.qr(normal(n, k)).Q
    i, j, place = (torch.arange(size, dtype=torch.float64, device="cpu") for size in (m, n, k))
    i, unit = i[:, None], dense / dense.norm()
    kinds = {
        "normal": dense,
        "huge": unit * (limits.max / 8),
        "tiny": unit * (limits.tiny * 16),
        "subnormal": unit * (limits.tiny / 256),
        "too large to square": dense * precision.test_scales[1],
        "too small to square": dense * precision.test_scales[0],
        "zero": 0 * i * j,
        "identity": i == j,
        "diagonal": (i == j) * (i % 3 - 1) * 2.0 ** -(i % 5 * 8),
        "banded": (j == i) * 2 - ((j - i).abs() == 1) * 1 if is_symmetric else dense.triu().tril(2),
        "tied": ((i // 2 == j // 2) & (i < 4)) * (1 + (i == j)) + ((i == j) & (i >= 4)) * i,
        "constant": 1 + 0 * i * j,
        "integer": dense.round(),
        "padded": dense * (i < k / 2) * (j < k / 2),
        "shift": (j - i).abs() == 1 if is_symmetric else j - i == 1,
        "permutation": i + j == k - 1,
        "Wilkinson": (i == j) * (i - (k - 1) / 2).abs() + ((j - i).abs() == 1),
        "nearly diagonal": (i == j) + dense * limits.eps**0.75,
        "orthogonal": with_values(1 - place % 2 * 2),
        "repeated": with_values(1 + place // 3),
        "clustered": with_values(1 + place * limits.eps),
        "loosely clustered": with_values(1 + place * math.sqrt(limits.eps)),
        "ill-conditioned": with_values(limits.eps ** (place / max(k - 1, 1))),
        "rank one": with_values(place == 0),
        "half rank": with_values((place < k / 2) * (1 + place)),
        "singular": with_values(place),
        "graded rows": graded(i, 0 * j),
        "graded columns": graded(0 * i, j.flip(0)),
        "graded upwards": graded(i.flip(0), j.flip(0)),
        "NaN": dense.where((i < m - 1) | (j > 0), math.nan),
        "infinite": dense.where(i + j > 0, math.inf),
    }
    return {name: mirrored(x.double()) if is_symmetric else x.double() for name, x in kinds.items()}


def mirrored(a: torch.Tensor) -> torch.Tensor:
    """The symmetric matrices with these lower triangles."""
    return a.tril() + a.tril(-1).mT
