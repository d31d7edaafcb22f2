"""The accuracy gate: the cases, their limits, and the judge of a result. See docs/ops.md."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch

from tuner.variants.ops.cholesky.residuals import probed_error, residual, touches_upper
from tuner.variants.ops.dense.gate import MARGIN, CaseMaker, beside_a_failure
from tuner.variants.ops.dense.matrices import KINDS, matrix, nearly_constant, torch_factors, with_flipped_signs
from tuner.variants.spec.family import Accuracy
from tuner.variants.spec.gate import Case, Judge, Verdict, verdict_for
from tuner.variants.spec.precision import DEFAULT_PRECISION, Precision
from tuner.variants.spec.signature import Tensors

RELAXED_LIMIT = 20.0
LARGEST_FORMED = 256  # above this n, the error matrix is probed and not formed
JITTER_MARGIN = 1.5  # over the least jitter that torch needs
LARGEST_SHARP = 128  # above this n, torch itself may need as much jitter as a careless kernel


def example(make: CaseMaker, batch: int, n: int) -> Tensors:
    return (with_flipped_signs(matrix("dense", n, make.device, make.seed, make.precision), batch),)


def hard_cases(make: CaseMaker, _: int, n: int) -> Iterator[Case]:
    accuracy, device, precision = make.accuracy, make.device, make.precision
    if accuracy == "strict":
        for kind in KINDS:
            one = matrix(kind, n, device, 0, precision)[None]
            yield make.case(f"{kind} input", one)
            yield from (make.case(f"{kind} input times {scale:g}", one * scale) for scale in precision.test_scales)
        yield nearly_singular(3, min(n, LARGEST_SHARP), device, precision)
        if n > LARGEST_SHARP:
            yield nearly_singular(1, n, device, precision)
    dense = matrix("dense", n, device, 0, precision)[None]
    judge = judge_for(dense, accuracy)
    yield Case("NaN above the diagonal", (torch.full_like(dense, math.nan).triu_(1).add_(dense),), judge)
    yield Case("column-major input", (dense.mT,), judge)
    yield _beside_a_failure("negative pivots", dense, judge, 0, [(n // 2, n // 2), (n - 1, n - 1)], -1.0)
    yield _beside_a_failure("a NaN in the last row", dense, judge, 1, [(n - 1, 0)], math.nan)


def nearly_singular(count: int, n: int, device: torch.device, precision: Precision = DEFAULT_PRECISION) -> Case:
    """Singular matrices with little more jitter than torch needs, and never less than `jitter_floor`."""
    a = nearly_constant(count, n, device, precision)
    diagonal = a.diagonal(dim1=1, dim2=2)
    bare, jitter = diagonal.clone(), jitter_floor(n, precision)

    def is_enough(added: float) -> bool:
        diagonal.copy_(bare + added)
        # On a GPU, torch has one algorithm for a batch and another for a single matrix.
        return all(map(torch_factors, (a, *a) if count > 1 else (a,)))

    while jitter < 1 and not (is_enough(jitter / JITTER_MARGIN) and is_enough(jitter)):
        jitter *= 1.25
    return Case(f"nearly singular input with n = {n} and a jitter of {jitter:.2g}", (a,), judge_for(a, "strict"))


def jitter_floor(n: int, precision: Precision = DEFAULT_PRECISION) -> float:
    """About twice what a sound kernel needs, so that a lucky run of torch's cannot fail one.

    The input's own rounding calls for jitter that grows as √n. Without fused multiply-add, the need grows faster.
    """
    return max(0.6 * math.sqrt(n) + 0.5, n / 20) * precision.epsilon


def repeated(case: Case, lanes: int) -> Case:
    """Copies that fill the lanes, and one more. The first and the last are judged."""
    (a,) = case.inputs
    copies = a.repeat(lanes // len(a) + 1, 1, 1)

    def judge(outputs: Tensors) -> Verdict:
        ends = (case.judge(tuple(x[end] for x in outputs)) for end in (slice(len(a)), slice(-len(a), None)))
        return max(ends, key=lambda verdict: (verdict.fault is not None, verdict.error or 0))

    return Case(case.name, (copies if a.is_contiguous() else copies.mT.contiguous().mT,), judge)


def judge_for(a: torch.Tensor, accuracy: Accuracy) -> Judge:
    """Works out torch's own error on `a` once, and holds every result to the limit that follows."""
    n = a.shape[-1]
    if accuracy == "relaxed":
        return partial(_judge, partial(residual, a), RELAXED_LIMIT)
    if n <= LARGEST_FORMED:
        measure, floor = partial(residual, a, unit_diagonal=True), 1 / n
    else:
        measure, floor = partial(probed_error, a), math.sqrt(n) / 4
    return partial(_judge, measure, MARGIN * max(measure(torch.linalg.cholesky(a)), floor))


def _judge(measure: Callable[[torch.Tensor], float], limit: float, outputs: Tensors) -> Verdict:
    factor, info = outputs
    if failed := info[info != 0][:1].tolist():
        return Verdict(fault=f"info is {failed[0]} for a matrix that torch factors")
    if math.isfinite(error := measure(factor) / limit):
        if touches_upper(factor):
            return Verdict(error, "the factor is not zero above its diagonal")
        if not bool((factor.diagonal(dim1=-2, dim2=-1) > 0).all()):
            return Verdict(error, "the factor's diagonal is not positive")
    return verdict_for(error, of="factor")


def _beside_a_failure(
    name: str, good: torch.Tensor, judge: Judge, bad: int, spoilt: list[tuple[int, int]], value: float
) -> Case:
    """Two matrices. Number `bad` must report its first spoilt row, and the other must come out right."""
    pair = good.repeat(2, 1, 1)
    for row, column in spoilt:
        pair[bad, row, column] = pair[bad, column, row] = value
    expected = spoilt[0][0] + 1

    def fault_of(factor: torch.Tensor, info: torch.Tensor) -> str | None:
        return f"info is {int(info)}, and the first pivot that fails is {expected}" if info != expected else None

    return Case(name, (pair,), beside_a_failure(fault_of, judge, bad))
