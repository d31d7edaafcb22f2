"""Batched matrix products: A·B, or with the flag `addend`, alpha·A·B + beta·C."""

from dataclasses import replace
from typing import Any, Self

import torch

from tuner.variants.ops.dense.signature import Batched
from tuner.variants.ops.matmul import calls, cpu, cuda, gate
from tuner.variants.spec.binding import Derivatives, Point
from tuner.variants.spec.declaration import Declaration, Operand
from tuner.variants.spec.signature import Flags, Tensors

_BATCHES = ("100x4x4x4", "6144x4x4x4", "20000x3x1x3", "2000x10x20x20", "150x64x40x64", "96x128x128x64")
_SINGLE = ("1x10000x20x20", "1x20x20x10000", "1x3x25x70610", "1x8x1024x1024", "1x768x768x768", "1x2048x2048x2048")


class Products(Batched):
    """The two forms, which tuner/product.h tells apart by the last stride."""

    def with_flags(self, flags: Flags) -> Self:
        flagged = super().with_flags(flags)
        if flagged.flags["addend"]:
            inputs = {**self.declared.inputs, "C": Operand(("m", "n"))}
            flagged.declared = replace(self.declared, inputs=inputs, scalars={"alpha": float, "beta": float})
            flagged.input_dtypes, flagged.core_ranks = (self.dtype,) * 3, (2,) * 3
        return flagged

    def further_strides(self, *inputs: torch.Tensor) -> list[int]:
        return [1] if self.flags["addend"] else [0, 0, 0, 0]


def _baseline(a: torch.Tensor, b: torch.Tensor, *added: Any, addend: bool) -> Tensors:
    if not addend:
        return (torch.matmul(a, b),)
    c, alpha, beta = added
    leading = torch.broadcast_shapes(*(x.shape[:-2] for x in (c, a, b)))
    batches = (x.expand(*leading, -1, -1).reshape(leading.numel(), *x.shape[-2:]) for x in (c, a, b))
    return (torch.baddbmm(*batches, alpha=alpha, beta=beta).view(*leading, a.shape[-2], b.shape[-1]),)


def _gradients(at: Point, cotangent: torch.Tensor) -> Derivatives:
    """Autograd sums each over the dimensions that its input was broadcast along."""
    (a, b, *_), (alpha, beta) = at.saved, at.scalars or (1, 0)
    scaled = cotangent * alpha if at.scalars else cotangent
    pairs = zip(at.wanted, ((scaled, b.mT), (a.mT, scaled)), strict=False)
    of_factors = (at.call("matmul", *pair)[0] if is_wanted else None for is_wanted, pair in pairs)
    return (*of_factors, cotangent * beta) if at.scalars else tuple(of_factors)


DECLARATIONS = (
    Declaration(
        name="matmul",
        inputs={"A": Operand(("m", "k")), "B": Operand(("k", "n"))},
        outputs={"D": Operand(("m", "n"))},
        flags={"addend": (False, True)},
        raced_in_both_orders=("B", "A"),
        signature=Products,
        baseline=_baseline,
        gradients=_gradients,
        is_product=True,
        aten_operators=calls.ATEN_OPERATORS,
        families=lambda _, precision: (*cuda.families(precision), *cpu.families(precision)),
        suites={"products12": _BATCHES + _SINGLE},
        flops=lambda batch, m, n, k: 2 * batch * m * n * k,
        # Among the smallest sizes, each wants a kernel of its own.
        ranges=dict.fromkeys("mnk", lambda size: (size, size) if size <= 4 else (max(size // 2, 5), 2 * size + 1)),
        gain_kept=0.9,
        check_shapes=("37x3x4x2", "1x64x64x64", "1x3x25x1100", "1x261x7x19", "2x70x45x37"),
        example=gate.example,
        hard_cases=gate.hard_cases,
        error=gate.error,
        judge=gate.judge,
        reported_problems=None,
    ),
)
