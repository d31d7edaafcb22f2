"""The baseline of a user's op is the `reference` function in its file. Autograd finds the derivatives from that."""

import torch

from tuner.variants.ops.custom.op_file import OpFile
from tuner.variants.spec.binding import Binding
from tuner.variants.spec.signature import Tensors, as_tuple


class CustomBinding(Binding):
    def __init__(self, file: OpFile) -> None:
        self.reference = file.checked_function("reference", file.names["reference"], len(file.tensors("INPUTS")), ())

    def baseline(self, *inputs: torch.Tensor) -> Tensors:
        return tuple(each.contiguous() for each in as_tuple(self.reference(*inputs)))
