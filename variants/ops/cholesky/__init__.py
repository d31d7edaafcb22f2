"""Batched Cholesky factorisation: `L, info`, as from `torch.linalg.cholesky_ex`."""

from tuner.variants.ops.cholesky import calls, cuda
from tuner.variants.ops.cholesky.binding import CholeskyBinding
from tuner.variants.ops.cholesky.costs import CholeskyCosts
from tuner.variants.ops.cholesky.cpu.interleaved import interleaved
from tuner.variants.ops.cholesky.cpu.packed import packed
from tuner.variants.ops.cholesky.gate import CholeskyGate
from tuner.variants.ops.cholesky.signature import CholeskySignature
from tuner.variants.spec.family import Family
from tuner.variants.spec.op import Op
from tuner.variants.spec.precision import PRECISIONS, Precision

_SMALL = ("4096x32", "1024x64", "256x128", "64x256", "16x512", "4x1024", "2x2048", "8x2048", "1x4096")
_LARGE = ("640x512", "60x1024", "2x4096", "1x8192", "1x16384", "1x32768")
SUITES = {"cholesky9": _SMALL, "cholesky15": _SMALL + _LARGE}


def _cholesky(precision: Precision) -> Op:
    baseline = Family("cholesky", "library", {"method": ("batched",)}, precision=precision)
    return Op(
        name="cholesky",
        precision=precision,
        signature=CholeskySignature(precision),
        gate=CholeskyGate(precision),
        costs=CholeskyCosts(precision),
        binding=CholeskyBinding(),
        families=(*cuda.families(precision), interleaved(precision), packed(precision), baseline),
        suites=SUITES,
        backward_op="cholesky_backward",
        aten_operators={"linalg_cholesky_ex": calls.cholesky_ex, "linalg_cholesky_ex.L": calls.cholesky_ex_out},
        checking_operators={"linalg_cholesky": calls.unchecked, "linalg_cholesky.out": calls.unchecked},
    )


OPS = tuple(map(_cholesky, PRECISIONS))
