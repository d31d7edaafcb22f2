"""torch's `out=` argument, on top of kernels that always allocate their outputs."""

from collections.abc import Sequence

import torch


def can_fill(out: object, size: Sequence[int], dtype: torch.dtype, *inputs: torch.Tensor) -> bool:
    """Whether torch would store a result of this size and dtype in `out` with no cast, warning or error."""
    return (
        isinstance(out, torch.Tensor)
        and (out.dtype, out.device, out.layout) == (dtype, inputs[0].device, torch.strided)
        and (out.shape == size or out.numel() == 0)
        and not (torch.is_grad_enabled() and any(x.requires_grad for x in (out, *inputs)))
    )


def fill(out: torch.Tensor | None, value: torch.Tensor) -> torch.Tensor:
    """Returns `out`, which now holds the value, or the value itself if there is no `out`."""
    if out is None:
        return value
    if out.shape != value.shape:
        out.resize_(value.shape).as_strided_(value.shape, value.stride())
    return out.copy_(value)
