"""Tridiagonal systems: lower[i]·x[i − 1] + diagonal[i]·x[i] + upper[i]·x[i + 1] = rhs[i]."""

import torch

from tuner.variants.ops.tridiagonal import gate
from tuner.variants.ops.tridiagonal.cpu.simd import simd
from tuner.variants.ops.tridiagonal.cuda.pcr import pcr
from tuner.variants.ops.tridiagonal.cuda.thomas import thomas
from tuner.variants.ops.tridiagonal.reduction import solve
from tuner.variants.ops.tridiagonal.signature import SharedMatrices
from tuner.variants.ops.tridiagonal.systems import dtype_of, neighbours, size_of, without_corners
from tuner.variants.spec.binding import Point
from tuner.variants.spec.declaration import Declaration, Operand
from tuner.variants.spec.signature import Tensors


def _gradients(at: Point, cotangent: torch.Tensor) -> Tensors:
    """One solve with the transpose. Autograd sums over what was broadcast."""
    lower, diagonal, upper, x = at.saved
    transposed = torch.atleast_1d(upper).roll(1, -1), diagonal, torch.atleast_1d(lower).roll(-1, -1)
    (y,), (before, after) = at.call("tridiagonal", *transposed, cotangent), neighbours(x)
    return -y * before, -y * x, -y * after, y


def _tangents(at: Point, *moved: torch.Tensor) -> Tensors:
    (*coefficients, x), (lower, diagonal, upper, rhs) = at.saved, moved
    if x.shape[-1] == 0:
        return (torch.zeros_like(x),)
    (lower, upper), (before, after) = without_corners(lower, upper, x.shape[-1]), neighbours(x)
    return at.call("tridiagonal", *coefficients, rhs - lower * before - diagonal * x - upper * after)


DECLARATIONS = (
    Declaration(
        name="tridiagonal",
        inputs=dict.fromkeys(("lower", "diagonal", "upper", "rhs"), Operand(("n",))),
        outputs={"x": Operand(("n",))},
        signature=SharedMatrices,
        baseline=lambda *inputs: (solve(*inputs),),
        fake=lambda *inputs: (inputs[-1].new_empty(size_of(*inputs), dtype=dtype_of(*inputs)),),
        saved=lambda inputs, outputs: (*inputs[:3], *outputs),
        gradients=_gradients,
        tangents=_tangents,
        families=lambda _, precision: (thomas(precision), pcr(precision), simd(precision)),
        method="reduction",
        marker=b"tridiagonal_solves_any_system",  # pivoting.h exports it. A table may hold kernels that never pivot.
        flops=lambda batch, n, rhs: batch * n * (3 + 5 * rhs),
        traffic=lambda batch, n, rhs: batch * n * (3 + 2 * rhs),
        # Most of it is the float64 solve, of the timing input and of the gate's nine systems, which count as 12.
        memory=lambda batch, n, rhs: 50 * n * (batch * rhs + 12),
        independent={"batch": 1, "rhs": 3},
        ranges={"n": lambda n: (max((n // 2 - 1) | 1, 1), 2 * n + 1)},  # the ends are odd, and so ragged
        check_shapes=("70x17", "33x64x2", "5x1", "2x1100x5"),
        example=lambda make, batch, n, rhs: gate.systems(batch, n, rhs, make.device, make.seed, make.precision),
        hard_cases=gate.hard_cases,
        error=lambda *tensors: gate.measure_for(tensors[:4])(tensors[4]),
        judge=lambda make, *inputs: gate.within_limit(gate.measure_for(inputs)),
        reported_problems=64,
    ),
)
