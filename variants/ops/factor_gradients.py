"""How the installed torch differentiates a function of a Cholesky factor. Our derivatives must agree with it.

These functions read only the factor's lower triangle. Yet torch may differentiate them as if they read all of it, which
gives a gradient above the diagonal too. It does so for `cholesky_inverse`, and before 2.16 for `cholesky_solve`.
"""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

from tuner.variants.load.host import bypass

OfFactor = Callable[[torch.Tensor], torch.Tensor]


def differentiated_part(function: OfFactor, x: torch.Tensor) -> torch.Tensor:
    """The part of a factor, or of its tangent or gradient, that counts in torch's derivatives of `function`."""
    return x if _has_gradient_above_diagonal(function) else x.tril()


@functools.cache
def _has_gradient_above_diagonal(function: OfFactor) -> bool:
    """Asks torch itself, because the version number of a nightly or a vendor's build does not tell."""

    def ask() -> bool:
        bypass.active = True
        factor = torch.eye(2, dtype=torch.float64, device="cpu", requires_grad=True)
        return bool(torch.autograd.grad(function(factor).sum(), factor)[0][0, 1])

    # A new thread is outside every mode, tracer and transform that the caller may be in.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(ask).result()
