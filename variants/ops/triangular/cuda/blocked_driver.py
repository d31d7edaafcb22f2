"""`blocked`: halves the triangle until a block fits our kernel. torch multiplies by the rectangles in between."""

from typing import Any

import torch


def run(host: Any, a: torch.Tensor, b: torch.Tensor, x: torch.Tensor) -> None:
    batch, groups, n, width = b.shape
    # A product needs all the right-hand sides of a system as one matrix. With a single group, X is that already.
    sides = x[:, 0] if groups == 1 else host.scratch((batch, n, groups * width), x.dtype)
    grouped = sides.unflatten(-1, (groups, width)).transpose(1, 2)
    grouped.copy_(b)
    if a.dtype == torch.float32 and not host.exact_products and n > host.params["width"]:
        sides.copy_(_on_torch(host, a, sides))
    else:
        _solve(host, a, sides, host.flags["upper"])
        if host.params["passes"] == 2:
            _solve(host, a.mT, sides, upper=True)
    if groups > 1:
        x.copy_(grouped)


def _on_torch(host: Any, a: torch.Tensor, sides: torch.Tensor) -> torch.Tensor:
    """The op's own function. On a GPU, torch's triangular solves may use TF32, and its Cholesky solve never does."""
    if host.params["passes"] == 2:
        return torch.cholesky_solve(sides, a)
    upper, unitriangular = host.flags["upper"], host.flags["unitriangular"]
    solution: torch.Tensor = torch.linalg.solve_triangular(a, sides, upper=upper, unitriangular=unitriangular)
    return solution


def _solve(host: Any, a: torch.Tensor, sides: torch.Tensor, upper: bool) -> None:
    """Overwrites the right-hand sides with the solution."""
    (batch, n, k), width, unitriangular = sides.shape, host.params["width"], host.flags["unitriangular"]
    if n <= width:
        in_place = (sides.stride(0), 0, *sides.stride()[1:])
        host.launch((batch, n, k), (*a.stride(), *in_place, *in_place, k, upper, unitriangular), a, sides, sides)
    else:
        middle = (n + width - 1) // width // 2 * width
        top, bottom = slice(middle), slice(middle, n)
        first, second = (bottom, top) if upper else (top, bottom)
        _solve(host, a[:, first, first], sides[:, first], upper)
        sides[:, second].baddbmm_(a[:, second, first], sides[:, first], alpha=-1)
        _solve(host, a[:, second, second], sides[:, second], upper)
