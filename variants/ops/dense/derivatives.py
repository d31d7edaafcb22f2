"""What the derivatives of the dense ops share. They must agree with those of the installed torch.

A function of a Cholesky factor reads only its lower triangle. Yet torch may differentiate it as if it read all of it,
which gives a gradient above the diagonal too. It does so for `cholesky_inverse`, and before 2.16 for
`cholesky_solve`.
"""

import contextlib
import functools
import threading
from collections.abc import Callable

import torch

from tuner.variants.load.host import as_a_driver, float32_products_are_exact
from tuner.variants.spec.binding import Point
from tuner.variants.spec.private_torch import dispatch_modes, has_saved_tensor_hooks, in_transform, no_autocast

OfFactor = Callable[[torch.Tensor], torch.Tensor]


def product(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """x @ y in full precision. As in torch's own derivatives, TF32 is not used even if the program allows it.

    Nor does autocast apply, which is on in a backward pass that starts inside its block.
    """
    if x.shape[-1] == 1:  # an outer product, which torch's batched routine is slow at
        return x * y
    if x.dtype == torch.float64 or float32_products_are_exact(x.device):
        with no_autocast():
            return x @ y
    return (x.double() @ y.double()).to(x.dtype)


def factor_tangent(at: Point, factor: torch.Tensor, moved: torch.Tensor) -> torch.Tensor:
    """dL for a symmetric dA. From dA = dL·Lᵀ + L·dLᵀ follows L⁻¹·dA·L⁻ᵀ = X + Xᵀ, where X = L⁻¹·dL is a triangle."""
    (half_whitened,) = at.call("solve_triangular", factor, moved)
    (whitened,) = at.call("solve_triangular", factor.mT, half_whitened, upper=True, left=False)
    return product(factor, (whitened.tril() + whitened.tril(-1)) / 2)


def differentiated_part(function: OfFactor, x: torch.Tensor) -> torch.Tensor:
    """The part of a factor, or of its tangent or gradient, that counts in torch's derivatives of `function`."""
    return x if _has_gradient_above_diagonal(function) else x.tril()


def factor_gradient(at: Point, function: OfFactor, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """The part of left @ right that counts. As torch's is, it is row-major for the program's own factor."""
    if not at.flags["transposed"]:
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
