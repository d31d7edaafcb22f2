"""Small ops with what Cholesky's lack: integer inputs, an `info` that is a result, two gradients, modes and scalars."""

from functools import partial
from pathlib import Path

import torch

from tuner.variants.spec.call import Call, OpKey
from tuner.variants.spec.declaration import INFO, SQUARE, Declaration, Operand
from tuner.variants.spec.family import Family

HERE = Path(__file__).parent
PIVOTS = Operand(("n",), torch.int32)
SIDES = Operand(("n", "k"), column_major=True)


def in_float64(op, precision):
    driver = HERE / "driver.py"
    return [Family(op, "wide", {"op": (op,)}, precision=precision, driver=driver)]


def plain_loops(op, precision):
    template = HERE / "baddbmm.hpp"
    return [Family(op, "loops", {}, "cpu", template, precision, instantiation="Baddbmm<{scalar}>")]


def distance(found, truth):
    return float((found - truth).abs().max() / truth.abs().max()) / torch.finfo(found.dtype).eps


def lu_error(a, lu, pivots, info):
    permutation, lower, upper = torch.lu_unpack(lu, pivots)
    return distance(permutation @ lower @ upper, a)


def lu_solve_error(lu, pivots, b, x):
    permutation, lower, upper = torch.lu_unpack(lu, pivots)
    return distance(permutation @ lower @ upper @ x, b)


def dominant(make, batch, n):
    """Its rows are in the opposite order, so it needs pivoting."""
    return (make.normal(batch, n, n) + 2 * n * torch.eye(n)).flip(-2)


def lu_factor_ex(a, *, pivot=True, check_errors=False):
    call = Call(OpKey("toy_lu"), (a,))
    call.checked_as = "torch.linalg.lu_factor_ex" if check_errors else ""
    return call if pivot else None


class OneTensor(Call):
    def result(self, outputs):
        return outputs[0]


def lu_solve(lu, pivots, b, *, left=True, adjoint=False):
    return OneTensor(OpKey("toy_lu_solve"), (lu, pivots, b)) if left and not adjoint else None


def qr(a, mode="reduced"):
    return Call(OpKey("toy_qr", flags=(("mode", mode),)), (a,)) if mode in ("reduced", "complete") else None


def qr_gradients(at, for_q, for_r):
    """For a reduced factorisation with m ≥ n."""
    q, r = at.saved
    middle = (0 if for_r is None else r @ for_r.mT) - (0 if for_q is None else for_q.mT @ q)
    moved = (0 if for_q is None else for_q) + q @ (middle.tril() + middle.tril(-1).mT)
    return at.call("solve_triangular", r.mT, moved, left=False)


def columns_of_q(m, n, mode):
    return m if mode == "complete" else min(m, n)


def baddbmm(c, a, b, *, beta=1, alpha=1):
    call = OneTensor(OpKey("toy_baddbmm"), (c, a, b))
    call.add_scalar(beta)
    call.add_scalar(alpha)
    return call


def baddbmm_baseline(c, a, b, beta, alpha, activation):
    result = torch.baddbmm(c, a, b, beta=beta, alpha=alpha)
    return (result.relu() if activation == "relu" else result,)


def baddbmm_error(c, a, b, beta, alpha, result, activation="none"):
    return distance(result, *baddbmm_baseline(c.double(), a.double(), b.double(), beta, alpha, activation))


def baddbmm_example(make, batch, m, n, k):
    return make.normal(batch, m, n), make.normal(batch, k, m).mT, make.normal(batch, k, n), 0.5, -2.0


toy = partial(Declaration, families=in_float64, flops=lambda *sizes: torch.Size(sizes).numel())
DECLARATIONS = (
    toy(
        name="toy_lu",
        inputs={"A": SQUARE},
        outputs={"LU": SQUARE, "pivots": PIVOTS, "info": INFO},
        baseline=torch.linalg.lu_factor_ex,
        aten_operators={"linalg_lu_factor_ex": lu_factor_ex},
        check_shapes=("3x5",),
        example=lambda make, batch, n: (dominant(make, batch, n),),
        hard_cases=lambda make, batch, n: [make.case("a singular matrix", make.normal(2, n, n).triu(1))],
        error=lu_error,
    ),
    toy(
        name="toy_lu_solve",
        inputs={"LU": SQUARE, "pivots": PIVOTS, "B": SIDES},
        outputs={"X": SIDES},
        baseline=lambda *inputs: (torch.linalg.lu_solve(*inputs),),
        aten_operators={"linalg_lu_solve": lu_solve},
        check_shapes=("3x5x2",),
        example=lambda make, batch, n, k: (*torch.linalg.lu_factor(dominant(make, batch, n)), make.normal(batch, n, k)),
        hard_cases=lambda make, batch, n, k: [],
        error=lu_solve_error,
    ),
    toy(
        name="toy_qr",
        inputs={"A": Operand(("m", "n"))},
        outputs={
            "Q": Operand(("m", columns_of_q), column_major=True),
            "R": Operand((columns_of_q, "n"), column_major=True),
        },
        flags={"mode": ("reduced", "complete")},
        baseline=torch.linalg.qr,
        saved=lambda inputs, outputs: outputs,
        gradients=qr_gradients,
        aten_operators={"linalg_qr": qr},
        check_shapes=("3x5x4",),
        example=lambda make, batch, m, n: (make.normal(batch, m, n),),
        hard_cases=lambda make, batch, m, n: [make.case("all of Q", make.normal(2, m, n), mode="complete")],
        error=lambda a, q, r, mode="reduced": distance(q @ r, a),
    ),
    toy(
        name="toy_baddbmm",
        inputs={"C": Operand(("m", "n")), "A": Operand(("m", "k")), "B": Operand(("k", "n"))},
        outputs={"D": Operand(("m", "n"))},
        scalars={"beta": float, "alpha": float},
        flags={"activation": ("none", "relu")},
        baseline=baddbmm_baseline,
        aten_operators={"baddbmm": baddbmm},
        families=plain_loops,
        check_shapes=("3x5x4x2",),
        example=baddbmm_example,
        hard_cases=lambda make, *sizes: [make.case("relu", *baddbmm_example(make, *sizes), activation="relu")],
        error=baddbmm_error,
    ),
)
