"""What a user's op is held to, where the file's own words would check too little or too much."""

import math
import warnings

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.own_ops import read_op
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.errors import InputError, OpFileWarning
from tuner.variants.load.devices import Device
from tuner.variants.ops.custom.tolerance import Tolerance
from tuner.variants.spec.shape import Shape

FILE = """\
import torch
INTERFACE, NAME, AXES = 2, "rowwise", ("m", "n")
INPUTS, OUTPUTS = {{"x": ("m", "n")}}, {{"y": {output}}}
TOLERANCE = {{"rtol": {tolerance}, "atol": {tolerance}}}
def example(m, n):
    return {example}
def reference(x):
    return {reference}
FAMILIES = {{"kernel": {{"function": lambda x: {kernel}}}}}
"""
SOFTMAX = "x.softmax(-1)"
MASKED = "torch.randn(m, n).index_fill(0, torch.tensor([1]), -torch.inf)"


@pytest.fixture
def gate(tmp_path):
    def run(reference, kernel=None, example="torch.rand(m, n)", output=("m", "n"), tolerance=1e-4):
        parts = {"reference": reference, "kernel": kernel or reference, "example": example}
        (tmp_path / "op.py").write_text(FILE.format(**parts, output=output, tolerance=tolerance))
        op, device = read_op(tmp_path / "op.py"), Device()
        evaluator = Evaluator(Experiment(op, Shape.parse(op.axes, "4x32768"), "strict"), device)
        return evaluator.gate(build(recipe_for(op.variant("kernel"), device.target)))

    return run


@pytest.mark.parametrize(
    ("reference", "trivial", "options"),
    [
        (SOFTMAX, "torch.zeros_like(x)", {}),
        (SOFTMAX, "torch.full_like(x, 1 / 32768)", {}),
        (SOFTMAX, "torch.zeros_like(x)", {"example": "torch.linspace(0, 1, m * n).view(m, n)"}),
        (SOFTMAX, "torch.full_like(x, 1 / 32768)", {"tolerance": 2e-5}),
        ("x + x.softmax(-1)", "x.clone()", {}),
        ("x.mean()", "torch.tensor(0.5)", {"output": (), "tolerance": 1e-2}),
        ("x.mean(-1)", "x[:, ::2].mean(-1)", {"output": ("m",), "tolerance": 1e-2}),
    ],
)
def test_a_tolerance_that_a_trivial_output_would_pass_is_tightened_and_named(gate, reference, trivial, options):
    with pytest.warns(OpFileWarning, match=r"op.py, line 4: TOLERANCE is so loose that .* at 4x32768"):
        wrong, honest = gate(reference, trivial, **options), gate(reference, **options)
    assert (wrong.outcome, "TOLERANCE is so loose" in wrong.message, honest.ok) == ("wrong", True, True)


def test_a_tolerance_that_means_something_is_left_alone(gate):
    with warnings.catch_warnings(action="error"):
        assert gate("x.sin()", "x.sin() + 9e-5").ok
        assert not gate("x.sin()", "x.sin() + 3e-4").ok


@pytest.mark.parametrize(("reference", "words"), [("(-x).relu()", "zeros"), ("x / x", "one fixed output")])
def test_examples_that_cannot_tell_right_from_wrong_are_refused(gate, reference, words):
    with pytest.raises(InputError, match=f"reference gives {words} for every input at 4x32768.*define example"):
        gate(reference, example="torch.rand(m, n) + 1")


@pytest.mark.parametrize(
    ("kernel", "fault"),
    [
        ("x.logsumexp(-1)", ""),
        ("x.logsumexp(-1).clamp(min=-1e38)", "y is finite where the reference is infinite"),
        ("x.logsumexp(-1).abs()", "y is not finite"),
        ("(x - x.amax(-1, True)).exp().sum(-1).log() + x.amax(-1)", "y is not finite"),
    ],
)
def test_equal_infinities_pass_and_nothing_else_does_there(gate, kernel, fault):
    finding = gate("x.logsumexp(-1)", kernel, MASKED, ("m",))
    assert (finding.ok, fault in finding.message) == (not fault, True)


def test_a_truth_that_overflows_float32_is_its_infinity(gate):
    assert gate("(100 * x).exp()").ok


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_an_example_of_another_floating_dtype_is_rounded(gate, dtype):
    assert gate("x + 1", example=f"torch.randint(5, (m, n)).to(torch.{dtype})").ok


@pytest.mark.parametrize("dtype", ["int64", "bool"])
def test_an_example_of_any_other_dtype_is_named(gate, dtype):
    with pytest.raises(InputError, match=f"line 5: example returns x as {dtype}, and INPUTS makes it float32"):
        gate("x + 1", example=f"torch.randint(5, (m, n)).to(torch.{dtype})")


def test_a_reference_of_integers_is_named(gate):
    with pytest.raises(InputError, match="reference returns y as int64, and OUTPUTS makes it float32"):
        gate("x.argmax(-1)", "x.argmax(-1).float()", output=("m",))


@given(st.floats(width=32, allow_nan=False), st.floats(width=32))
def test_an_element_passes_just_where_isclose_says_so(truth, found):
    truth, found = torch.tensor([truth], dtype=torch.float64), torch.tensor([found])
    verdict = Tolerance("y", torch.float32, 1e-3, 1e-5).judge(found, truth)
    assert (verdict.fault is None) == bool(torch.isclose(found.double(), truth, 1e-3, 1e-5))
    assert verdict.error is None or math.isfinite(verdict.error)
