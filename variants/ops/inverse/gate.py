"""The two ops' cases, and how far a result is from the equation that defines it. See docs/ops.md."""

import itertools
import math
from collections.abc import Callable, Iterator

import torch

from tuner.variants.ops.dense import exact
from tuner.variants.ops.dense.gate import LARGEST_BATCHED, CaseMaker, beside_a_failure, hard_batch, worst
from tuner.variants.ops.dense.matrices import ILL_CONDITIONED, in_other_order, random_signs, with_nan_above
from tuner.variants.spec.gate import Case, Judge
from tuner.variants.spec.signature import Tensors

LARGEST_FORMED = 128  # above this n, a residual is probed or sampled, and not formed whole
_PROBES, _SAMPLED_COLUMNS = 4, 32
_ELEMENTS_AT_A_TIME = 1 << 18


def example(make: CaseMaker, batch: int, n: int, kind: str = "dense") -> Tensors:
    factor = make.factors(kind, batch, n)
    return (factor, make.normal(batch, n, n)) if "grad" in make.declared.inputs else (factor,)


def hard_cases(make: CaseMaker, _: int, n: int) -> Iterator[Case]:
    for kind in ILL_CONDITIONED:
        yield make.case(f"a {kind} factor", *example(make, 1, n, kind))
    factor, *others = inputs = example(make, hard_batch(n), n)
    limit = _limit(make, inputs)
    for scale in make.precision.test_scales:
        scaled = (factor[:1] * math.sqrt(scale), *(x[:1] for x in others))
        yield Case(f"the factor of a matrix times {scale:g}", scaled, make.within(limit, *scaled))
    for stored in itertools.product(*((x, in_other_order(x)) for x in map(with_nan_above, inputs))):
        name = f"NaN above the diagonal, with strides {[x.stride()[1:] for x in stored]}"
        yield Case(name, stored, make.within(limit, *inputs))

    def fault_of(result: torch.Tensor) -> str | None:
        """The runtime knows a singular factor by the first element of its result."""
        return "the result for a singular factor starts with a finite number" if result[0, 0].isfinite() else None

    singular, judge_second = factor[:2].clone(), make.within(limit, *(x[1:2] for x in inputs))
    singular[0, -1, -1] = 0
    yield Case("a zero on the diagonal", (singular, *(x[:2] for x in others)), beside_a_failure(fault_of, judge_second))


def judge(make: CaseMaker, *inputs: torch.Tensor) -> Judge:
    return make.within(_limit(make, inputs), *inputs)


def _limit(make: CaseMaker, inputs: Tensors) -> float:
    """The matrices of a batch are equally hard, so large ones need torch's error on only the first."""
    return make.limit(*(inputs if inputs[0].shape[-1] <= LARGEST_BATCHED else (x[:1] for x in inputs)))


def _worst_of_batch(measure: Callable[..., torch.Tensor]) -> Callable[..., float]:
    return lambda *batches: worst(measure, _ELEMENTS_AT_A_TIME // batches[0].shape[-1] ** 2, *batches)


@_worst_of_batch
def inverse_error(factor: torch.Tensor, inverse: torch.Tensor) -> torch.Tensor:
    """The largest element of L·Lᵀ·X − I over the largest of X, with L·Lᵀ scaled to a diagonal of about 1."""
    n, dtype = factor.shape[-1], factor.dtype
    sizes = exact.power_of_two_above(factor.abs().amax(-1, keepdim=True))
    factor, inverse = factor / sizes, inverse * sizes * sizes.mT
    if n <= LARGEST_FORMED:
        probes = torch.eye(n, dtype=dtype, device=factor.device)
        head, tail = inverse.double(), torch.zeros_like(inverse, dtype=torch.float64)
    else:
        probes = random_signs((n, _PROBES), factor.device).to(dtype)
        head, tail = exact.matmul(inverse, probes)
    largest = head.abs().amax((-2, -1))
    for triangle in (factor.mT, factor):
        head, lost = exact.matmul(triangle, head)
        tail = lost + triangle.double() @ tail
    return (((head - probes) + tail).abs().amax((-2, -1)) / largest).max()


@_worst_of_batch
def backward_error(factor: torch.Tensor, cotangent: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    """The largest element of |2·S·L − G| / (2·|S|·|L| + |G|) in the lower triangle."""
    n = factor.shape[-1]
    rows = torch.arange(n, device=factor.device)
    # Every element of S takes part in the first column, so a sample of columns that starts there misses none.
    columns = rows if n <= LARGEST_FORMED else torch.linspace(0, n - 1, _SAMPLED_COLUMNS, device=rows.device).long()
    balance = exact.power_of_two_above(factor.abs().amax(-1, keepdim=True))
    left, right, wanted = 2 * result * balance.mT, factor[..., columns] / balance, cotangent[..., columns]
    head, tail = exact.matmul(left, right)
    size = (left.abs() @ right.abs()).double() + wanted.abs()
    return torch.where(rows[:, None] >= columns, ((head - wanted) + tail).abs() / size.clamp(min=1e-300), 0).max()
