"""The rule of signs, as conventions.h and problem.h have it, for the gate and for the matrices that torch gets."""

import functools
from collections.abc import Callable
from functools import partial

import torch

from tuner.variants.ops.spectral.cpu import fits
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Tensors

Baseline = Callable[..., Tensors]


def leanings(a: torch.Tensor, outputs: Tensors, share: float = 1) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Each matrix of vectors from `eigh` or `svd`, with a number for each column. The rule is that none is negative.

    A `share` below 1 narrows what counts as rounding, so that no kernel could have judged otherwise.
    """
    if not outputs[-1].numel():
        return []
    if len(outputs) == 2:
        return [(outputs[1], _leaning(outputs[1]))]
    u, values, v = outputs[0], outputs[1][..., None, :], outputs[2].mT
    k, epsilon = values.shape[-1], share * torch.finfo(a.dtype).eps
    of_u, of_v = _leaning(u), _leaning(v)
    is_unpaired = values[..., -1:] <= 2 * epsilon * values[..., :1]
    if is_unpaired.any():
        terms = a / values[..., :1].clamp(min=torch.finfo(a.dtype).tiny) * u[..., k - 1 : k] * v[..., k - 1 : k].mT
        is_unpaired &= terms.sum((-2, -1), keepdim=True) <= 16 * epsilon * terms.abs().sum((-2, -1), keepdim=True)
    last = torch.where(is_unpaired, of_u[..., k - 1 : k], of_v[..., k - 1 : k])
    return [(u, torch.cat([of_v[..., : k - 1], last, of_u[..., k:]], -1)), (v, of_v)]


def stand_in(baseline: Baseline, shape: Shape, mode: str) -> Baseline | None:
    """No kernel takes a larger matrix, so there torch's signs are as lasting as the rule."""
    return partial(_signed, baseline) if mode != "values" and fits(*shape.sizes[1:]) else None


def redo(baseline: Baseline, inputs: Tensors, outputs: Tensors) -> bool:
    """However many matrices a kernel gave up, the others keep its results."""
    failed = ~outputs[len(outputs) - 2][..., 0].isfinite()  # the values
    try:
        redone = _signed(baseline, inputs[0][failed])
    except RuntimeError:  # its message must name the matrix by its place in the whole batch
        return False
    for x, theirs in zip(outputs, redone, strict=True):
        if x.numel():
            x[failed] = theirs
    return True


def _signed(baseline: Baseline, a: torch.Tensor) -> Tensors:
    a = a.detach()  # under the patch, torch's autograd has seen the call already
    outputs = baseline(a)
    for vectors, leaning in leanings(a, outputs):
        vectors.mul_(torch.ones_like(leaning).copysign_(leaning))
    return outputs


def _leaning(vectors: torch.Tensor) -> torch.Tensor:
    return (vectors * _weights(vectors.shape[-2], vectors.dtype, vectors.device)).sum(-2, keepdim=True)


@functools.lru_cache(maxsize=16)
def _weights(count: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    spread = torch.arange(1, count + 1, device=device) * 2654435761 % 2**32
    mixed = (spread ^ spread >> 15) * (2361079209 - 2**32) % 2**32  # the same product, within an int64
    return 0.5 + (mixed[:, None] >> 9).to(dtype) / 2**23
