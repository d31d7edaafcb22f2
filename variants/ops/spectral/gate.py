"""The three ops' cases, and how far a result is from the equations that define it. See docs/ops.md."""

from collections.abc import Iterator

import torch

from tuner.variants.ops.dense.gate import CaseMaker
from tuner.variants.spec.gate import Case
from tuner.variants.spec.signature import Tensors


def example(make: CaseMaker, batch: int, m: int, n: int = 0) -> Tensors:
    a = make.normal(batch, m, n or m)
    return (a if n else a + a.mT,)


def hard_cases(make: CaseMaker, _: int, m: int, n: int = 0) -> Iterator[Case]:
    (a,) = example(make, 21, m, n)
    a[1], a[2], a[3] = 0, 1, torch.eye(m, n or m)
    a[4] *= make.precision.test_scales[0]
    a[5] *= make.precision.test_scales[1]
    for mode in make.declared.flags["mode"]:
        yield make.case(f"a mixed batch, {mode}", a, mode=mode)


def _error(a: torch.Tensor, left: torch.Tensor, right: torch.Tensor, *bases: torch.Tensor) -> float:
    size = a.abs().amax((-2, -1), keepdim=True).double().clamp(min=1e-300)
    errors = [(left.double() @ right.double() - a) / size]
    errors += [x.double().mT @ x.double() - torch.eye(x.shape[-1], device=x.device) for x in bases]
    return float(torch.stack([x.abs().max() for x in errors]).max()) / torch.finfo(a.dtype).eps


def _off(values: torch.Tensor, exact: torch.Tensor) -> float:
    size = exact.abs().amax(-1, keepdim=True).clamp(min=1e-300)
    return float(((values - exact) / size).abs().max()) / torch.finfo(values.dtype).eps


def eigh_error(a: torch.Tensor, values: torch.Tensor, v: torch.Tensor, mode: str = "vectors") -> float:
    if mode == "values":
        return _off(values, torch.linalg.eigvalsh(a.double()))
    return _error(a.tril() + a.tril(-1).mT, v * values[..., None, :], v.mT, v)


def svd_error(a: torch.Tensor, u: torch.Tensor, values: torch.Tensor, vh: torch.Tensor, mode: str = "") -> float:
    if mode == "values":
        return _off(values, torch.linalg.svdvals(a.double()))
    k = values.shape[-1]
    return _error(a, u[..., :k] * values[..., None, :], vh[..., :k, :], u, vh.mT)


def qr_error(a: torch.Tensor, q: torch.Tensor, r: torch.Tensor, mode: str = "") -> float:
    if mode == "r":
        return _off(torch.linalg.svdvals(r), torch.linalg.svdvals(a.double()))
    return _error(a, q, r, q)
