"""Batched Cholesky factorisation: `L, info`, as from `torch.linalg.cholesky_ex`.

As in torch's derivatives, A moves only among symmetric matrices.
"""

from collections.abc import Callable

import torch

from tuner.variants.ops.cholesky import calls, cuda, gate
from tuner.variants.ops.cholesky.cpu.interleaved import LARGEST_INTERLEAVED, interleaved
from tuner.variants.ops.cholesky.cpu.packed import packed
from tuner.variants.ops.cholesky.residuals import residual
from tuner.variants.ops.dense.calls import TRANSPOSED
from tuner.variants.ops.dense.derivatives import factor_tangent
from tuner.variants.spec.binding import Point, Unchecked
from tuner.variants.spec.declaration import INFO, SQUARE, Declaration
from tuner.variants.spec.signature import Tensors

_SMALL = ("4096x32", "1024x64", "256x128", "64x256", "16x512", "4x1024", "2x2048", "8x2048", "1x4096")
_LARGE = ("640x512", "60x1024", "2x4096", "1x8192", "1x16384", "1x32768")
SUITES = {"cholesky9": _SMALL, "cholesky15": _SMALL + _LARGE}


def memory(batch: int, n: int) -> int:
    """Seven copies of the batch for two inputs and their checked runs, and eight matrices for the gate."""
    return (n**2 + 1) * (7 * batch + 8)


def _baseline(a: torch.Tensor, transposed: bool) -> Tensors:
    if not transposed:
        return torch.linalg.cholesky_ex(a)  # type: ignore[no-any-return]
    upper, info = torch.linalg.cholesky_ex(a.mT, upper=True)
    return upper.clone(memory_format=torch.contiguous_format).mT, info


def _redo(baseline: Callable[..., Tensors], inputs: Tensors, outputs: Tensors) -> bool:
    (a,), (factor, info) = inputs, outputs
    failed = info != 0
    if failed.all():
        return False
    redone, still_failed = baseline(a[failed])
    # torch's rounding depends on a matrix's place in its batch, so it may yet succeed in the caller's own.
    if still_failed.any():
        return False
    factor[failed] = redone
    info.zero_()
    return True


def _gradients(at: Point, cotangent: torch.Tensor, _: None) -> Tensors:
    (symmetric,) = at.call("cholesky_backward", *at.saved, cotangent)
    return (symmetric if at.flags["transposed"] else symmetric.mT,)  # torch's is column-major


DECLARATIONS = (
    Declaration(
        name="cholesky",
        inputs={"A": SQUARE},
        outputs={"L": SQUARE, "info": INFO},
        flags=TRANSPOSED,
        baseline=_baseline,
        gives_up_in="info",
        redo=_redo,
        saved=lambda inputs, outputs: outputs[:1],
        gradients=_gradients,
        tangents=lambda at, moved: (factor_tangent(at, at.saved[0], moved), None),
        backward_op="cholesky_backward",
        aten_operators={"linalg_cholesky_ex": calls.cholesky_ex, "linalg_cholesky_ex.L": calls.cholesky_ex_out},
        checking_operators=dict.fromkeys(
            ("linalg_cholesky", "linalg_cholesky.out"), Unchecked("linalg.cholesky", calls.unchecked)
        ),
        families=lambda _, precision: (*cuda.families(precision), interleaved(precision), packed(precision)),
        suites=SUITES,
        flops=lambda batch, n: batch * n**3 / 3,
        traffic=lambda batch, n: 1.5 * batch * n**2,  # half of A is read, and all of L is written
        memory=memory,
        check_shapes=("5x17", "3x45", "2x128", "3x203"),
        example=gate.example,
        hard_cases=gate.hard_cases,
        error=lambda a, factor, info: residual(a, factor),
        judge=lambda make, a: gate.judge_for(a, make.accuracy),
        fill_lanes=lambda case, lanes: (
            gate.repeated(case, lanes) if lanes and case.inputs[0].shape[-1] <= LARGEST_INTERLEAVED else case
        ),
    ),
)
