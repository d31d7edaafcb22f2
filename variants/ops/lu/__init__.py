"""LU with partial pivoting: `lu_factor`, which also gives determinants, `lu_solve`, `solve` and `inv`.

problem.h says what a kernel gets, and which matrices it leaves to torch.
"""

from functools import partial

import torch

from tuner.variants.ops.lu import baselines, cpu, cuda, errors, gate, lanes
from tuner.variants.ops.lu.signature import LuSystems
from tuner.variants.spec.declaration import INFO, SQUARE, Declaration, Operand

_SQUARES8 = ("100x4", "20000x3", "20000x4", "4000x9", "1000x16", "300x32", "150x64", "16x128")
_BY_ROWS, _PIVOTS, _NUMBER = Operand(("n", "n")), Operand(("n",), torch.int32), Operand(())
_SIDES = Operand(("n", "k"), column_major=True)


def _has_factors(factors: bool, determinant: str = "", **_: object) -> bool:
    return factors or determinant == "none"


_FACTORS = {"LU": SQUARE._replace(only_if=_has_factors), "pivots": _PIVOTS._replace(only_if=_has_factors)}
_of_matrices = partial(
    Declaration,
    gives_up_in="info",
    raced_in_both_orders=("A",),
    families=lambda op, precision: [each for place in (cuda, lanes, cpu) for each in place.families(op, precision)],
    suites={"squares8": _SQUARES8},
    check_shapes=("37x3", "21x8", "3x29", "2x45", "1x150"),
    example=gate.example,
    hard_cases=gate.hard_cases,
    judge=gate.judge,
)
_of_systems = partial(
    _of_matrices,
    signature=LuSystems,
    suites={"squares8": tuple(f"{shape}x1" for shape in _SQUARES8)},
    ranges={"k": lambda k: (max(k // 2, 1), 2 * k + 1)},
    check_shapes=("37x3x1", "21x8x3", "3x29x1", "2x45x19", "1x150x2"),
    largest_hard={"k": 70},  # more than any kernel's tile of right-hand sides, and ragged
)
DECLARATIONS = (
    _of_matrices(
        name="lu_factor",
        inputs={"A": _BY_ROWS},
        outputs={
            "det": _NUMBER._replace(only_if=lambda determinant, **_: determinant == "det"),
            **dict.fromkeys(
                ("sign", "logabsdet"), _NUMBER._replace(only_if=lambda determinant, **_: determinant == "slogdet")
            ),
            **_FACTORS,
            "info": INFO,
        },
        flags={"determinant": ("none", "det", "slogdet"), "factors": (True, False), "checked": (False, True)},
        baseline=baselines.lu_factor,
        flops=lambda batch, n: 2 * batch * n**3 / 3,
        error=errors.lu_factor,
    ),
    _of_systems(
        name="lu_solve",
        inputs={"A": SQUARE, "pivots": _PIVOTS, "B": _SIDES},  # A holds L and U
        outputs={"X": _SIDES, "info": INFO},
        flags={"left": (True, False), "adjoint": (False, True)},
        baseline=baselines.lu_solve,
        flops=lambda batch, n, k: 2 * batch * n**2 * k,
        error=errors.lu_solve,
    ),
    _of_systems(
        name="solve",
        inputs={"A": _BY_ROWS, "B": _SIDES},
        outputs={"X": _SIDES, **_FACTORS, "info": INFO},
        flags={"left": (True, False), "factors": (False, True), "checked": (False, True)},
        baseline=baselines.solve,
        flops=lambda batch, n, k: 2 * batch * n**2 * (n / 3 + k),
        error=errors.solve,
    ),
    _of_matrices(
        name="inv",
        inputs={"A": _BY_ROWS},
        outputs={"X": SQUARE, "info": INFO},
        flags={"checked": (False, True)},
        baseline=baselines.inv,
        flops=lambda batch, n: 2 * batch * n**3,
        error=errors.inv,
    ),
)
