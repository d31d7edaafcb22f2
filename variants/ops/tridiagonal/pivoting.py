"""The baseline for any nonsingular system. Inputs have one size, and results are in float32 or a wider dtype.

`solve` is cyclic reduction with partial pivoting. It never branches on a value, so it runs under any tracer, on any
device, and with derivatives.

Rows 2j and 2j + 1 make a *link*: two equations between the pair (x[2j − 1], x[2j]) and the next pair. A pair occurs in
two links only. Eliminating it from their four equations leaves one link, between the pairs on either side.

Links are indexed [equation][column][…][link]. The columns are the left pair, the right pair and the right-hand side.
"""

import math

import torch
from torch.nn.functional import pad

from tuner.variants.ops.tridiagonal.systems import interleaved, product

_REFINEMENTS = 2


def with_lapack(*inputs: torch.Tensor) -> torch.Tensor:
    """Calls `gtsv` for each system, which on a CPU is many times as fast as `solve`. A singular system gives NaN."""
    from scipy.linalg import get_lapack_funcs  # slow to import, and most programs never need it

    size = inputs[0].shape
    lower, diagonal, upper, rhs = (_widened(x).reshape(-1, size[-1]).numpy(force=True) for x in inputs)
    if size[-1] == 1:  # SciPy refuses empty off-diagonals
        return _widened(inputs[3] / inputs[1])
    gtsv, solutions = get_lapack_funcs("gtsv", (diagonal,)), rhs.copy()
    for x, *matrix in zip(solutions, lower[:, 1:], diagonal, upper[:, :-1], strict=True):
        *_, solution, info = gtsv(*matrix, x)
        x[:] = math.nan if info else solution
    return torch.from_numpy(solutions).view(size).to(inputs[0].device)


def solve(*inputs: torch.Tensor) -> torch.Tensor:
    """The unused places must hold zeros.

    The choice of pivots does not depend on how the columns are scaled, but it does on the rows. The best scale for a
    row is its element of |A|·|x| (Skeel), so each refinement takes that from the solution so far.
    """
    lower, diagonal, upper, rhs = map(_widened, inputs)
    matrix, sizes = (lower, diagonal, upper), (lower.abs(), diagonal.abs(), upper.abs())
    x = _reduced(torch.stack((*matrix, rhs)))
    limits = torch.finfo(x.dtype)
    for _ in range(_REFINEMENTS):
        # The floor keeps a row from overflowing where x is zero. A power of two scales without rounding.
        scales = 2 ** product(*sizes, x.abs() + limits.tiny**0.8).clamp(limits.tiny, limits.max / 4).log2().floor()
        x = x + _reduced(torch.stack((*matrix, rhs - product(*matrix, x))) / scales)
    return x


def _widened(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _reduced(rows: torch.Tensor) -> torch.Tensor:
    """`rows` is the four inputs, stacked."""
    n = rows.shape[-1]
    if n % 2:
        rows = torch.cat((rows, _constant(rows, 0, 1, 0, 0)), -1)
    even, odd = rows[..., ::2], rows[..., 1::2]
    zeros = torch.zeros_like(even[:1])
    links = torch.stack((torch.cat((even[:3], zeros, even[3:])), torch.cat((zeros, odd))))
    return interleaved(*_pairs(links))[..., 1 : n + 1]


def _pairs(links: torch.Tensor) -> torch.Tensor:
    count = links.shape[-1]
    if count == 1:  # the unknowns beyond the two ends are zero
        (first, last), _ = _eliminated(torch.cat((links[:, 1:3], links[:, 4:]), 1))
        inner = last[1] / last[0]
        return torch.stack((pad(inner, (1, 0)), pad((first[2] - first[1] * inner) / first[0], (0, 1))))
    if count % 2:
        identity = torch.stack((_constant(links[0], 0, 1, 0, 0, 0), _constant(links[0], 0, 0, 1, 0, 0)))
        links = torch.cat((links, identity), -1)
    left, right = links[..., ::2], links[..., 1::2]
    zeros = torch.zeros_like(left[:, :2])
    # The shared pair comes first, and then the columns of the new link.
    from_left = torch.cat((left[:, 2:4], left[:, :2], zeros, left[:, 4:]), 1)
    (first, last), joined = _eliminated(torch.cat((from_left, torch.cat((right[:, :2], zeros, right[:, 2:]), 1))))
    outer = _pairs(joined)
    known = torch.cat((outer[..., :-1], outer[..., 1:]))
    second = (last[5] - (last[1:5] * known).sum(0)) / last[0]
    shared = torch.stack(((first[6] - (first[2:6] * known).sum(0) - first[1] * second) / first[0], second))
    return interleaved(outer, pad(shared, (0, 1)))[..., : count + 1]


def _eliminated(equations: torch.Tensor) -> tuple[list[torch.Tensor], torch.Tensor]:
    """Eliminates two columns. It returns their pivot rows, each from its pivot on, and the equations that are left."""
    pivots = []
    for _ in range(2):
        pivot, others = equations[0], []
        for other in equations[1:]:
            swaps = other[0].abs() > pivot[0].abs()
            others.append(torch.where(swaps, pivot, other))
            pivot = torch.where(swaps, other, pivot)
        pivots.append(pivot)
        rest = torch.stack(others) if others else equations[1:]
        equations = rest[:, 1:] - rest[:, :1] / pivot[0] * pivot[1:]
    return pivots, equations


def _constant(like: torch.Tensor, *values: int) -> torch.Tensor:
    """One more equation for each system."""
    return torch.stack([torch.full_like(like[0, ..., :1], value) for value in values])
