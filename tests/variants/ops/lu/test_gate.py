"""The gates of the LU ops pass LAPACK's arithmetic, and reject each known shortcut."""

import pytest
import torch

from tests.support.commands import python
from tests.support.dense import DTYPES
from tests.support.lu import OPS
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.shape import Shape

CPU = torch.device("cpu")


def faults(name, dtype, sizes, change=lambda outputs, *inputs, **flags: outputs):
    """By the name of each case that fails. `change` turns torch's outputs into those of a kernel."""
    op = get_op(name, dtype)
    shape = Shape(op.axes, sizes[: len(op.axes)])
    cases = (op.gate.timing_case(shape, "strict", CPU), *op.gate.hard_cases(shape, "strict", CPU))
    outputs = ((case, list(op.with_flags(case.flags).binding.baseline(*case.inputs))) for case in cases)
    verdicts = {case.name: case.judge(tuple(change(x, *case.inputs, **case.flags))) for case, x in outputs}
    return {name: verdict.fault for name, verdict in verdicts.items() if verdict.fault}


@pytest.mark.parametrize("sizes", [(3, 1, 1), (2, 20, 5), pytest.param((1, 130, 2), marks=pytest.mark.full)], ids=str)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", OPS)
def test_torch_passes(name, dtype, sizes):
    assert faults(name, dtype, sizes) == {}


@pytest.mark.full
def test_a_batch_of_large_matrices_does_not_hang_torch_at_two_threads():
    code = """
from tests.variants.ops.lu.test_gate import *
torch.set_num_threads(2)
for op in map(get_op, OPS):
    case = op.gate.timing_case(Shape(op.axes, (2, 150, 1)[: len(op.axes)]), "strict", CPU)
    print(case.judge(op.binding.baseline(*case.inputs)).fault, torch.get_num_threads())
"""
    assert python(code).splitlines() == ["None 2"] * 4


@pytest.mark.parametrize("name", OPS)
def test_float32_arithmetic_fails_in_float64(name):
    found = faults(name, torch.float64, (2, 9, 2), lambda x, *_, **flags: [x[0].float().double(), *x[1:]])
    assert "the timing input" in found


@pytest.mark.parametrize("name", OPS)
def test_a_kernel_may_not_leave_a_regular_matrix_to_torch(name):
    found = faults(name, torch.float32, (2, 9, 2), lambda x, *_, **flags: [*x[:-1], x[-1] - 1])
    assert "far from singular" in found["the timing input"]


@pytest.mark.parametrize("name", ["lu_factor", "solve", "inv"])
def test_a_kernel_that_reports_only_its_own_zero_pivots_fails(name):
    def rounded_otherwise(outputs, a, *_, **flags):
        return [*outputs[:-1], torch.linalg.lu_factor_ex(a.double()).info] if flags.get("checked") else outputs

    assert list(faults(name, torch.float32, (2, 4, 1), rounded_otherwise)) == [
        "singular matrices of whole numbers, and NaN"
    ]


def test_an_inverse_by_cofactors_fails():
    def by_cofactors(outputs, a, **flags):
        columns = torch.linalg.cross(a.roll(-1, -2), a.roll(-2, -2))
        x = columns.mT / (a[:, 0] * columns[:, 0]).sum(-1)[:, None, None]
        return [x.where(x.isfinite() & (x.abs().amax((1, 2), keepdim=True) > 1e-9), outputs[0]), outputs[1]]

    found = faults("inv", torch.float32, (2, 3), by_cofactors)
    assert ("the timing input" in found, any("mixed batch" in each for each in found)) == (False, True)


def test_pivots_that_are_not_the_largest_fail():
    def with_other_pivots(outputs, a, **flags):
        if flags:
            return outputs
        weights = torch.tensor([1.0, 4, 16])[:, None]  # powers of two, so the factors are as exact as torch's
        lu, pivots, info = torch.linalg.lu_factor_ex(a * weights)
        moved = torch.lu_unpack(lu, pivots).P.mT @ weights
        return [lu.tril(-1) / moved * moved.mT + lu.triu() / moved, pivots, info]

    assert "the timing input" in faults("lu_factor", torch.float32, (20, 3), with_other_pivots)


@pytest.mark.parametrize(
    ("kind", "spoil"),
    [
        ("det", lambda x: [x[0].abs(), *x[1:]]),
        ("det", lambda x: [x[0] * 1.002, *x[1:]]),
        ("slogdet", lambda x: [x[0].abs(), *x[1:]]),
        ("slogdet", lambda x: [x[0], x[1].exp().log(), *x[2:]]),
    ],
    ids=["no sign", "inexact", "no separate sign", "the logarithm of a product"],
)
def test_a_wrong_determinant_fails(kind, spoil):
    found = faults("lu_factor", torch.float32, (2, 6), lambda x, a, **flags: spoil(x) if kind in flags.values() else x)
    assert found
    assert all(f"'{kind}'" in name for name in found)
