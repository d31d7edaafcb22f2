"""`solve_triangular` and `cholesky_solve`, as torch's functions of those names. The second is two of the first."""

from functools import partial

import torch

from tuner.variants.ops.dense.calls import TRANSPOSED
from tuner.variants.ops.triangular import calls, cpu, cuda, derivatives, gate
from tuner.variants.ops.triangular.signature import Systems
from tuner.variants.spec.declaration import SQUARE, Declaration, Operand
from tuner.variants.spec.signature import Tensors

_SIDES = Operand(("n", "k"), column_major=True)
_SOLVES8 = (
    *("4096x32x1", "4096x32x32", "2048x24x24", "512x64x128"),
    *("64x256x1", "64x256x256", "1x512x1024", "1x2048x2048"),
)


def _cholesky_solve(b: torch.Tensor, factor: torch.Tensor, transposed: bool) -> Tensors:
    return (torch.cholesky_solve(b, factor.mT, upper=True) if transposed else torch.cholesky_solve(b, factor),)


_solve = partial(
    Declaration,
    outputs={"X": _SIDES},
    signature=Systems,
    raced_in_both_orders=("A",),
    families=lambda op, precision: (*cuda.families(op, precision), *cpu.families(op, precision)),
    suites={"solves8": _SOLVES8},
    traffic=lambda batch, n, k: batch * n * (n / 2 + 2 * k),  # one triangle and B are read, and X is written
    # Eight copies of the batch for three inputs and their checked runs, and 24 systems for the gate.
    memory=lambda batch, n, k: n * (n + 2 * k) * (8 * batch + 24),
    ranges={"k": lambda k: (max(k // 2, 1), 2 * k + 1)},  # as along n, the work changes by a factor of two each way
    check_shapes=("21x5x3", "3x32x1", "2x45x19", "1x150x2"),
    example=gate.example,
    hard_cases=gate.hard_cases,
    judge=gate.judge,
    largest_hard={"k": 70},  # more than any kernel's tile of right-hand sides, and ragged
)
DECLARATIONS = (
    _solve(
        name="solve_triangular",
        inputs={"A": SQUARE, "B": _SIDES},
        flags=calls.SOLVE_FLAGS,
        baseline=lambda a, b, **flags: (torch.linalg.solve_triangular(a, b, **flags),),
        saved=lambda inputs, outputs: (inputs[0], outputs[0]),
        gradients=derivatives.solve_gradients,
        tangents=derivatives.solve_tangents,
        aten_operators={f"linalg_solve_triangular{overload}": calls.solve_triangular for overload in ("", ".out")},
        flops=lambda batch, n, k: batch * n**2 * k,
        error=lambda a, b, x: gate.backward_error((a,), x, b),
    ),
    _solve(
        name="cholesky_solve",
        inputs={"B": _SIDES, "A": SQUARE},  # A is the factor
        flags=TRANSPOSED,
        baseline=_cholesky_solve,
        saved=lambda inputs, outputs: (inputs[1], outputs[0]),
        gradients=derivatives.cholesky_solve_gradients,
        tangents=derivatives.cholesky_solve_tangents,
        aten_operators=dict.fromkeys(("cholesky_solve", "cholesky_solve.out"), calls.cholesky_solve),
        flops=lambda batch, n, k: 2 * batch * n**2 * k,
        error=lambda b, factor, x: gate.backward_error((factor.mT, factor), x, b),
    ),
)
