"""How the installed torch differentiates a function of a Cholesky factor. Our derivatives must agree with it.

These functions read only the factor's lower triangle. Yet torch may differentiate them as if they read all of it, which
gives a gradient above the diagonal too. It does so for `cholesky_inverse`, and before 2.16 for `cholesky_solve`.
"""

import contextlib
import functools
import threading
from collections.abc import Callable

import torch

from tuner.variants.load.host import as_a_driver
from tuner.variants.ops.dense.products import product
from tuner.variants.spec.private_torch import dispatch_modes, has_saved_tensor_hooks, in_transform

OfFactor = Callable[[torch.Tensor], torch.Tensor]


def differentiated_part(function: OfFactor, x: torch.Tensor) -> torch.Tensor:
    """The part of a factor, or of its tangent or gradient, that counts in torch's derivatives of `function`."""
    return x if _has_gradient_above_diagonal(function) else x.tril()


def factor_gradient(function: OfFactor, left: torch.Tensor, right: torch.Tensor, transposed: bool) -> torch.Tensor:
    """The part of left @ right that counts. As torch's is, it is row-major for the program's own factor."""
    if not transposed:
        return differentiated_part(function, product(left, right))
    upper = product(right.mT, left.mT)
    return (upper if _has_gradient_above_diagonal(function) else upper.triu()).mT


@functools.cache
def _has_gradient_above_diagonal(function: OfFactor) -> bool:
    """Asks torch itself, because the version number of a nightly or a vendor's build does not tell."""
    answers: list[bool] = []

    def ask() -> None:
        with torch.inference_mode(False), torch.enable_grad():
            factor = torch.eye(2, dtype=torch.float64, device="cpu", requires_grad=True)
            answers.append(bool(torch.autograd.grad(function(factor).sum(), factor)[0][0, 1]))

    if dispatch_modes() or in_transform() or has_saved_tensor_hooks():  # a new thread is outside all of them
        with contextlib.suppress(RuntimeError):  # Python is exiting, or the process may have no more threads
            (thread := threading.Thread(target=as_a_driver, args=(ask,))).start()
            thread.join()
    if not answers:
        as_a_driver(ask)
    return answers[0]
