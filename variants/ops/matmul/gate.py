"""The accuracy gate of products. See docs/ops.md."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from tuner.variants.ops.dense import exact
from tuner.variants.ops.dense.gate import CaseMaker
from tuner.variants.ops.dense.matrices import in_other_order, random_signs
from tuner.variants.spec.gate import Case, Judge, Verdict
from tuner.variants.spec.signature import Tensors

RELAXED_LIMIT = 2.0**15  # in float32's ε: twice what truncating both operands to TF32 can cause
MOST_COLUMNS = 300  # of a wider result, only a sample of the columns is judged, and signed sums of all of them
_SUMS, _SAMPLED = 16, 48


def example(make: CaseMaker, batch: int, m: int, n: int, k: int) -> Tensors:
    """A single product has no batch dimension, so that it races against `mm`."""
    leading = (batch,) * (batch > 1)
    return make.normal(*leading, m, k), replace(make, seed=make.seed + 1000).normal(*leading, k, n)


def hard_cases(make: CaseMaker, _: int, m: int, n: int, k: int) -> Iterator[Case]:
    # A kernel's blocks and threads depend on the sizes, and rounding grows with k. So two cases have the full size.
    a, b = example(make, 1, m, n, k)
    yield make.case("positive numbers, whose sums never cancel", a.abs(), in_other_order(b.abs()))
    yield make.case("a transposed A with an addend", in_other_order(a), b, make.normal(m, n), -0.7, 1.3, addend=True)
    m, n, k = (min(size, MOST_COLUMNS) for size in (m, n, k))
    batch = 37 if m * n * k <= 512 else 2  # tiny matrices may lie one to a SIMD lane
    (a, b), c, info = example(make, batch, m, n, k), make.normal(batch, m, n), torch.finfo(make.precision.dtype)
    a_t, b_t, gapped = in_other_order(a), in_other_order(b), (torch.stack((x, x * math.nan), -1) for x in (a, b, c))
    yield make.case("a shared A and a column as the addend", _shared(a), b, _shared(c, 2), 1.0, -1.0, addend=True)
    yield make.case("a shared B and a row as the addend", a, _shared(b_t), _shared(c, 1), 1.0, 1.0, addend=True)
    yield make.case("strides of zero and alpha = 0", _shared(a, 1), _shared(b, 2), c, 0.0, 2.0, addend=True)
    yield make.case("NaN in an ignored addend", a_t, b_t, c * math.nan, 2.0, 0.0, addend=True)
    yield make.case("NaN between the elements", *(x[..., 0] for x in gapped), 0.5, -2.0, addend=True)
    yield _not_finite(make, a, b)
    if make.accuracy == "strict":
        rows, inner, columns = (info.max ** (make.normal(size).clamp(-2, 2) / 12) for size in (m, k, n))
        yield make.case("rows and columns of many magnitudes", a * rows[:, None], b * columns)
        yield make.case("wide ranges inside each row", a_t * inner, b / inner[:, None])
        yield make.case("subnormal numbers", a * (info.tiny / 8), b * math.sqrt(info.max))


def _shared(x: torch.Tensor, dim: int = 0) -> torch.Tensor:
    return x.narrow(dim, 0, 1).expand_as(x)


def _not_finite(make: CaseMaker, a: torch.Tensor, b: torch.Tensor) -> Case:
    """Each element of the result must be NaN, +∞, −∞ or finite just where torch's is, and right if it is finite."""
    spoilt_a, spoilt_b, clean, judge_clean = a.clone(), b.clone(), a @ b, make.judge(a, b)
    spoilt_a[0, -1, -1], spoilt_a[1, 0, -1], spoilt_b[1, 0, -1] = math.nan, math.inf, -math.inf
    theirs = spoilt_a @ spoilt_b
    finite = theirs.isfinite()

    def judge_spoilt(outputs: Tensors) -> Verdict:
        if not (finite | outputs[0].isclose(theirs, equal_nan=True)).all():
            return Verdict(fault="the result does not have torch's NaN and infinities")
        return judge_clean((outputs[0].where(finite, clean),))

    return Case("NaN and infinities", (spoilt_a, spoilt_b), judge_spoilt)


def judge(make: CaseMaker, *inputs: Any, **flags: bool) -> Judge:
    is_relaxed = make.accuracy == "relaxed" and make.precision.dtype == torch.float32
    return make.within(RELAXED_LIMIT if is_relaxed else make.limit(*inputs, **flags), *inputs, **flags)


def error(a: torch.Tensor, b: torch.Tensor, *others: Any, addend: bool = False) -> float:
    """The largest element of |D − alpha·A·B − beta·C| / (|alpha|·|A|·|B| + |beta|·|C|), over ε."""
    c, alpha, beta, d = others if addend else (others[0], 1, 0, others[0])
    (b, b_size), (d, _) = _columns(b), _columns(d)
    head, tail = exact.matmul(a, b)
    miss, size = alpha * head - d + alpha * tail, abs(alpha) * (a.abs().double() @ b_size)
    if beta:
        c, c_size = _columns(c)
        miss, size = miss + beta * c, size + abs(beta) * c_size
    return float((miss.abs() / size.clamp_min(torch.finfo(a.dtype).tiny)).max()) / torch.finfo(a.dtype).eps


def _columns(x: torch.Tensor) -> exact.Pair:
    """The columns that are judged, in float64, and the magnitudes that have gone into each."""
    x, n = x.double(), x.shape[-1]
    if n <= MOST_COLUMNS:
        return x, x.abs()
    column = torch.arange(n, device=x.device)[:, None]
    sums = (column % _SUMS == column[:_SUMS].T) * random_signs((n, 1), x.device)
    picks = torch.cat((sums, column == column[:_SAMPLED].T * (n - 1) // (_SAMPLED - 1)), 1).double()
    return x @ picks, x.abs() @ picks.abs()
