"""The two ops that turn a Cholesky factor L into a symmetric matrix. They read only their inputs' lower triangles.

`cholesky_inverse` gives (L·Lᵀ)⁻¹. `cholesky_backward` is the factorisation's reverse-mode derivative: from the
gradient G with respect to L, it gives the symmetric S for which the lower triangles of 2·S·L and G are equal.
A kernel's result is exactly symmetric, and so row-major and column-major alike.
"""

from functools import partial

import torch

from tuner.variants.ops.cholesky import SUITES, memory
from tuner.variants.ops.dense.calls import TRANSPOSED, are_dense_matrices, can_fill, keys_of
from tuner.variants.ops.dense.derivatives import differentiated_part, factor_gradient, factor_tangent, product
from tuner.variants.ops.inverse import blocked, cpu, cuda, gate
from tuner.variants.spec.binding import Derivatives, Point
from tuner.variants.spec.call import Call, FunctionCall
from tuner.variants.spec.declaration import SQUARE, Declaration, Operand
from tuner.variants.spec.signature import Tensors

_KEYS = keys_of("cholesky_inverse", TRANSPOSED)


def cholesky_inverse(factor: torch.Tensor, upper: bool = False, *, out: torch.Tensor | None = None) -> Call | None:
    is_usual = isinstance(upper, bool) and are_dense_matrices(factor) and factor.shape[-1] == factor.shape[-2]
    if is_usual and (out is None or can_fill(out, factor.shape, factor.dtype, factor)):
        return FunctionCall(_KEYS[upper,], (factor.mT if upper else factor,), out)
    return None


def _inverse(factor: torch.Tensor, transposed: bool) -> Tensors:
    return (torch.cholesky_inverse(factor.mT, upper=True) if transposed else torch.cholesky_inverse(factor),)


def _inverse_gradients(at: Point, cotangent: torch.Tensor) -> Tensors:
    """Those of (L·Lᵀ)⁻¹, where L is a triangle or a full matrix as it is in torch's."""
    factor, inverse = at.saved
    inner = product(inverse, product(cotangent + cotangent.mT, inverse))
    return (factor_gradient(at, torch.cholesky_inverse, -inner, differentiated_part(torch.cholesky_inverse, factor)),)


def _inverse_tangents(at: Point, moved: torch.Tensor) -> Tensors:
    (factor, inverse), moved = at.saved, differentiated_part(torch.cholesky_inverse, moved)
    (half,) = at.call("solve_triangular", factor.mT, product(moved.mT, inverse), upper=True)
    return (-(half + half.mT),)


def _backward(factor: torch.Tensor, cotangent: torch.Tensor) -> Tensors:
    """The steps of torch's own backward pass, which has no operator of its own."""
    half = product(factor.mT, cotangent).tril()
    inner = torch.linalg.solve_triangular(factor.mT, (half + half.tril(-1).mT) * 0.5, upper=True)
    return (torch.linalg.solve_triangular(factor, inner, upper=False, left=False).mT,)


def _backward_gradients(at: Point, cotangent: torch.Tensor) -> Derivatives:
    """These and the tangents come from differentiating tril(2·S·L) = tril(G)."""
    factor, result = at.saved
    for_gradient = factor_tangent(at, factor, (cotangent + cotangent.mT) / 2)
    return (-2 * product(result, for_gradient).tril() if at.wanted[0] else None), for_gradient


def _backward_tangents(at: Point, moved_factor: torch.Tensor, moved_gradient: torch.Tensor) -> Tensors:
    factor, result = at.saved
    return at.call("cholesky_backward", factor, moved_gradient - 2 * product(result, moved_factor.tril()))


_symmetric = partial(
    Declaration,
    raced_in_both_orders=("L",),
    saved=lambda inputs, outputs: (inputs[0], outputs[0]),
    families=lambda op, dtype: (*cuda.families(op, dtype), *cpu.families(op, dtype), blocked.family(op, dtype)),
    suites=SUITES,
    flops=lambda batch, n: 2 * batch * n**3 / 3,
    check_shapes=("21x5", "3x32", "2x45", "1x150"),
    example=gate.example,
    hard_cases=gate.hard_cases,
    judge=gate.judge,
)
DECLARATIONS = (
    _symmetric(
        name="cholesky_inverse",
        inputs={"L": SQUARE},
        outputs={"X": SQUARE},
        flags=TRANSPOSED,
        baseline=_inverse,
        gives_up_in="X",  # torch raises an error for a zero on the diagonal, which always spoils a kernel's X[0, 0]
        gradients=_inverse_gradients,
        tangents=_inverse_tangents,
        aten_operators=dict.fromkeys(("cholesky_inverse", "cholesky_inverse.out"), cholesky_inverse),
        traffic=lambda batch, n: 1.5 * batch * n**2,
        memory=lambda batch, n: 2 * memory(batch, n),
        error=gate.inverse_error,
    ),
    _symmetric(
        name="cholesky_backward",
        inputs={"L": SQUARE, "grad": SQUARE},
        outputs={"S": Operand(("n", "n"))},  # its transpose serves where torch's gradient is column-major
        baseline=_backward,
        gradients=_backward_gradients,
        tangents=_backward_tangents,
        traffic=lambda batch, n: 2 * batch * n**2,
        memory=lambda batch, n: 3 * memory(batch, n),
        error=gate.backward_error,
    ),
)
