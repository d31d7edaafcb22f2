"""The arguments of `torch.cholesky_inverse`, as a call of the op."""

import torch

from tuner.variants.ops.catalog import built_in
from tuner.variants.ops.dense.torch_arguments import OneResult, are_dense_matrices, can_fill
from tuner.variants.spec.call import Call

_OP = built_in("cholesky_inverse")


def cholesky_inverse(factor: torch.Tensor, upper: bool = False, *, out: torch.Tensor | None = None) -> Call | None:
    is_usual = isinstance(upper, bool) and are_dense_matrices(factor) and factor.shape[-1] == factor.shape[-2]
    if is_usual and (out is None or can_fill(out, factor.shape, factor.dtype, factor)):
        return OneResult(_OP, (factor.mT if upper else factor,), out, transposed=upper)
    return None
