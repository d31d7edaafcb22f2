"""How far a decomposition is from the equations that define it, for each matrix of a batch and in units of ε."""

import torch

from tuner.variants.ops.dense.exact import power_of_two_above
from tuner.variants.ops.spectral.matrices import mirrored
from tuner.variants.spec.signature import Tensors

MEASURES = ("residual", "loss of orthogonality", "error of the values")
_LARGEST_FORMED, _SAMPLED = 256, 32  # of more columns than the first, only a sample is multiplied with all the others


class Errors:
    """Each matrix is judged on its own norm, and in QR each column is. It takes the op's name and a finite batch."""

    def __init__(self, op: str, a: torch.Tensor) -> None:
        self._op, self._limits = op, torch.finfo(a.dtype)
        self._over = (-2,) if op == "qr" else (-2, -1)
        whole = (mirrored(a) if op == "eigh" else a).double()
        self._scale = power_of_two_above(whole.abs().amax(self._over, keepdim=True))
        self.scaled = whole / self._scale  # to elements below 1, so that nothing here can overflow
        # Subnormal results have fewer bits.
        self._least = min(a.shape[-2:]) * self._limits.tiny / self._scale
        self._norm = self._norm_of(self.scaled).maximum(self._least)
        if op != "qr":
            values_of = torch.linalg.eigvalsh if op == "eigh" else torch.linalg.svdvals
            self._values = values_of(self.scaled.cpu()).to(a.device)[:, None]

    def __call__(self, outputs: Tensors, are_scaled: bool = False) -> torch.Tensor:
        """A column for each of the `MEASURES`. `are_scaled` says that the outputs are those for `scaled`."""
        scale, wide = 1 if are_scaled else self._scale, [x.double() for x in outputs]
        if self._op == "qr":
            left, right, bases = wide[0], wide[1] / scale, wide[:1]
            # R takes the place of the values: RᵀR = AᵀA.
            off = _products(right / self._norm) - _products(self.scaled / self._norm)
        else:
            values = wide[-2][:, None] / scale
            bases = [wide[1]] if self._op == "eigh" else [wide[0], wide[2].mT if wide[2].numel() else wide[2]]
            off = (values - self._values) / self._values.abs().amax(-1, keepdim=True).maximum(self._least)
        errors = [torch.zeros_like(off), torch.zeros_like(off), off]
        if bases[0].numel():
            if self._op != "qr":
                left, right = bases[0][..., : off.shape[-1]] * values, bases[-1][..., : off.shape[-1]].mT
            errors[0] = self._norm_of(left @ right - self.scaled) / self._norm
            errors[1] = torch.cat([_products(x, less=1).flatten(1) for x in bases], 1)
        return torch.stack([x.abs().flatten(1).amax(1) for x in errors], 1) / self._limits.eps

    def _norm_of(self, x: torch.Tensor) -> torch.Tensor:
        return x.square().sum(self._over, keepdim=True).sqrt()


def _products(x: torch.Tensor, less: float = 0) -> torch.Tensor:
    """Rows of xᵀ·x − less·I."""
    step = 1 if x.shape[-1] <= _LARGEST_FORMED else x.shape[-1] // _SAMPLED
    products = x[..., ::step].mT @ x
    products[..., ::step].diagonal(0, -2, -1).sub_(less)
    return products
