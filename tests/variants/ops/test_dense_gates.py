"""The gates of the dense ops pass sound arithmetic in each dtype, and reject each known shortcut."""

from fractions import Fraction

import pytest
import torch

from tests.support.dense import DTYPES, SOLVES, SYMMETRIC, factor
from tuner.variants.ops.cholesky.residuals import probed_error, residual
from tuner.variants.ops.dense import exact
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.shape import Shape

CPU = torch.device("cpu")


def verdicts(name, dtype, sizes, compute=None):
    """By the name of each case. `compute(baseline, *inputs)` stands for a kernel, and sees no NaN."""
    op = get_op(name, dtype)
    shape, found = Shape(op.axes, sizes[: len(op.axes)]), {}
    for case in (op.gate.timing_case(shape, "strict", CPU), *op.gate.hard_cases(shape, "strict", CPU)):
        if "zero" not in case.name and "NaN in the last row" not in case.name:
            baseline, inputs = op.with_flags(case.flags).binding.baseline, [x.nan_to_num(0) for x in case.inputs]
            found[case.name] = case.judge(compute(baseline, *inputs) if compute else baseline(*inputs))
    return found


def failed(found):
    return [name for name, verdict in found.items() if verdict.fault]


@pytest.mark.parametrize("sizes", [(3, 1, 1), (2, 40, 5), (1, 270, 130)], ids=str)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", SOLVES + SYMMETRIC)
def test_torch_passes(name, dtype, sizes):
    assert failed(verdicts(name, dtype, sizes)) == []


@pytest.mark.parametrize("sizes", [(2, 40, 5), (1, 270, 130)], ids=str)
@pytest.mark.parametrize("name", ["cholesky", *SOLVES, *SYMMETRIC])
def test_float32_arithmetic_fails_in_float64(name, sizes):
    def rounded(baseline, *inputs):
        first, *rest = baseline(*inputs)
        return first.float().double(), *rest

    found = verdicts(name, torch.float64, sizes, rounded)
    assert failed(found) == list(found)
    assert found["the timing input"].error > 1e4


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_product_with_an_inverse_is_no_solve(dtype):
    def by_inverse(baseline, a, b):
        return (baseline(a, torch.eye(a.shape[-1], dtype=dtype))[0] @ b,) if b.shape[-1] == 8 else baseline(a, b)

    op = get_op("solve_triangular", dtype)
    cases = [each for each in op.gate.hard_cases(Shape(op.axes, (1, 100, 8)), "strict", CPU) if not each.flags]
    faults = {each.name: each.judge(by_inverse(op.binding.baseline, *each.inputs)).fault for each in cases}
    assert faults["one matrix for a batch"] is None
    assert "times the limit" in faults["a steep factor with a small solution"]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", SOLVES + SYMMETRIC)
def test_one_wrong_element_shows_where_the_result_is_only_sampled(name, dtype):
    op = get_op(name, dtype)
    case = op.gate.timing_case(Shape(op.axes, (2, 300, 300)[: len(op.axes)]), "strict", CPU)
    (result,) = op.binding.baseline(*case.inputs)
    result[1, 171, 230] += result.abs().mean() * (0.1 if dtype == torch.float32 else 1e-9)
    assert "times the limit" in case.judge((result,)).fault


def test_exact_products_and_float64_residuals_agree_with_fractions():
    lower = factor(1, 12, dtype=torch.float64)
    a, rows = lower @ lower.mT, [list(map(Fraction, row)) for row in lower[0].tolist()]
    truth = [[sum(x * y for x, y in zip(one, other, strict=True)) for other in rows] for one in rows]
    error = torch.tensor(
        [[float(truth[i][j] - Fraction(a[0, i, j].item())) for j in range(12)] for i in range(12)], dtype=torch.float64
    )
    head, tail = exact.matmul(lower, lower.mT)
    torch.testing.assert_close((head - a + tail)[0], error, atol=1e-22, rtol=0)
    norms = [torch.linalg.matrix_norm(x, torch.inf).item() for x in (error, a)]
    assert residual(a, lower) == pytest.approx(norms[0] / norms[1] / 12 * 2**52, rel=1e-4)
    assert 0 < probed_error(a, lower) < 2
