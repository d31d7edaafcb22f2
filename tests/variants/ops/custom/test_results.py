"""What the gate holds a user's op to: the automatic tolerance, integers, NaN, scalars and mutation."""

import math

import pytest
import torch

from tests.support.op_files import add_rows, binary_of, evaluator_of, gate, op_in
from tuner.variants.errors import InputError
from tuner.variants.spec.shape import Shape

CPU = torch.device("cpu")


def op_with(folder, inputs, outputs, reference, kernel="reference", example="", dtype="float32", more=""):
    """An op with the axes m, n and k, as far as it uses them. `reference`, `kernel` and `example` are expressions."""
    axes = [axis for axis in "mnk" if f"'{axis}" in repr(inputs)]
    names = ", ".join(inputs)
    declared = repr(inputs).replace("<class '", "").replace("'>", "")
    text = f"""import torch
INTERFACE, NAME, AXES, DTYPES = 2, "op", {axes}, ("{dtype}",)
INPUTS, OUTPUTS = {declared}, {outputs}
reference = lambda {names}: {reference}
example = {f"lambda {', '.join(axes)}: {example}" if example else None}
FAMILIES = {{"kernel": {{"function": {kernel if kernel == "reference" else f"lambda {names}: {kernel}"}}}}}
{more}
"""
    return op_in(folder, {"op.py": text})


def product(folder, dtype, example=""):
    return op_with(folder, {"a": ("m", "k"), "b": ("k", "n")}, {"c": ("m", "n")}, "a @ b", example=example, dtype=dtype)


def running_sum(terms, dtype):
    """Adds along the first dimension, one term at a time, rounding to the dtype after each."""
    if dtype == torch.float32:
        return torch.from_numpy(terms.float().numpy().cumsum(0)[-1])
    total = torch.zeros_like(terms[0], dtype=dtype)
    for term in terms:
        total = (total.float() + term).to(dtype)
    return total


def partial_products(a, b, length):
    return torch.einsum("mpk,pkn->pmn", a.float().view(len(a), -1, length), b.float().view(-1, length, b.shape[1]))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("shape", ["8x8x131072", "1x1x131072"])
def test_the_automatic_tolerance_tells_honest_long_products_from_others(tmp_path, dtype, shape):
    op = product(tmp_path, dtype)
    cases = [op.gate.timing_case(Shape.parse(op.axes, shape), "strict", CPU, seed) for seed in range(4)]

    def passes(kernel):
        return not any(case.judge((kernel(*case.inputs).to(op.precision.dtype),)).fault for case in cases)

    for length in (1, 64, 4096):  # a sequential sum, and two split-K products
        assert passes(lambda a, b, length=length: running_sum(partial_products(a, b, length), torch.float32))
    assert not passes(lambda a, b: running_sum(partial_products(a, b, 32), torch.bfloat16))
    assert not passes(lambda a, b: partial_products(a, b, 16 if len(a) > 1 else 128)[:-1].sum(0))
    assert not passes(lambda a, b: torch.zeros(len(a), b.shape[1]))


def test_a_sequential_sum_of_positive_terms_passes(tmp_path):
    op = product(tmp_path, "float32", example="(torch.rand(m, k), torch.rand(k, n))")
    case = op.gate.timing_case(Shape.parse(op.axes, "8x8x131072"), "strict", CPU)
    assert not case.judge((running_sum(partial_products(*case.inputs, 1), torch.float32),)).fault
    assert case.judge((partial_products(*case.inputs, 128)[:-1].sum(0),)).fault


X, Y = {"x": ("m", "n")}, {"y": ("m", "n")}
COUNTS = {"y": {"shape": ("m",), "dtype": "int64"}}
MASK = {"y": {"shape": ("m", "n"), "dtype": "bool"}}
FLOAT8 = {"x": ("m", "n"), "w": {"shape": ("n",), "dtype": "float8_e4m3fn"}}
QUANTISED = {"y": {"shape": ("m", "n"), "dtype": "float8_e4m3fn"}}
SWITCHED = {"x": ("m", "n"), "relu": bool}
SCALED = {"x": ("m", "n"), "scale": float}
SHIFTED = {"x": ("m", "n"), "shift": int}
# Inputs, outputs, the reference, an honest kernel, a wrong one, what is said of that, and options.
KERNELS = {
    "softmax in bfloat16": (
        *(X, Y, "x.softmax(1)", "(x.float().exp() / x.float().exp().sum(1, True)).to(x.dtype)"),
        *("(x.exp() / x[:, :-8].exp().sum(1, True))", "automatic tolerance", {"dtype": "bfloat16"}),
    ),
    "float64 computed in float32": (
        *(X, Y, "x.exp()", "1 / (-x).exp()", "x.float().exp().double()", "automatic tolerance", {"dtype": "float64"}),
    ),
    "a constant fill does not hide the rest": (
        *(X, Y, "x.masked_fill(x > -1, -1e9)", "torch.where(x > -1, -1e9, x)", "torch.where(x > -1, -1e9, 1.01 * x)"),
        *("automatic tolerance", {}),
    ),
    "a tolerance keyed by dtype": (
        *(X, Y, "3 * x", "3.01 * x", "3.1 * x", "times the tolerance"),
        {"more": "TOLERANCE = {'float32': {'rtol': 0.01}}"},
    ),
    "integers": (X, COUNTS, "(x > 0).sum(1)", "x.gt(0).long().sum(1)", "(x > 0.1).sum(1)", "differs", {}),
    "large integers": (
        *(X, COUNTS, "(x > 0).sum(1) + 2**60", "2**60 + (x > 0).sum(1)", "(x > 0).sum(1) + 2**60 + 1", "differs", {}),
    ),
    "bools": (X, MASK, "x > 0", "~(x <= 0)", "x > 0.1", "differs", {}),
    "NaN": (X, Y, "x.log()", "x.log2() * 0.6931471805599453", "x.abs().log()", "reference is NaN", {}),
    "infinities": (X, Y, "x.relu().log()", "x.clamp(min=0).log()", "x.relu().log().clamp(min=-1e30)", "infinite", {}),
    "a float8 input": (FLOAT8, Y, "x * w.to(x.dtype)", "w.float() * x", "x * w.float().abs()", "tolerance", {}),
    "a float8 output": (
        *(X, QUANTISED, "(3 * x).to(torch.float8_e4m3fn)", "(x + x + x).to(torch.float8_e4m3fn)"),
        *("(2 * x).to(torch.float8_e4m3fn)", "tolerance", {}),
    ),
    "a bool that the example never varies": (
        *(SWITCHED, Y, "2 * x.relu() if relu else 2 * x", "(x + x).relu() if relu else x + x", "2 * x"),
        *("with relu=True", {"example": "(torch.randn(m, n), False)"}),
    ),
    "a float that the example never varies": (
        *(SCALED, Y, "scale * x", "x * scale", "2 * x", "with scale=1.5", {"example": "(torch.randn(m, n), 2)"}),
    ),
    "an int that the example never varies": (
        *(SHIFTED, Y, "x.roll(shift, 1)", "x.roll(shift - len(x.T), 1)", "x.roll(2, 1)"),
        *("with shift=1", {"example": "(torch.randn(m, n), 2)"}),
    ),
}


@pytest.mark.parametrize("name", KERNELS)
def test_an_honest_kernel_passes_and_a_wrong_one_does_not(tmp_path, name):
    inputs, outputs, reference, honest, wrong, said, options = KERNELS[name]
    finding = gate(op_with(tmp_path, inputs, outputs, reference, honest, **options), "kernel", "9x64")
    assert finding.ok, finding.message
    assert said in gate(op_with(tmp_path, inputs, outputs, reference, wrong, **options), "kernel", "9x64").message


def test_an_int_that_the_reference_ignores_is_never_altered(tmp_path):
    options = {"example": "(torch.randn(m, n), n)"}
    assert gate(op_with(tmp_path, SHIFTED, Y, "2 * x", "2 * x.view(-1, shift)", **options), "kernel", "9x64").ok


def test_results_need_not_repeat_to_the_bit(tmp_path):
    assert gate(op_with(tmp_path, X, Y, "3 * x", "3 * x * (1 + 2e-7 * torch.randn_like(x))"), "kernel", "9x64").ok


@pytest.mark.parametrize(("reference", "said"), [("0 * x", "gives zeros"), ("x * torch.nan", "gives only NaN")])
def test_a_reference_that_checks_nothing_is_refused(tmp_path, reference, said):
    with pytest.raises(InputError, match=said):
        evaluator_of(op_with(tmp_path, X, Y, reference), "9x64")


@pytest.mark.parametrize(
    ("variant", "old", "new", "said"),
    [
        ("whole", "total += scale * table[picks]", "total = total + scale * table[picks]", "the error in total"),
        ("whole", "total += scale *", "total += 0.5 *", "the error in"),
        ("whole", "return total.sum(1)", "table += 1\n    return total.sum(1)", "changed its input"),
        ("loop/STEP=1", "sums[row] = sum;", "sums[row] = sum, total[rows * width] = 0;", "outside its buffers"),
    ],
)
def test_a_mutated_input_is_checked_as_an_output_is(tmp_path, variant, old, new, said):
    assert gate(add_rows(tmp_path), variant, "5x3x7").ok
    assert said in gate(add_rows(tmp_path, (old, new)), variant, "5x3x7").message


def test_a_cache_that_ignores_the_indices_is_found(tmp_path):
    cached = "total += scale * SEEN.setdefault(table.numpy().tobytes(), table[picks])"
    op = add_rows(tmp_path, ("total += scale * table[picks]", cached), ("import torch", "import torch\nSEEN = {}"))
    assert "after earlier calls" in gate(op, "whole", "5x3x7").message


def test_a_mutated_input_does_not_drift_while_it_is_timed(tmp_path):
    noting = "SEEN.append((scale, float(total.sum())))\n    total += scale"
    op = add_rows(tmp_path, ("total += scale", noting), ("import torch", "import torch\nSEEN = []"))
    evaluator, binary = evaluator_of(op, "5x3x7"), binary_of(op, "whole")
    seen = evaluator._supervisor.load(binary).contents.function.__globals__["SEEN"]
    assert evaluator.trial(binary).ok
    assert len(evaluator.race([None, binary], brief=True)) == len(evaluator.heats([binary, binary], 0.01)) == 2
    timing = op.gate.timing_case(Shape.parse(op.axes, "5x3x7"), "strict", CPU)
    timed = [total for scale, total in seen if (scale,) == timing.scalars]
    # The only other value is that of the decoy which borrows the timing case's indices and scalars.
    assert sum(not math.isclose(total, timing.inputs[2].sum()) for total in timed) <= 2 < len(timed)
