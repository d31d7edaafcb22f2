"""A race times what an unedited program gets."""

import pytest
import torch

from tests.support.dense import serving_row
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.variants.load.devices import Device
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.shape import Shape


@pytest.mark.parametrize(
    ("name", "order", "seen"),
    [
        ("cholesky", 0, {"aten::linalg_cholesky_ex"}),
        ("cholesky_solve", 1, {"aten::cholesky_solve"}),
        ("cholesky_backward", 0, {"aten::linalg_cholesky_ex", "_ReverseModeBackward"}),
        ("cholesky_backward", 1, set()),  # no forward pass gives a factor in this order
    ],
)
def test_a_kernel_is_reached_through_torchs_function_and_the_baseline_through_no_hook(launches, name, order, seen):
    samples, op = {}, get_op(name)

    def clock(call, repeats):
        launches.clear()
        call()
        if (has_launched := bool(launches)) not in samples:
            with torch.profiler.profile() as profile:
                call()
            is_hooked = "tuner" in repr(torch.library.get_kernel("aten::linalg_cholesky_ex", "AutogradCPU"))
            samples[has_launched] = {each.name for each in profile.events()}, is_hooked
        return 1000.0

    experiment = Experiment(op, Shape(op.axes, (3, 8, 2)[: len(op.axes)]), "strict", clock_for=lambda _: clock)
    found = Evaluator(experiment, Device()).race([None, serving_row(name, torch.float32).binary], order)
    assert [set(each) for each in found] == [{1000.0}] * 2
    operators = {"aten::linalg_cholesky_ex", "aten::cholesky_solve", "_ReverseModeBackward"}
    assert samples[True][0] & operators == seen
    assert ("LinalgCholeskyExBackward0" in samples[False][0], samples[False][1]) == (len(seen) == 2, False)
