"""An optional tensor that a call leaves out is *absent*. Between the program's None and the kernel's, it is a tensor.

Routes, graphs and the gate therefore need no case for it. It has no elements, so its address is null, and it has a size
that no real input has.
"""

import torch

_SIZE = (0,) * 9


def stand_in(beside: torch.Tensor) -> torch.Tensor:
    return torch.empty(_SIZE, dtype=torch.uint8, device=beside.device)


def is_absent(x: object) -> bool:
    return isinstance(x, torch.Tensor) and x.dtype == torch.uint8 and x.shape == _SIZE


def or_none(x: object) -> object:
    return None if is_absent(x) else x
