"""What the translations of torch's linear algebra functions share: checks of their matrices, and `out=`."""

import itertools
from collections.abc import Mapping, Sequence

import torch

from tuner.variants.spec.call import OpKey
from tuner.variants.spec.signature import Flag

# The flag of an op on a lower triangle, for a program that passed an upper one. The op gets that one's transpose, and
# the flag tells the baseline and the derivatives to round and lay out their results as torch would for the program.
TRANSPOSED = {"transposed": (False, True)}


def keys_of(op: str, flags: Mapping[str, tuple[Flag, ...]]) -> dict[tuple[Flag, ...], OpKey]:
    """The op's key for each combination of values, so that a call need not make one."""
    return {
        values: OpKey(op, flags=tuple(each for each in zip(flags, values, strict=True) if each[1] != flags[each[0]][0]))
        for values in itertools.product(*flags.values())
    }


def are_dense_matrices(first: torch.Tensor, *others: torch.Tensor) -> bool:
    """Whether all are batches of matrices that are not empty, of one dtype and on one device."""
    for x in (first, *others):
        if not isinstance(x, torch.Tensor) or x.layout != torch.strided or x.is_nested or x.dim() < 2 or x.numel() == 0:
            return False
        if x is not first and (x.dtype != first.dtype or x.device != first.device):
            return False
    return True


def can_fill(out: object, size: Sequence[int], dtype: torch.dtype, *inputs: torch.Tensor) -> bool:
    """Whether torch would store a result of this size and dtype in `out` with no cast, warning or error."""
    return (
        isinstance(out, torch.Tensor)
        and (out.dtype, out.device, out.layout) == (dtype, inputs[0].device, torch.strided)
        and (out.shape == size or out.numel() == 0)
        and not (torch.is_grad_enabled() and any(x.requires_grad for x in (out, *inputs)))
    )
