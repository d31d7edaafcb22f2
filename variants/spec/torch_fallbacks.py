"""Public ways to do what torch's private names do. `private_torch.py` picks between the two.

They are slower. Where torch's public interface cannot tell, they give the answer that is always safe to act on.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

_DEVICES = ("cpu", "cuda")  # those that our kernels run on


@contextlib.contextmanager
def no_autocast() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for device in filter(torch.is_autocast_enabled, _DEVICES):
            stack.enter_context(torch.autocast(device, enabled=False))
        yield


def is_autocast_enabled() -> bool:
    return any(map(torch.is_autocast_enabled, _DEVICES))


def is_jit_tracing() -> bool:
    return hasattr(torch.jit, "is_tracing") and bool(torch.jit.is_tracing())  # torch.jit is being removed


def function_modes() -> int:
    """It is 1 if there is any mode, which claims every argument, even one that is not a tensor."""
    return int(torch.overrides.has_torch_function((0,)))


def in_forward_mode() -> bool:
    """Outside forward mode, `unpack_dual` returns its argument unread. Inside, it refuses what is not a tensor."""
    nothing: Any = None
    try:
        forward_ad.unpack_dual(nothing)
    except Exception:  # noqa: BLE001 - whatever the refusal is
        return True
    return False


class _RefusedByTransforms(torch.autograd.Function):
    """torch.func takes only a Function that has `setup_context`."""

    @staticmethod
    def forward(ctx: Any) -> None:
        return None


def in_transform() -> bool:
    try:
        _RefusedByTransforms.apply()
    except RuntimeError:
        return True
    return False


def has_saved_tensor_hooks() -> bool:
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("hooks are in use"):
            return False
    except RuntimeError:
        return True


def below_autograd() -> contextlib.AbstractContextManager[object]:
    """torch exports these three names but does not document them. The CPU's key stands for every device's."""
    exported: Any = torch
    guard: contextlib.AbstractContextManager[object] = exported.ExcludeDispatchKeyGuard(
        exported.DispatchKeySet(exported.DispatchKey.AutogradCPU)
    )
    return guard


def any_requires_grad(*arguments: object) -> bool:
    return any(isinstance(x, torch.Tensor) and x.requires_grad for x in arguments)


def requiring_grad(x: torch.Tensor) -> torch.Tensor:
    """torch.func forbids `requires_grad_()`, but not a product with a new tensor that requires a gradient."""
    return x.detach() * torch.ones((), dtype=x.dtype, device=x.device, requires_grad=True)


def has_no_memory(x: torch.Tensor) -> bool:
    try:
        return x.data_ptr() == 0 and x.numel() > 0
    except RuntimeError:
        return True


def is_unusual(x: torch.Tensor) -> bool:
    return (
        type(x) not in (torch.Tensor, torch.nn.Parameter)
        or x.layout != torch.strided
        or x.is_nested
        or x.is_quantized
        or x.device.type not in _DEVICES
        or x.is_neg()
        or x.is_conj()
        or any(getattr(x, "names", ()))  # torch 2.13 has no named tensors
        or has_no_memory(x)
    )


def shares_memory(one: torch.Tensor, other: torch.Tensor) -> bool:
    try:
        return one.untyped_storage() is other.untyped_storage()
    except RuntimeError:  # the wrappers of torch.func show no storage
        return True


class _Saving(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, anchor: torch.Tensor, *tensors: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(*tensors)
        return anchor.clone()


def watch_for_writes(tensors: Sequence[torch.Tensor]) -> Callable[[], bool]:
    """Autograd refuses to give back a saved tensor that has been written to since."""
    with torch.enable_grad():
        anchor = torch.zeros((), requires_grad=True)
        result = _Saving.apply(anchor, *tensors)

    def were_written() -> bool:
        try:
            _ = result.grad_fn.saved_tensors
        except RuntimeError:
            return True
        return False

    return were_written


def product_settings() -> tuple[object, ...]:
    matmul = torch.backends.cuda.matmul
    reduction = matmul.allow_fp16_reduced_precision_reduction, matmul.allow_fp16_reduced_precision_reduction_split_k
    return torch.backends.cuda.preferred_blas_library(), reduction


def check_info(info: torch.Tensor, function: str) -> None:
    """A compiler or `vmap` hides the values. torch's Cholesky then raises the error, on a 1×1 matrix for each entry.

    Its message has the right matrix, but always names the first minor.
    """
    has_failed = None
    if not torch.compiler.is_compiling() and not is_unusual(info):
        with contextlib.suppress(RuntimeError):  # a tracer may refuse to give a value
            has_failed = bool(info.any())
    if has_failed is None:
        torch.linalg.cholesky((info == 0).float()[..., None, None])
    elif has_failed:
        index = int(info.flatten().nonzero()[0])
        raise torch.linalg.LinAlgError(  # type: ignore[attr-defined]
            f"{function}: {f'(Batch element {index}): ' if info.dim() else ''}The factorization could not be completed "
            "because the input is not positive-definite "
            f"(the leading minor of order {int(info.flatten()[index])} is not positive-definite)."
        )
