"""The accuracy gate of products. See docs/ops.md."""

import itertools
from collections.abc import Iterator

import torch

from tuner.variants.ops.dense import exact
from tuner.variants.ops.dense.gate import CaseMaker
from tuner.variants.spec.gate import Case
from tuner.variants.spec.signature import Tensors


def example(make: CaseMaker, batch: int, m: int, n: int, k: int) -> Tensors:
    a, b = make.normal(batch * k * (m + n)).split((batch * k * m, batch * k * n))
    return a.view(batch, m, k), b.view(batch, k, n).clone()


def hard_cases(make: CaseMaker, _: int, m: int, n: int, k: int) -> Iterator[Case]:
    a, b = example(make, 3, m, n, k)
    c = make.normal(3, m, n)
    for x, y in itertools.product((a, a.mT.contiguous().mT), (b, b.mT.contiguous().mT)):
        yield make.case(f"strides of {x.stride()} and {y.stride()}", x, y)
    yield make.case("a shared A", a[:1].expand_as(a), b)
    yield make.case("a shared B", a, b[:1].expand_as(b))
    yield make.case("an addend", a, b, c, -0.7, 1.3, addend=True)
    yield make.case("a bias", a, b, c[0, 0].expand_as(c), 1.0, 1.0, addend=True)
    yield make.case("NaN in an ignored addend", a, b, c * torch.nan, 2.0, 0.0, addend=True)


def error(a: torch.Tensor, b: torch.Tensor, *others: torch.Tensor, addend: bool = False) -> float:
    c, alpha, beta, d = others if addend else (None, 1, 0, *others)
    head, tail = exact.matmul(a, b)
    scale, miss = abs(alpha) * (a.abs().double() @ b.abs().double()), alpha * head - d + alpha * tail
    if beta:
        scale, miss = scale + abs(beta) * c.abs(), miss + beta * c.double()
    return float((miss.abs() / scale).max()) / torch.finfo(d.dtype).eps
