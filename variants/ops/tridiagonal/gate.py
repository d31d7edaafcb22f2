"""The accuracy gate: the cases, and the judge of a result. See docs/tridiagonal.md."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch

from tuner.variants.ops.tridiagonal.reduction import neighbours, solve, without_corners
from tuner.variants.spec.op import Case, Tensors, Verdict
from tuner.variants.spec.shape import Shape

LIMIT = 10.0
_EPSILON = 2.0**-23


def systems(batch: int, n: int, rhs: int, device: torch.device, seed: int = 0) -> Tensors:
    """Random signs, and a diagonal that exceeds the rest of its row by 0.5 to 1.5."""
    generator = torch.Generator().manual_seed(n + (seed << 24))
    lower, upper, sign = torch.rand(3, batch, 1, n, generator=generator) * 2 - 1
    diagonal = (lower.abs() + upper.abs() + sign.abs() + 0.5).copysign(sign)
    return tuple(x.to(device) for x in (lower, diagonal, upper, torch.randn(batch, rhs, n, generator=generator)))


def timing_case(shape: Shape, device: torch.device, seed: int) -> Case:
    return _case("the timing input", *systems(shape["batch"], shape["n"], shape["rhs"], device, seed))


def hard_cases(n: int, device: torch.device) -> Iterator[Case]:
    """Their batch and their three right-hand sides fill no vector, warp or fused item."""
    inputs = lower, diagonal, upper, rhs = systems(35 if n <= 256 else 3, n, 3, device)
    yield _case("barely dominant input", -lower.abs(), 1.001 * (lower.abs() + upper.abs()), -upper.abs(), rhs)
    for scale in (1e-20, 1e20):
        yield _case(f"input times {scale:g}", *(x * scale for x in inputs))
    scales = 10 ** (6 * lower.flip(0, 2))
    yield _case("scaled rows", *(x * scales for x in inputs))
    yield _case("scaled columns", lower * scales.roll(1, -1), diagonal * scales, upper * scales.roll(-1, -1), rhs)
    yield _case("n as the slow axis", *(x.permute(2, 1, 0).contiguous().permute(2, 1, 0) for x in inputs))
    yield _case("right-hand sides first", lower[:, 0], diagonal[:, 0], upper[:, 0], rhs.transpose(0, 1))
    yield _case("broadcast coefficients", lower[0], diagonal[..., :1].abs() + 2, upper[0, 0, 0], rhs)
    yield _case("a diagonal matrix", rhs.new_zeros(()), diagonal, rhs.new_zeros(()), rhs)
    lower[..., 0] = upper[..., -1] = math.nan
    yield _case("NaN in the unused places", *inputs)
    spoilt, others = diagonal.clone(), [0, *range(2, len(rhs))]
    spoilt[1] = math.nan
    judge = _case("", *(x[others] for x in inputs)).judge
    yield Case("a system of NaN", (lower, spoilt, upper, rhs), lambda outputs: judge((outputs[0][others],)))


def measure_for(inputs: Tensors) -> Callable[[torch.Tensor], float]:
    """The worst system's error, over what one rounding of each of its inputs could cause.

    That is ε·|A⁻¹|·(|A|·|x| + |rhs|). For a dominant A, |A⁻¹| is at most the inverse of A with its
    diagonal made positive and the rest negative.
    """
    lower, diagonal, upper, rhs = (x.double() for x in inputs)
    exact = solve(lower, diagonal, upper, rhs)
    (lower, upper), (before, after) = without_corners(lower.abs(), upper.abs(), rhs.shape[-1]), neighbours(exact.abs())
    sizes = lower * before + (diagonal * exact).abs() + upper * after + rhs.abs()
    unit = _EPSILON * solve(-lower, diagonal.abs(), -upper, sizes).amax(-1).clamp(min=1e-300)
    return lambda x: float(((x - exact).abs_().amax(-1) / unit).max())


def _case(name: str, *inputs: torch.Tensor) -> Case:
    return Case(name, inputs, partial(_judge, measure_for(inputs)))


def _judge(measure: Callable[[torch.Tensor], float], outputs: Tensors) -> Verdict:
    error = measure(outputs[0]) / LIMIT
    if not math.isfinite(error):
        return Verdict(fault="the solution is not finite")
    return Verdict(error, f"the error is {error:.3g} times the limit" if error > 1 else None)
