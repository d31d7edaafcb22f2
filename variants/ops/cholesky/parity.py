"""torch's arguments (`upper`, `check_errors`, `out`) on top of kernels that make only a new lower factor.

A call that is in any way odd goes to torch whole, so that its warning or error is torch's own.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch.autograd import forward_ad

from tuner.variants.spec.op import Run, Tensors

Library = Callable[..., Tensors]
_EX = "linalg.cholesky_ex"


def cholesky_ex(
    run: Run, library: Library, a: torch.Tensor, *, upper: bool = False, check_errors: bool = False
) -> Tensors:
    ask = partial(library, a, upper=upper, check_errors=check_errors)
    if not _is_ordinary(a, upper, check_errors):
        return ask()
    return run((a.mT if upper else a,), ask, partial(_finish, upper), upper, _EX if check_errors else "")


def cholesky_ex_into(
    run: Run, library: Library, a: torch.Tensor, *, upper: bool = False, check_errors: bool = False, **out: torch.Tensor
) -> Tensors:
    """`out` is L and info, as aten names them."""
    ask = partial(library, a, upper=upper, check_errors=check_errors, **out)
    if not (
        _is_ordinary(a, upper, check_errors)
        and _fits(out["L"], a, a.dtype, a.shape)
        and _fits(out["info"], a, torch.int32, a.shape[:-2])
    ):
        return ask()

    def store(*outputs: torch.Tensor) -> Tensors:
        for target, value in zip((out["L"], out["info"]), _finish(upper, *outputs), strict=True):
            _stored(target, value)
        return out["L"], out["info"]

    return run((a.mT if upper else a,), ask, store, upper, _EX if check_errors else "")


def cholesky_ex_as_called(run: Run, a: torch.Tensor, upper: bool, check_errors: bool, out: Tensors | None) -> Tensors:
    """Takes `out` as Python's function does."""
    if out is None:
        return cholesky_ex(run, torch.linalg.cholesky_ex, a, upper=upper, check_errors=check_errors)

    def library(*_: object, **__: object) -> Tensors:
        outputs: Tensors = torch.linalg.cholesky_ex(a, upper=upper, check_errors=check_errors, out=out)
        return outputs

    if not isinstance(out, tuple | list) or len(out) != 2:
        return library()
    return cholesky_ex_into(run, library, a, upper=upper, check_errors=check_errors, L=out[0], info=out[1])


def cholesky(run: Run, a: torch.Tensor, *, upper: bool = False, out: torch.Tensor | None = None) -> torch.Tensor:
    def ask() -> Tensors:
        return (
            torch.linalg.cholesky(a, upper=upper) if out is None else torch.linalg.cholesky(a, upper=upper, out=out),
        )

    def store(*outputs: torch.Tensor) -> Tensors:
        factor, _ = _finish(upper, *outputs)
        return (factor if out is None else _stored(out, factor),)

    if not _is_ordinary(a, upper, False) or (out is not None and not _fits(out, a, a.dtype, a.shape)):
        return ask()[0]
    return run((a.mT if upper else a,), ask, store, upper, "linalg.cholesky")[0]


def check(info: torch.Tensor, checked_as: str) -> None:
    """Raises torch's error for the first matrix that failed."""
    torch.ops.aten._linalg_check_errors.default(info, checked_as, is_matrix=info.dim() == 0)


def _stored(target: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    if target.shape != value.shape:
        target.resize_(value.shape).as_strided_(value.shape, value.stride())
    return target.copy_(value)


def _finish(upper: bool, factor: torch.Tensor, info: torch.Tensor) -> Tensors:
    # torch's upper factor is column-major too.
    return (factor.clone(memory_format=torch.contiguous_format).mT if upper else factor), info


def _is_ordinary(a: torch.Tensor, upper: object, check_errors: object) -> bool:
    return (
        isinstance(a, torch.Tensor)
        and isinstance(upper, bool)
        and isinstance(check_errors, bool)
        and a.layout == torch.strided
        and not a.is_nested
        and a.dim() >= 2
        and a.shape[-1] == a.shape[-2]
        and a.numel() > 0
        # torch does not transpose the tangent with the matrix, which shows if the tangent is not symmetric.
        and not (upper and forward_ad._current_level >= 0)
    )


def _fits(out: torch.Tensor, a: torch.Tensor, dtype: torch.dtype, size: torch.Size) -> bool:
    return (
        isinstance(out, torch.Tensor)
        and (out.dtype, out.device, out.layout) == (dtype, a.device, torch.strided)
        and (out.shape == size or out.numel() == 0)
        and not (torch.is_grad_enabled() and (a.requires_grad or out.requires_grad))
    )
