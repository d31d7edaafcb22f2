"""The two forms of a product, which the flag `addend` chooses between. tuner/product.h reads both."""

from dataclasses import replace
from typing import Self

import torch

from tuner.variants.ops.dense.signature import Batched
from tuner.variants.spec.declaration import Operand
from tuner.variants.spec.signature import Flags


class Products(Batched):
    def with_flags(self, flags: Flags) -> Self:
        flagged = super().with_flags(flags)
        if flagged.flags["addend"]:
            inputs = {**self.declared.inputs, "C": Operand(("m", "n"))}
            flagged.declared = replace(self.declared, inputs=inputs, scalars={"alpha": float, "beta": float})
            flagged.input_dtypes, flagged.core_ranks = (self.dtype,) * 3, (2,) * 3
        return flagged

    def further_strides(self, *inputs: torch.Tensor) -> list[int]:
        return [1] if self.flags["addend"] else [0, 0, 0, 0]

    def storage_order(self, *inputs: torch.Tensor) -> int:
        """0 to 3 for NN, NT, TN and TT. A single row or column is not transposed, whatever its strides."""
        a, b = (min(x.shape[-2:]) > 1 and x.stride(-2) < x.stride(-1) for x in inputs[:2])
        return 2 * a + b
