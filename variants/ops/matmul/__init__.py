"""Batched matrix products: A·B, or with the flag `addend`, α·A·B + β·C."""

import torch

from tuner.variants.ops.matmul import cpu, cuda, gate
from tuner.variants.ops.matmul.signature import Products
from tuner.variants.spec.declaration import Declaration, Operand
from tuner.variants.spec.signature import Tensors

_BATCHES = ("100x4x4x4", "6144x4x4x4", "20000x3x1x3", "2000x10x20x20", "150x64x40x64", "96x128x128x64")
_SINGLE = ("1x10000x20x20", "1x20x20x10000", "1x3x25x70610", "1x8x1024x1024", "1x768x768x768", "1x2048x2048x2048")


def _baseline(
    a: torch.Tensor, b: torch.Tensor, c: torch.Tensor | None = None, alpha: float = 1, beta: float = 1, *, addend: bool
) -> Tensors:
    if c is None:
        return (torch.matmul(a, b),)
    return (torch.baddbmm(c, a, b, alpha=alpha, beta=beta),)


DECLARATIONS = (
    Declaration(
        name="matmul",
        inputs={"A": Operand(("m", "k")), "B": Operand(("k", "n"))},
        outputs={"D": Operand(("m", "n"))},
        flags={"addend": (False, True)},
        signature=Products,
        baseline=_baseline,
        families=lambda _, precision: (*cuda.families(precision), *cpu.families(precision)),
        suites={"products12": _BATCHES + _SINGLE},
        flops=lambda batch, m, n, k: 2 * batch * m * n * k,
        check_shapes=("37x3x4x2", "5x17x9x21", "2x64x64x64", "1x3x25x1100", "1x530x7x19", "2x131x150x77"),
        example=gate.example,
        hard_cases=gate.hard_cases,
        error=gate.error,
    ),
)
