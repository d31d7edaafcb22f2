"""The gate of products passes sound ways to multiply, and names the case that finds each unsound one."""

import pytest
import torch

from tests.support.products import plain_op, product_row, product_shape
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.variants.load.devices import Device

CPU = torch.device("cpu")


def sound(a, b, c=None, alpha=1, beta=0):
    return alpha * (a @ b) + (beta * c if beta else 0)


def with_operands(change):
    return lambda a, b, *rest: sound(change(a), change(b.mT).mT, *rest)


def to_tf32(x):
    return torch.where(x.isfinite(), (x.view(torch.int32) & -8192).view(x.dtype), x)


def in_fixed_point(x):
    unit = x.nan_to_num(0, 0, 0).abs().amax(-1, keepdim=True).double().clamp_min(1e-300) * 2.0**-32
    return ((x / unit).round() * unit).to(x.dtype)


def in_two_parts(a, b, *rest):
    """The low part of an infinity is NaN."""
    return sound(to_tf32(a), b, *rest) + sound(a - to_tf32(a), b, None, *rest[1:2])


def with_last_element_wrong(*inputs):
    d = sound(*inputs)
    d[..., -1, -2] = 0
    return d


def first_fault(multiply, shape="1x9x20x33", accuracy="strict", dtype=torch.float32):
    gate, shape = plain_op(dtype).gate, product_shape(shape)
    cases = gate.timing_case(shape, accuracy, CPU), *gate.hard_cases(shape, accuracy, CPU)
    return next((each.name for each in cases if each.judge((multiply(*each.inputs, *each.scalars),)).fault), None)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", ["1x1x1x1", "5x3x1x3", "2x9x20x33", "1x2x300x1000"])
def test_a_plain_kernel_passes(dtype, shape):
    evaluator = Evaluator(Experiment(plain_op(dtype), product_shape(shape), "strict"), Device())
    finding = evaluator.gate(product_row(dtype).binary)
    assert (finding.message, finding.ok, finding.error < 0.5) == ("", True, True)


@pytest.mark.parametrize(
    ("multiply", "case"),
    [
        (sound, None),
        (with_operands(to_tf32), "the timing input"),
        (lambda a, b, c=None, alpha=1, beta=0: sound(a, b, c, abs(alpha), beta), "a transposed A with an addend"),
        (lambda a, b, c=0, alpha=1, beta=0: alpha * (a @ b) + beta * c, "NaN in an ignored addend"),
        (in_two_parts, "NaN and infinities"),
        (with_operands(torch.nan_to_num), "NaN and infinities"),
        (with_operands(in_fixed_point), "wide ranges inside each row"),
        (with_operands(lambda x: x * (x.abs() >= torch.finfo(x.dtype).tiny)), "subnormal numbers"),
    ],
)
def test_each_fault_is_found(multiply, case):
    assert first_fault(multiply) == case


def test_a_long_sum_in_one_accumulator_fails():
    def sequential(a, b, *rest):
        terms = (a[..., None] * b[..., None, :, :]).numpy()
        return torch.from_numpy(terms.cumsum(-2)[..., -1, :]) if not rest else sound(a, b, *rest)

    assert first_fault(sequential, "1x2x2x1000000") == "positive numbers, whose sums never cancel"


def test_float64_cannot_be_computed_in_float32():
    assert first_fault(with_operands(lambda x: x.float().double()), dtype=torch.float64) == "the timing input"


def test_tf32_passes_only_as_relaxed():
    assert first_fault(with_operands(to_tf32), accuracy="relaxed") is None


def test_one_wrong_element_shows_in_a_result_whose_columns_are_sampled():
    faults = [first_fault(multiply, "1x4x3000x500") for multiply in (sound, with_last_element_wrong)]
    assert faults == [None, "the timing input"]


def test_the_four_storage_orders_are_those_that_calls_have():
    op = plain_op()
    case = op.gate.timing_case(product_shape("2x5x6x7"), "strict", CPU)
    inputs = [op.gate.in_storage_order(case, order).inputs for order in op.signature.storage_orders]
    assert [op.signature.storage_order(*each) for each in inputs] == [0, 1, 2, 3]
    assert [x.is_contiguous() for x in inputs[1]] == [True, False]
