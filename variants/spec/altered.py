"""Other values for an input that are likely to be valid too."""

import torch


def altered(x: torch.Tensor) -> torch.Tensor:
    """Returns different values, such that sizes and indices stay in range and a sorted input stays sorted."""
    values = _computable(x)
    if not is_sorted(x):
        values = values.flip(tuple(range(x.dim())))
    return (values / 2 + 0.25).to(x.dtype)


def _computable(x: torch.Tensor) -> torch.Tensor:
    """torch has almost no arithmetic in float8."""
    return x.float() if x.element_size() == 1 else x


def is_sorted(x: torch.Tensor) -> bool:
    """A sorted input may hold offsets, and even a correct kernel may crash if those are put out of order."""
    x = _computable(x)
    return x.dim() == 0 or (x.shape[-1] > 1 and bool((x[..., 1:] >= x[..., :-1]).all()))
