"""Matrix products for derivatives."""

import torch

from tuner.variants.load.host import float32_products_are_exact
from tuner.variants.spec.private_torch import no_autocast


def product(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """x @ y in full precision. As in torch's own derivatives, TF32 is not used even if the program allows it.

    Nor does autocast apply, which is on in a backward pass that starts inside its block.
    """
    if x.shape[-1] == 1:  # an outer product, which torch's batched routine is slow at
        return x * y
    if x.dtype == torch.float64 or float32_products_are_exact(x.device):
        with no_autocast():
            return x @ y
    return (x.double() @ y.double()).to(x.dtype)
