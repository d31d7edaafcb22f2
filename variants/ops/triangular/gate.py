"""The cases of the two solves, and the componentwise backward error that judges them. See docs/ops.md."""

import itertools
from collections.abc import Iterator
from functools import partial

import torch

from tuner.variants.ops.dense import exact
from tuner.variants.ops.dense.gate import MARGIN, CaseMaker, beside_a_failure, hard_batch, worst
from tuner.variants.ops.dense.matrices import ILL_CONDITIONED, in_other_order, random_signs, with_nan_above
from tuner.variants.spec.gate import Case, Judge, Verdict
from tuner.variants.spec.signature import Flags, Tensors

STEEP_ROWS = 16  # the inverse of so many rows is about a million times their size
MOST_COLUMNS = 96  # of a system that are judged one by one
_ELEMENTS_AT_A_TIME = 1 << 19


def _solves_twice(make: CaseMaker) -> bool:
    return make.declared.name == "cholesky_solve"


def _ordered(make: CaseMaker, factor: torch.Tensor, b: torch.Tensor) -> Tensors:
    """In the order that the op takes them. Applied twice, it gives the factor first again."""
    return (b, factor) if _solves_twice(make) else (factor, b)


def example(make: CaseMaker, batch: int, n: int, k: int) -> Tensors:
    return _ordered(make, make.factors("dense", batch, n), make.normal(batch, n, k))


def judge(make: CaseMaker, *inputs: torch.Tensor) -> Judge:
    factor, b = _ordered(make, *inputs)
    x = torch.linalg.solve_triangular(factor, b, upper=False)
    if _solves_twice(make):
        x = torch.linalg.solve_triangular(factor.mT, x, upper=True)
    return make.within(MARGIN * max(make.declared.error(*inputs, x), 1), *inputs)


def hard_cases(make: CaseMaker, _: int, n: int, k: int) -> Iterator[Case]:
    def case(name: str, factor: torch.Tensor, b: torch.Tensor) -> Case:
        return make.case(name, *_ordered(make, factor, b))

    twice = _solves_twice(make)
    for kind in (*ILL_CONDITIONED, "steep"):
        factor, b = _steep(make, n) if kind == "steep" else make.factors(kind, 1, n), make.normal(1, n, k)
        yield case(f"a {kind} factor", factor, b)
        # Here the solution is far smaller than A⁻¹ could make it, which a product with an inverse gets wrong.
        b = factor @ (factor.mT @ b if twice else b)
        yield case(f"a {kind} factor with a small solution", in_other_order(factor), b)
    factor, b = make.factors("dense", hard_batch(n), n), make.normal(hard_batch(n), n, k)
    for scale in make.precision.test_scales:
        yield case(f"input times {scale:g}", factor[:1] * (scale**0.5 if twice else scale), b[:1] * scale)
    yield case("scaled columns", factor[:1] * make.normal(n).exp() ** 2, b[:1])
    yield from (_in_every_order if twice else _with_every_flag)(make, factor, b)
    yield case("one matrix for a batch", factor[0], b)
    yield case("a matrix for each leading index", factor[:2, None], make.normal(2, 3, n, min(k, 5)))
    yield case("a matrix for each trailing index", factor[:2], make.normal(3, 2, n, 1))
    yield case("one right-hand side for a batch", factor, b[0])

    singular, first_lost = factor[:2].clone(), 0 if twice else n // 2
    singular[0, n // 2, n // 2] = 0

    def fault_of(x: torch.Tensor) -> str | None:
        is_wrong = x[first_lost:].isfinite().any() or not x[:first_lost].isfinite().all()
        return "the solution is not finite in just the rows where torch's is" if is_wrong else None

    judge_pair = beside_a_failure(fault_of, case("", factor[1:2], b[1:2]).judge)
    yield Case("a zero on the diagonal", _ordered(make, singular, b[:2]), judge_pair)


def _in_every_order(make: CaseMaker, factor: torch.Tensor, b: torch.Tensor) -> Iterator[Case]:
    """With NaN wherever a kernel must not read."""
    judge, lower = make.judge(b, factor), with_nan_above(factor)
    for a, sides in itertools.product((lower, in_other_order(lower)), (b, in_other_order(b))):
        yield Case(f"strides {a.stride()[1:]} and {sides.stride()[1:]}", (sides, a), judge)


def _with_every_flag(make: CaseMaker, factor: torch.Tensor, b: torch.Tensor) -> Iterator[Case]:
    """In both storage orders, and with NaN wherever a kernel must not read."""
    for unit in (False, True):
        lower = factor / factor.diagonal(dim1=-2, dim2=-1).unsqueeze(-2) if unit else factor
        judge, lower = make.judge(lower, b), with_nan_above(lower, 0 if unit else 1)
        for upper, left, reordered in itertools.product((False, True), repeat=3):
            a, sides = in_other_order(lower) if reordered else lower, b if reordered == unit else in_other_order(b)
            yield _restated(a, sides, judge, {"upper": upper, "left": left, "unitriangular": unit})


def _steep(make: CaseMaker, n: int) -> torch.Tensor:
    """Small triangles along the diagonal, whose inverses more than double from each row to the next."""
    block = torch.arange(n, device=make.device) // STEEP_ROWS
    below = (1 + make.normal(n, n).sigmoid()).tril_(-1).mul_(block[:, None] == block)
    return (torch.eye(n, dtype=below.dtype, device=make.device) - below)[None]


def _restated(lower: torch.Tensor, b: torch.Tensor, judge: Judge, flags: Flags) -> Case:
    """The system lower·X = b, reversed and transposed into the form that the flags call for."""
    left, reverses = flags["left"], flags["upper"] == flags["left"]
    inputs = (lower.flip((-2, -1)), b.flip(-2)) if reverses else (lower, b)

    def judge_restated(outputs: Tensors) -> Verdict:
        x = outputs[0] if left else outputs[0].mT
        return judge((x.flip(-2) if reverses else x,))

    inputs = inputs if left else (inputs[0].mT, inputs[1].mT)
    name = ", ".join(f"{flag}={value}" for flag, value in flags.items())
    return Case(f"{name} and strides {inputs[0].stride()[1:]}", inputs, judge_restated, flags)


def backward_error(triangles: Tensors, x: torch.Tensor, b: torch.Tensor, *, normwise: bool = False) -> float:
    """The largest element of |A·X − B| / (|A|·|X| + |B|) over ε, where A is `triangles`, applied in turn.

    If `normwise`, it divides by the largest such sum in the element's column.
    With many columns, it judges an evenly spaced sample of them, and a signed sum of all.
    """
    *leading, n, k = x.shape
    *triangles_, x, b = (t.expand(*leading, *t.shape[-2:]).reshape(-1, *t.shape[-2:]) for t in (*triangles, x, b))
    return worst(partial(_worst_share, normwise), _ELEMENTS_AT_A_TIME // (n * (n + k)), x, b, *triangles_)


def _worst_share(normwise: bool, x: torch.Tensor, b: torch.Tensor, *triangles: torch.Tensor) -> torch.Tensor:
    (head, tail, size), (b_head, b_tail, b_size) = _judged_columns(x), _judged_columns(b)
    for triangle in triangles:
        # Balancing the inner dimension by powers of two keeps the exact part of the product the large one.
        balance = exact.power_of_two_above(head.abs().amax(-1, keepdim=True))
        times_head, bands = exact.times(head / balance, x.dtype), []
        for band in triangle.split(max(_ELEMENTS_AT_A_TIME // x.shape[-2], 1), dim=-2):  # few enough rows for the cache
            wide = band.double()
            product, lost = times_head(wide * balance.mT)
            bands.append((product, lost + wide @ tail, wide.abs() @ size))
        head, tail, size = (torch.cat(parts, dim=-2) for parts in zip(*bands, strict=True))
    size = (size + b_size).amax(-2, keepdim=True) if normwise else size + b_size
    return (((head - b_head) + (tail - b_tail)).abs() / size.clamp(min=1e-300)).max()


def _judged_columns(x: torch.Tensor) -> Tensors:
    """Two parts whose sum is exact, and the size that their errors are measured against."""
    k = x.shape[-1]
    if k <= MOST_COLUMNS:
        return x.double(), torch.zeros_like(x, dtype=torch.float64), x.double().abs()
    sample = x[..., torch.linspace(0, k - 1, MOST_COLUMNS, device=x.device).long()].double()
    head, tail = exact.matmul(x, random_signs((k, 1), x.device).to(x.dtype))
    size = x.abs().sum(-1, keepdim=True, dtype=torch.float64)
    parts = (sample, head), (torch.zeros_like(sample), tail), (sample.abs(), size)
    return tuple(torch.cat(pair, dim=-1) for pair in parts)
