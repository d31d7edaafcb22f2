"""Forward and backward through a qpth QP layer, at the sizes of OptNet's 4 x 4 Sudoku model: 64 variables, 64
inequalities, 40 equalities, batch 150, float64.
"""

import warnings
from collections.abc import Callable
from typing import Any, cast

import torch
from qpth.qp import QPFunction


def make() -> Callable[[], Any]:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    f64: dict[str, Any] = {"dtype": torch.float64}
    size = 64
    A = torch.rand(40, size, **f64).requires_grad_()
    inside = torch.full((size,), 0.25, **f64)
    puzzles = (torch.rand(150, size) < 0.15).double()
    answers = (torch.rand(150, size) < 0.25).double()
    eye = torch.eye(size, **f64)

    def step() -> Any:
        A.grad = None
        z = QPFunction(verbose=-1)(0.1 * eye, -puzzles, -eye, torch.zeros(size, **f64), A, A @ inside)
        (z - answers).square().mean().backward()
        return torch.cat([z.detach().flatten(), cast(torch.Tensor, A.grad).flatten()])

    return step
