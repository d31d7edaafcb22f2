"""The layouts of torch's results, where they do not follow from a declaration alone."""

import torch

from tuner.variants.ops.dense.signature import Batched
from tuner.variants.spec.signature import Layout


class Decomposition(Batched):
    def outputs(self, *inputs: torch.Tensor) -> tuple[Layout, ...]:
        """Vectors that are not wanted are a tensor of one dimension and no elements. Vh is row-major on a GPU."""
        layouts = dict(zip(self.declared.outputs, super().outputs(*inputs), strict=True))
        if "Vh" in layouts and inputs[0].is_cuda:
            layouts["Vh"] = Layout.contiguous(layouts["Vh"].size, self.dtype)
        if self.flags["mode"] == self.flag_values["mode"][-1]:
            layouts |= {name: Layout((0,), (1,), self.dtype) for name in layouts.keys() - {"values", "R"}}
        return tuple(layouts.values())

    def further_strides(self, *inputs: torch.Tensor) -> list[int]:
        return [*super().further_strides(*inputs), int(inputs[0].is_cuda)]
