"""The decompositions into orthogonal factors: `eigh`, `svd` and `qr`. problem.h says what their kernels must do."""

from functools import partial

import torch

from tuner.variants.ops.spectral import cpu, cuda, gate, lanes
from tuner.variants.ops.spectral.signature import Decomposition
from tuner.variants.spec.declaration import SQUARE, Declaration, Operand
from tuner.variants.spec.signature import Tensors


def _shorter(m: int, n: int, mode: str) -> int:
    return min(m, n)


def _left(m: int, n: int, mode: str) -> int:
    return m if mode == "complete" else min(m, n)


def _right(m: int, n: int, mode: str) -> int:
    return _left(n, m, mode)


def _eigh(a: torch.Tensor, mode: str) -> Tensors:
    return tuple(torch.ops.aten._linalg_eigh(a, "L", mode != "values"))


def _svd(a: torch.Tensor, mode: str) -> Tensors:
    return tuple(torch.ops.aten._linalg_svd(a, mode == "complete", mode != "values"))


_decomposition = partial(
    Declaration,
    signature=Decomposition,
    families=lambda op, dtype: (*lanes.families(op, dtype), *cuda.families(op, dtype), *cpu.families(op, dtype)),
    example=gate.example,
    hard_cases=gate.hard_cases,
)
_RECTANGLES = ("21x3x3", "19x9x5", "5x4x7", "3x32x32", "2x45x45", "1x300x21")
DECLARATIONS = (
    _decomposition(
        name="eigh",
        inputs={"A": Operand(("n", "n"))},
        outputs={"values": Operand(("n",)), "V": SQUARE},
        flags={"mode": ("vectors", "values")},
        baseline=_eigh,
        gives_up_in="values",
        flops=lambda batch, n: 9 * batch * n**3,
        check_shapes=("21x3", "19x9", "3x32", "2x45"),
        error=gate.eigh_error,
    ),
    _decomposition(
        name="svd",
        inputs={"A": Operand(("m", "n"))},
        outputs={
            "U": Operand(("m", _left), column_major=True),
            "values": Operand((_shorter,)),
            "Vh": Operand((_right, "n"), column_major=True),
        },
        flags={"mode": ("reduced", "complete", "values")},
        baseline=_svd,
        gives_up_in="values",
        flops=lambda batch, m, n: batch * min(m, n) ** 2 * (6 * max(m, n) + 15 * min(m, n)),
        check_shapes=_RECTANGLES,
        error=gate.svd_error,
    ),
    _decomposition(
        name="qr",
        inputs={"A": Operand(("m", "n"))},
        outputs={"Q": Operand(("m", _left), column_major=True), "R": Operand((_left, "n"), column_major=True)},
        flags={"mode": ("reduced", "complete", "r")},
        baseline=lambda a, mode: tuple(torch.linalg.qr(a, mode)),
        flops=lambda batch, m, n: 4 * batch * min(m, n) ** 2 * (max(m, n) - min(m, n) / 3),
        check_shapes=_RECTANGLES,
        error=gate.qr_error,
    ),
)
