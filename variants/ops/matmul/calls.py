"""The arguments of torch's products, as calls of the op."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from tuner.variants.ops.dense.calls import are_dense_matrices, can_fill, keys_of
from tuner.variants.ops.dense.signature import broadcast
from tuner.variants.spec.call import Call, FunctionCall, OpKey, Translator

_PLAIN, _WITH_ADDEND = keys_of("matmul", {"addend": (False, True)}).values()


def matmul(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Call | None:
    if not (isinstance(a, Tensor) and isinstance(b, Tensor) and a.layout == b.layout == torch.strided):
        return None
    x, y = a[None] if a.dim() == 1 else a, b[:, None] if b.dim() == 1 else b
    if not are_dense_matrices(x, y) or (leading := broadcast(x.shape[:-2], y.shape[:-2])) is None:
        return None
    if y.dim() == 2 and x.is_contiguous():  # it is one product in torch too, so the same rows serve both
        x = x.flatten(0, -2)
    return _call(_PLAIN, (*leading, *a.shape[-2:-1], *(b.shape[-1:] if b.dim() > 1 else ())), out, x, y)


def _mm(rank: int, a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Call | None:
    is_usual = are_dense_matrices(a, b) and a.dim() == b.dim() == rank and a.shape[:-2] == b.shape[:-2]
    return _call(_PLAIN, (*a.shape[:-1], b.shape[-1]), out, a, b) if is_usual else None


def _addmm(rank: int, c: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1, out: Any = None) -> Call | None:
    """With an alpha of 0 torch may ignore NaN, and it refuses a number that overflows. See `add_number` in cache.h."""
    are_moderate = all(type(x) in (int, float) and 1e-30 < abs(x) < 1e30 for x in (alpha, beta or 1))
    if not (are_moderate and _mm(rank, a, b) and broadcast(size := (*a.shape[:-1], b.shape[-1]), c.shape) == size):
        return None
    if call := are_dense_matrices(a, c := c.expand(size)) and _call(_WITH_ADDEND, size, out, a, b, c):
        call.add_scalar(alpha, place=4)
        call.add_scalar(beta, place=3)
    return call or None


def _call(key: OpKey, size: tuple[int, ...], out: Tensor | None, a: Tensor, b: Tensor, *c: Tensor) -> Call | None:
    """torch gets an `out` that our kernel cannot write straight into, because it needs no copy."""
    if a.dtype not in (torch.float32, torch.float64) or a.shape[-1] != b.shape[-2]:
        return None
    if out is not None and not (can_fill(out, size, a.dtype, a, b) and out.shape == size and out.is_contiguous()):
        return None
    call = FunctionCall(key, (a, b, *c), out)
    call.size = size
    return call if out is None or all(out.data_ptr() != x.data_ptr() for x in call.inputs) else None


ATEN_OPERATORS: dict[str, Translator] = {
    name + overload: partial(translate, rank)
    for name, translate, rank in (("mm", _mm, 2), ("bmm", _mm, 3), ("addmm", _addmm, 2), ("baddbmm", _addmm, 3))
    for overload in ("", ".out")
}
