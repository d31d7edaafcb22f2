"""LU with partial pivoting: `lu_factor`, which also gives determinants, `lu_solve`, `solve` and `inv`.

problem.h says what a kernel gets, and which matrices it leaves to torch.
"""

from functools import partial

import torch

from tuner.variants.ops.lu import baselines, calls, cpu, cuda, derivatives, errors, gate, lanes
from tuner.variants.ops.lu.signature import LuSystems
from tuner.variants.spec.binding import Unchecked
from tuner.variants.spec.call import Translator
from tuner.variants.spec.declaration import INFO, SQUARE, Declaration, Operand
from tuner.variants.spec.private_torch import DET_WITH_FACTORS, SLOGDET_WITH_FACTORS, SOLVE_WITH_FACTORS

_SQUARES8 = ("100x4", "20000x3", "20000x4", "4000x9", "1000x16", "300x32", "150x64", "16x128")
_BY_ROWS, _PIVOTS, _NUMBER = Operand(("n", "n")), Operand(("n",), torch.int32), Operand(())
_SIDES = Operand(("n", "k"), column_major=True)


def _has_factors(factors: bool, determinant: str = "", **_: object) -> bool:
    return factors or determinant == "none"


def _with_out(operator: str, translate: Translator, overload: str = "out") -> dict[str, Translator]:
    return {operator: translate, f"{operator}.{overload}": translate}


_FACTORS = {"LU": SQUARE._replace(only_if=_has_factors), "pivots": _PIVOTS._replace(only_if=_has_factors)}
_of_matrices = partial(
    Declaration,
    gives_up_in="info",
    keeps_torchs_gradients=True,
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
        flags=calls.FLAGS["lu_factor"],
        baseline=baselines.lu_factor,
        redo=baselines.redo,
        saved=lambda inputs, outputs: (*inputs, *outputs[:-1]),
        gradients=derivatives.lu_factor,
        aten_operators={
            **_with_out("linalg_lu_factor_ex", calls.lu_factor_ex),
            **dict.fromkeys(DET_WITH_FACTORS.names, calls.det_with_factors),
            **dict.fromkeys(SLOGDET_WITH_FACTORS.names, calls.slogdet_with_factors),
        },
        composite_operators={
            "linalg_lu_factor": calls.lu_factor,
            "linalg_lu_factor.out": calls.lu_factor_out,
            **_with_out("linalg_det", calls.det),
            **_with_out("linalg_slogdet", calls.slogdet),
        },
        checking_operators={"linalg_lu_factor": Unchecked("torch.linalg.lu_factor", torch.linalg.lu_factor_ex)},
        flops=lambda batch, n: 2 * batch * n**3 / 3,
        error=errors.lu_factor,
    ),
    _of_systems(
        name="lu_solve",
        inputs={"A": SQUARE, "pivots": _PIVOTS, "B": _SIDES},  # A holds L and U
        outputs={"X": _SIDES, "info": INFO},
        flags=calls.FLAGS["lu_solve"],
        baseline=baselines.lu_solve,
        saved=lambda inputs, outputs: (*inputs[:2], outputs[0]),
        gradients=derivatives.lu_solve,
        aten_operators=_with_out("linalg_lu_solve", calls.lu_solve),
        flops=lambda batch, n, k: 2 * batch * n**2 * k,
        error=errors.lu_solve,
    ),
    _of_systems(
        name="solve",
        inputs={"A": _BY_ROWS, "B": _SIDES},
        outputs={"X": _SIDES, **_FACTORS, "info": INFO},
        flags=calls.FLAGS["solve"],
        baseline=baselines.solve,
        redo=baselines.redo,
        saved=lambda inputs, outputs: (inputs[0], *outputs[:-1]),
        gradients=derivatives.solve,
        aten_operators=dict.fromkeys(SOLVE_WITH_FACTORS.names, calls.solve_with_factors),
        composite_operators={**_with_out("linalg_solve", calls.solve), **_with_out("linalg_solve_ex", calls.solve_ex)},
        checking_operators={"linalg_solve": Unchecked("torch.linalg.solve", torch.linalg.solve_ex)},
        flops=lambda batch, n, k: 2 * batch * n**2 * (n / 3 + k),
        error=errors.solve,
    ),
    _of_matrices(
        name="inv",
        inputs={"A": _BY_ROWS},
        outputs={"X": SQUARE, "info": INFO},
        flags=calls.FLAGS["inv"],
        baseline=baselines.inv,
        redo=baselines.redo,
        saved=lambda inputs, outputs: outputs[:1],
        gradients=derivatives.inv,
        aten_operators=_with_out("linalg_inv_ex", calls.inv_ex, "inverse"),
        composite_operators=_with_out("linalg_inv", calls.inv),
        checking_operators={"linalg_inv": Unchecked("linalg.inv", torch.linalg.inv_ex)},
        flops=lambda batch, n: 2 * batch * n**3,
        error=errors.inv,
    ),
)
