"""The accuracy gate: the cases, and the judge of a result. See docs/ops.md."""

import math
from collections.abc import Callable, Iterator

import torch

from tuner.variants.ops.dense import exact
from tuner.variants.ops.dense.gate import CaseMaker
from tuner.variants.ops.tridiagonal.pivoting import with_lapack
from tuner.variants.ops.tridiagonal.reduction import solve
from tuner.variants.ops.tridiagonal.systems import neighbours, without_corners
from tuner.variants.spec.gate import Case, Judge, verdict_for
from tuner.variants.spec.precision import DEFAULT_PRECISION, Precision
from tuner.variants.spec.signature import Tensors

LIMIT = 10.0


def hard_cases(make: CaseMaker, batch: int, n: int, rhs: int) -> Iterator[Case]:
    yield from dominant_cases(n, make.device, make.precision)
    yield from general_cases(n, make.device, make.precision)


def systems(
    batch: int, n: int, rhs: int, device: torch.device, seed: int = 0, precision: Precision = DEFAULT_PRECISION
) -> Tensors:
    """Random signs, and a diagonal that exceeds the rest of its row by 0.5 to 1.5."""
    generator = torch.Generator().manual_seed(n + (seed << 24))
    lower, upper, sign = torch.rand(3, batch, 1, n, generator=generator, dtype=precision.dtype) * 2 - 1
    diagonal = (lower.abs() + upper.abs() + sign.abs() + 0.5).copysign(sign)
    sides = torch.randn(batch, rhs, n, generator=generator, dtype=precision.dtype)
    return tuple(x.to(device) for x in (lower, diagonal, upper, sides))


def _ragged_systems(n: int, device: torch.device, precision: Precision) -> Tensors:
    """Their batch and their three right-hand sides fill no vector, warp or fused item."""
    return systems(35 if n <= 256 else 3, n, 3, device, 0, precision)


def dominant_cases(n: int, device: torch.device, precision: Precision = DEFAULT_PRECISION) -> Iterator[Case]:
    """These are judged by their distance from the solution."""
    inputs = lower, diagonal, upper, rhs = _ragged_systems(n, device, precision)
    dominance = 1 + 1e-3**precision.hardness
    yield _case("barely dominant input", -lower.abs(), dominance * (lower.abs() + upper.abs()), -upper.abs(), rhs)
    for scale in precision.test_scales:
        yield _case(f"input times {scale:g}", *(x * scale for x in inputs))
    scales = 10 ** (6 * lower.flip(0, 2))
    yield _case("scaled rows", *(x * scales for x in inputs))
    yield _case("scaled columns", lower * scales.roll(1, -1), diagonal * scales, upper * scales.roll(-1, -1), rhs)
    yield _case("dominant columns", upper.roll(1, -1), diagonal, lower.roll(-1, -1), rhs)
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


def general_cases(n: int, device: torch.device, precision: Precision = DEFAULT_PRECISION) -> Iterator[Case]:
    """These may be nearly singular, so they are judged by their backward error, beside LAPACK's."""
    lower, diagonal, upper, rhs = _ragged_systems(n, device, precision)
    one, random, scales = torch.ones_like(lower), rhs[:, :1].flip(0, 2), 10 ** (6 * lower.flip(0, 2))
    # Every other system is left dominant, and the rest need pivoting at one row only.
    for row, pivot in ((0, precision.epsilon**2), (0, 0), (n // 2 - 1, 1e-4), (n - 2, 1e-4)) if n > 1 else ():
        spoilt, before = diagonal.clone(), lower.clone()
        spoilt[::2, :, row], before[::2, :, row] = pivot, 0
        yield general_case(f"a pivot of {pivot:.0e} in row {row}, in a mixed batch", before, spoilt, upper, rhs)
    yield general_case("Poisson's equation", -one, 2 * one, -one, rhs)
    conductance = 1 + lower / 2
    beyond = conductance.roll(-1, -1)
    yield general_case("diffusion", -conductance, conductance + beyond, -beyond, rhs.abs())
    yield general_case("Helmholtz's equation", -one, 2 * upper[..., :1] * one, -one, rhs)
    yield general_case("convection", -9 * one, 2 * one, 7 * one, rhs)
    for scale in precision.test_scales:
        yield general_case(f"random input times {scale:g}", *(x * scale for x in (lower, random, upper, rhs)))
    yield general_case("random input with scaled rows", *(x * scales for x in (lower, random, upper, rhs)))
    columns = lower * scales.roll(1, -1), random * scales, upper * scales.roll(-1, -1)
    yield general_case("random input with scaled columns", *columns, rhs)
    lower[..., 0] = upper[..., -1] = math.nan
    slow = (x.permute(2, 1, 0).contiguous().permute(2, 1, 0) for x in (lower, random, upper, rhs))
    yield general_case("random input with n as the slow axis, and NaN in the unused places", *slow)


def backward_error(inputs: Tensors, x: torch.Tensor) -> float:
    """The worst system's largest residual, over ε times the largest term of A·x. Pivoting keeps that small."""
    lower, diagonal, upper, rhs = _widened(inputs)
    columns = lower.roll(-1, -1).abs().maximum(diagonal.abs()).maximum(upper.roll(1, -1).abs())
    unit = torch.finfo(inputs[-1].dtype).eps * (columns * x.abs()).amax(-1).clamp(min=1e-280)
    return float((_exact_residual(lower, diagonal, upper, rhs, x.double()).abs().amax(-1) / unit).max())


def measure_for(inputs: Tensors) -> Callable[[torch.Tensor], float]:
    """The worst system's error, over what one rounding of each of its inputs could cause.

    That is ε·|A⁻¹|·(|A|·|x| + |rhs|). For a dominant A, |A⁻¹| is at most the inverse of A with its
    diagonal made positive and the rest negative.
    """
    truth, correction = true_solution(inputs)
    lower, diagonal, upper, rhs = _widened(inputs)
    lower, upper, (before, after) = lower.abs(), upper.abs(), neighbours(truth.abs())
    sizes = lower * before + (diagonal * truth).abs() + upper * after + rhs.abs()
    unit = torch.finfo(inputs[-1].dtype).eps * solve(-lower, diagonal.abs(), -upper, sizes).amax(-1).clamp(min=1e-280)
    return lambda x: float(((x - truth).sub_(correction).abs_().amax(-1) / unit).max())


def true_solution(inputs: Tensors) -> exact.Pair:
    """Two float64 tensors whose exact sum is far closer to the solution than any result in the inputs' dtype.

    The first is a float64 solve. That is too inexact to judge a float64 result, so the second then refines it once.
    """
    lower, diagonal, upper, rhs = _widened(inputs)
    x = solve(lower, diagonal, upper, rhs)
    if inputs[-1].dtype != torch.float64:
        return x, x.new_zeros(())
    return x, solve(lower, diagonal, upper, _exact_residual(lower, diagonal, upper, rhs, x))


def _widened(inputs: Tensors) -> Tensors:
    """The inputs in float64, with zeros in the unused places. They may share memory with the originals."""
    lower, diagonal, upper, rhs = (x.double() for x in inputs)
    lower, upper = without_corners(lower, upper, rhs.shape[-1])
    return lower, diagonal, upper, rhs


def _exact_residual(
    lower: torch.Tensor, diagonal: torch.Tensor, upper: torch.Tensor, rhs: torch.Tensor, x: torch.Tensor
) -> torch.Tensor:
    """rhs − A·x, with the roundings of each product and sum carried along."""
    before, after = neighbours(x)
    total, roundings = rhs, torch.zeros_like(x)
    for coefficient, unknown in ((diagonal, x), (lower, before), (upper, after)):
        product, product_rounding = exact.multiply(-coefficient, unknown)
        total, sum_rounding = exact.add(total, product)
        roundings += product_rounding + sum_rounding
    return total + roundings


def _case(name: str, *inputs: torch.Tensor) -> Case:
    return Case(name, inputs, within_limit(measure_for(inputs)))


def general_case(name: str, *inputs: torch.Tensor) -> Case:
    unit = max(backward_error(inputs, with_lapack(*torch.broadcast_tensors(*inputs))), 1)
    return Case(name, inputs, within_limit(lambda x: backward_error(inputs, x) / unit))


def within_limit(measure: Callable[[torch.Tensor], float]) -> Judge:
    return lambda outputs: verdict_for(measure(outputs[0]) / LIMIT, of="solution")
