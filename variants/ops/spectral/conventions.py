"""The rule of signs, as conventions.h has it, for the gate and for the matrices that torch decomposes."""

import torch


def leaning(vectors: torch.Tensor) -> torch.Tensor:
    """Each column's dot product with the weights, as a row. The rule is that none is negative."""
    spread = torch.arange(1, vectors.shape[-2] + 1, device=vectors.device) * 2654435761 % 2**32
    mixed = (spread ^ spread >> 15) * (2246822519 - 2**32) % 2**32  # the same product, within an int64
    return (vectors * (0.5 + (mixed >> 9) / 2**23).to(vectors.dtype)[:, None]).sum(-2, keepdim=True)
