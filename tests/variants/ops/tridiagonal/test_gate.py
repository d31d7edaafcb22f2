"""The gate's own solution beside exact arithmetic, and what the float64 gate accepts and rejects."""

from fractions import Fraction

import pytest
import torch

from tuner.variants.ops.tridiagonal import gate, pivoting
from tuner.variants.ops.tridiagonal.reduction import solve
from tuner.variants.ops.tridiagonal.systems import without_corners
from tuner.variants.spec.precision import FLOAT64, PRECISIONS

CPU = torch.device("cpu")


def rational_solution(*system):
    """The Thomas algorithm, with no rounding at all."""
    lower, diagonal, upper, rhs = (x.tolist() for x in system)
    lower[0] = upper[-1] = 0
    rows = [(0, 0)]
    for row in zip(lower, diagonal, upper, rhs, strict=True):
        a, b, c, d = map(Fraction, row)
        pivot = b - a * rows[-1][0]
        rows.append((c / pivot, (d - a * rows[-1][1]) / pivot))
    x = [0]
    for c, d in reversed(rows[1:]):
        x.insert(0, d - c * x[0])
    return x[:-1]


def first_system(inputs):
    return tuple(x.flatten(0, -2)[0] for x in torch.broadcast_tensors(*inputs))


@pytest.mark.parametrize("n", [1, 2, 7, 32])
def test_the_float64_truth_agrees_with_rational_arithmetic(n):
    for case in gate.dominant_cases(n, CPU, FLOAT64):
        system = first_system(case.inputs)
        expected = rational_solution(*system)
        heads, corrections = (x.tolist() for x in gate.true_solution(system))
        errors = [Fraction(a) + Fraction(b) - x for a, b, x in zip(heads, corrections, expected, strict=True)]
        assert max(map(abs, errors)) <= 1e-6 * FLOAT64.epsilon * max(map(abs, expected)), case.name
        rounded = torch.tensor([float(x) for x in expected], dtype=torch.float64)
        assert gate.measure_for(system)(rounded) <= 0.5, case.name


@pytest.mark.parametrize("n", [1, 64, 300])
def test_the_float64_gate_rejects_float32_arithmetic_in_every_case(n):
    for case in gate.dominant_cases(n, CPU, FLOAT64):
        x = solve(*case.inputs)
        assert case.judge((x,)).fault is None, case.name
        assert case.judge((solve(*(each.float() for each in case.inputs)).double(),)).fault, case.name
        assert case.judge((x.float().double(),)).fault, case.name


@pytest.mark.parametrize("n", [1, 2, 7, 64, 300])
@pytest.mark.parametrize("precision", PRECISIONS, ids=str)
def test_the_baseline_that_never_branches_passes_every_case(precision, n):
    """On a CPU, only a tracer or a derivative reaches it."""
    for case in (*gate.dominant_cases(n, CPU, precision), *gate.general_cases(n, CPU, precision)):
        lower, diagonal, upper, rhs = torch.broadcast_tensors(*case.inputs)
        lower, upper = without_corners(lower, upper, n)
        assert case.judge((pivoting.solve(lower, diagonal, upper, rhs),)).fault is None, case.name


def test_the_backward_error_of_a_small_system():
    """The solution is (1, 1), and the largest term is 3."""
    system = torch.tensor([[9, 3], [0, 1], [2, 9], [2, 4]], dtype=torch.float64)
    x = torch.tensor([1, 1 + 6 * FLOAT64.epsilon], dtype=torch.float64)
    assert gate.backward_error(tuple(system), x) == pytest.approx(2 * 6 / 3)


def test_judging_changes_neither_the_inputs_nor_the_result():
    """`x.double()` is x itself in float64, so a step in place would."""
    inputs = gate.systems(3, 9, 2, CPU, precision=FLOAT64)
    tensors = (*inputs, solve(*inputs))
    copies = [x.clone() for x in tensors]
    gate.measure_for(inputs)(tensors[-1])
    assert all(map(torch.equal, tensors, copies))
