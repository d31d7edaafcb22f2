"""The arguments of torch's products, as calls of the op."""

from functools import partial
from typing import Any

import torch

from tuner.variants.ops.dense.calls import are_dense_matrices, can_fill, keys_of
from tuner.variants.ops.dense.signature import broadcast
from tuner.variants.spec.call import Call, FunctionCall, Translator

_PLAIN, _WITH_ADDEND = keys_of("matmul", {"addend": (False, True)}).values()


def matmul(a: torch.Tensor, b: torch.Tensor, *, out: torch.Tensor | None = None) -> Call | None:
    if not (isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor) and a.layout == b.layout == torch.strided):
        return None
    x, y = a[None] if a.dim() == 1 else a, b[:, None] if b.dim() == 1 else b
    if not _can_multiply(x, y) or (leading := broadcast(x.shape[:-2], y.shape[:-2])) is None:
        return None
    size = (*leading, *a.shape[-2:-1], *(b.shape[-1:] if b.dim() > 1 else ()))
    if y.dim() == 2 and x.is_contiguous():  # it is one product in torch too, so the same rows serve both
        x = x.flatten(0, -2)
    call = FunctionCall(_PLAIN, (x, y), out)
    call.size = size
    return call if _can_write(out, size, a, b) else None


def _mm(rank: int, a: torch.Tensor, b: torch.Tensor, *, out: torch.Tensor | None = None) -> Call | None:
    if _can_multiply(a, b) and a.dim() == b.dim() == rank and a.shape[:-2] == b.shape[:-2]:
        return FunctionCall(_PLAIN, (a, b), out) if _can_write(out, (*a.shape[:-1], b.shape[-1]), a, b) else None
    return None


def _addmm(
    rank: int, c: torch.Tensor, a: torch.Tensor, b: torch.Tensor, *, beta: Any = 1, alpha: Any = 1, out: Any = None
) -> Call | None:
    """With alpha = 0 torch may ignore NaN in the factors, and it refuses a number that overflows the dtype."""
    if not (_mm(rank, a, b) and _is_moderate(alpha) and (beta == 0 or _is_moderate(beta))):
        return None
    size = (*a.shape[:-1], b.shape[-1])
    if broadcast(size, c.shape) != size or not are_dense_matrices(a, c := c.expand(size)):
        return None
    call = FunctionCall(_WITH_ADDEND, (a, b, c), out)
    call.add_scalar(alpha, place=4)
    call.add_scalar(beta, place=3)
    return call if _can_write(out, size, a, b, c) else None


def _is_moderate(number: float) -> bool:
    return type(number) in (int, float) and 1e-30 < abs(number) < 1e30  # a native key tells these apart: see cache.h


def _can_multiply(a: torch.Tensor, b: torch.Tensor) -> bool:
    return are_dense_matrices(a, b) and a.dtype in (torch.float32, torch.float64) and a.shape[-1] == b.shape[-2]


def _can_write(out: torch.Tensor | None, size: tuple[int, ...], *inputs: torch.Tensor) -> bool:
    """Any other `out` would cost us a copy, which torch does not make."""
    if out is None or not can_fill(out, size, inputs[0].dtype, *inputs):
        return out is None
    return out.shape == size and out.is_contiguous() and all(out.data_ptr() != x.data_ptr() for x in inputs)


ATEN_OPERATORS: dict[str, Translator] = {
    name + overload: partial(translate, rank)
    for name, translate, rank in (("mm", _mm, 2), ("bmm", _mm, 3), ("addmm", _addmm, 2), ("baddbmm", _addmm, 3))
    for overload in ("", ".out")
}
