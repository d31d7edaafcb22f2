"""The decompositions into orthogonal factors: `eigh`, `svd` and `qr`. problem.h says what their kernels must do."""

from functools import partial

import torch

from tuner.variants.ops.dense.costs import orders_around
from tuner.variants.ops.spectral import calls, conventions, cpu, cuda, derivatives, gate, lanes
from tuner.variants.ops.spectral.signature import Decomposition
from tuner.variants.spec.declaration import SQUARE, Declaration, Operand
from tuner.variants.spec.signature import Tensors

_SQUARES8 = ((100, 4), (20000, 3), (20000, 4), (4000, 9), (1000, 16), (300, 32), (150, 64), (16, 128))
_TALLEST_HARD = 2100  # more rows than any kernel factors together


def _shorter(m: int, n: int, mode: str) -> int:
    return min(m, n)


def _left(m: int, n: int, mode: str) -> int:
    return m if mode == "complete" else min(m, n)


def _right(m: int, n: int, mode: str) -> int:
    return _left(n, m, mode)


def _sizes_around(size: int) -> tuple[int, int]:
    """A range whose end no kernel takes would shrink to the row's own size."""
    low, high = orders_around(size)
    return low, min(high, cpu.LARGEST) if size <= cpu.LARGEST else high


def _eigh(a: torch.Tensor, mode: str) -> Tensors:
    return (torch.linalg.eigvalsh(a), a.new_empty(0)) if mode == "values" else tuple(torch.linalg.eigh(a))


def _svd(a: torch.Tensor, mode: str) -> Tensors:
    if mode == "values":
        return a.new_empty(0), torch.linalg.svdvals(a), a.new_empty(0)
    return tuple(torch.linalg.svd(a, mode == "complete"))


def _decomposition(name: str) -> partial[Declaration]:
    """The fields that the ops share. `eigh` replaces those that assume any two sides."""
    return partial(
        Declaration,
        name=name,
        inputs={"A": Operand(("m", "n"))},
        flags={"mode": calls.MODES[name]},
        signature=Decomposition,
        saved=derivatives.saved,
        keeps_torchs_gradients=True,
        aten_operators=calls.ATEN_OPERATORS[name],
        families=lambda op, precision: [each for kind in (lanes, cuda, cpu) for each in kind.families(op, precision)],
        suites={"squares8": tuple(f"{batch}x{n}x{n}" for batch, n in _SQUARES8)},
        ranges={"m": _sizes_around, "n": _sizes_around},
        check_shapes=("21x3x3", "19x9x5", "5x4x9", "3x16x16", "2x35x35", "1x300x11"),
        example=gate.example,
        hard_cases=gate.hard_cases,
        error=partial(gate.error, name),
        judge=gate.judge,
        largest_hard={"m": _TALLEST_HARD, "n": _TALLEST_HARD},
    )


def _with_values(name: str) -> partial[Declaration]:
    return partial(_decomposition(name), gives_up_in="values", redo=conventions.redo, stand_in=conventions.stand_in)


DECLARATIONS = (
    _with_values("eigh")(
        inputs={"A": Operand(("n", "n"))},
        outputs={"values": Operand(("n",)), "V": SQUARE},
        baseline=_eigh,
        gradients=derivatives.eigh_gradients,
        tangents=derivatives.eigh_tangents,
        suites={"squares8": tuple(f"{batch}x{n}" for batch, n in _SQUARES8)},
        flops=lambda batch, n: 9 * batch * n**3,
        largest_hard={},
        check_shapes=("21x3", "19x9", "3x16", "2x35"),
    ),
    _with_values("svd")(
        outputs={
            "U": Operand(("m", _left), column_major=True),
            "values": Operand((_shorter,)),
            "Vh": Operand((_right, "n"), column_major=True),
        },
        baseline=_svd,
        gradients=derivatives.svd_gradients,
        tangents=derivatives.svd_tangents,
        flops=lambda batch, m, n: batch * min(m, n) ** 2 * (6 * max(m, n) + 15 * min(m, n)),
    ),
    _decomposition("qr")(
        outputs={"Q": Operand(("m", _left), column_major=True), "R": Operand((_left, "n"), column_major=True)},
        baseline=lambda a, mode: tuple(torch.linalg.qr(a, mode)),
        gradients=derivatives.qr_gradients,
        tangents=derivatives.qr_tangents,
        flops=lambda batch, m, n: 4 * batch * min(m, n) ** 2 * (max(m, n) - min(m, n) / 3),
    ),
)
