"""Op files as people write and save them, and what their families are held to."""

import inspect

import pytest
import torch

from tests.support.commands import ROOT
from tests.support.own_ops import LOOP, TEXT, own_op, read_op, write_op
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.errors import InputError
from tuner.variants.load.devices import Device, open_device
from tuner.variants.load.kernel import Kernel
from tuner.variants.ops.custom.op import ops_in_binary
from tuner.variants.spec.family import has_binary
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target

ON_GPU = [pytest.mark.gpu, pytest.mark.device]
MISTAKES = [
    ("INTERFACE = 2", "", "does not define INTERFACE: add INTERFACE = 2"),
    ("INTERFACE = 2", "INTERFACE = 3", "line 3: INTERFACE is 3, and this package reads 2"),
    ("import torch", "import torhc", "line 1: ModuleNotFoundError"),
    ("import torch", "raise SystemExit(3)", "line 1: SystemExit"),
    ("def reference(x, s):", "def reference(x, s)", "line 11: SyntaxError"),
    ("TOLERANCE =", "TOLERENCE =", "line 8: TOLERENCE is never used: did you mean TOLERANCE"),
    ("OUTPUTS =", "OUTPUST =", "is OUTPUST a misspelling of it"),
    ("FAMILIES = {", "FAMILIES = {}\nOTHERS = {", "line 19: FAMILIES is empty"),
    ('NAME = "scaled"', 'NAME = "../scaled"', "line 4: NAME must be"),
    ('NAME = "scaled"', 'NAME = "cholesky"', "built-in op"),
    ('AXES = ("rows", "width")', 'AXES = ("rows")', "line 5: AXES must be a tuple"),
    ('AXES = ("rows", "width")', 'AXES = ("rows", "width", "depth")', "'depth', which no input has"),
    ('"s": ("width",)', '"s": ("widht",)', "INPUTS['s'] has an unknown axis 'widht': did you mean width"),
    ('"s": ("width",)', '"s": ("width")', "INPUTS['s'] must be a tuple"),
    ('"rtol": 1e-5', '"rtol": float("nan")', "TOLERANCE['rtol'] must be a finite number"),
    ("def reference(x, s):", "def reference(x):", "line 11: reference is called with 2 inputs"),
    ("for row in x])", "for row in x]).T", "reference returns [(3, 5)] at 5x3, and y must be [(5, 3)]"),
    ("row * s * s for", "row * t for", "line 12: reference, given float64, raised NameError"),
    ("row * s * s for", "(-row.abs()).log() for", "make valid inputs in example()"),
    ("FAMILIES = {", "def example(rows, width):\n    return ()\nFAMILIES = {", "example returns []"),
    ("FAMILIES = {", "def flops(rows, width):\n    return 0\nFAMILIES = {", "flops is 0.0 at 5x3"),
    ('"scaled.hpp"', '"scale.hpp"', "line 20: FAMILIES['loop']['template'] names"),
    ("Loop<{unroll}>", "Loop<{unrol}>", "did you mean unroll"),
    ("Loop<{unroll}>", "Loop<1>", "has no {unroll}"),
    ('"parameters": {"unroll"', '"paramters": {"unroll"', "did you mean parameters"),
    ("(1, 4)", "(4)", "['unroll'] must be a tuple"),
    ("(1, 4)", '(1, "4>; int x = <1")', "neither a whole number nor one word"),
    ("(1, 4)}", 'range(999), "b": range(999)}', "998,001 variants, over the limit"),
    ("lambda threads:", "lambda thread:", "line 25: FAMILIES['grid']['constraints']"),
    ("threads <= 1024", "threads / 0", "line 25: a constraint raised ZeroDivisionError"),
    ("def at_once(x, s, order):", "def at_once(x, s):", "is called with 2 inputs, order="),
    ('"whole": {', '"library": {', "other than library"),
    ('"whole": {', '"whole": {"device": "gpu", ', 'must be "cpu" or "cuda", not \'gpu\''),
]


def shape_of(op, text="5x3"):
    return Shape.parse(op.axes, text)


def gate(op, variant, device, text="37x19"):
    evaluator = Evaluator(Experiment(op, shape_of(op, text), "strict"), device)
    return evaluator.gate(build(recipe_for(op.variant(variant), device.target)))


@pytest.mark.parametrize(("old", "new", "said"), MISTAKES, ids=[each[1] for each in MISTAKES])
def test_a_mistake_is_named_in_one_line(tmp_path, old, new, said):
    def use():
        op = own_op(tmp_path, (old, new))
        op.gate.dry_run(shape_of(op))
        op.legal(shape_of(op), get_target("sm_90"))

    with pytest.raises(InputError) as caught:
        use()
    assert said in str(caught.value)
    assert str(caught.value).startswith(str(tmp_path / "scaled.py"))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("    ", "\t").rstrip().encode(),
        f"# coding: latin-1\n# é\n{TEXT}".encode("latin-1"),
    ],
    ids=["byte-order mark", "CRLF", "tabs", "declared encoding"],
)
def test_a_file_means_the_same_however_it_is_saved(tmp_path, saved):
    plain = read_op(path := write_op(tmp_path / "my ops"))
    path.write_bytes(saved)
    assert read_op(path).accepts(plain.baseline_binary)


@pytest.mark.parametrize(
    ("saved", "said"), [(TEXT.encode("utf-16"), "as UTF-8"), (b"#" * 2**21, "limit of 1 MiB")], ids=["UTF-16", "large"]
)
def test_a_file_that_cannot_be_read_is_refused(tmp_path, saved, said):
    (tmp_path / "op.py").write_bytes(saved)
    with pytest.raises(InputError, match=said):
        read_op(tmp_path / "op.py")


@pytest.mark.parametrize(
    ("variant", "device"),
    [
        ("loop/unroll=4", "cpu"),
        ("whole/order=right", "cpu"),
        ("grid/threads=128", "emulator"),
        pytest.param("grid/threads=128", "cuda", marks=ON_GPU),
        pytest.param("whole/order=right", "cuda", marks=ON_GPU),
    ],
)
def test_each_kind_of_family_passes(tmp_path, variant, device):
    assert gate(own_op(tmp_path), variant, open_device(device)).ok


def test_a_cuda_template_builds_for_a_gpu_within_its_constraints(tmp_path, nvcc):
    op, target = own_op(tmp_path), get_target("sm_90")
    grids = [each for each in op.legal(shape_of(op), target) if each.family == "grid"]
    assert [each.params["threads"] for each in grids] == [32, 128]
    assert Kernel(op, build(recipe_for(grids[0], target)), Device()).supports(shape_of(op))


@pytest.mark.parametrize(
    ("body", "outcome", "said"),
    [
        ("x * s * s * 1.0001", "wrong", "times the tolerance"),
        ("x * s * s / 0", "wrong", "y is not finite"),
        ("x.mul_(s * s)", "wrong", "changed its input"),
        ("(x * s * s)[1:]", "launch_error", "the function returned"),
        ("x @ x", "launch_error", "the function failed"),
    ],
)
def test_a_bad_function_fails_with_its_cause(tmp_path, body, outcome, said):
    finding = gate(own_op(tmp_path, ("x * (s * s)", body)), "whole/order=right", Device())
    assert (finding.outcome, said in finding.message) == (outcome, True), finding


def test_running_out_of_memory_reaches_a_program_as_torchs_error(tmp_path):
    op = own_op(tmp_path, ("def at_once(x, s, order):", "def at_once(x, s, order):\n    raise torch.OutOfMemoryError"))
    kernel = Kernel(op, build(recipe_for(op.variant("whole/order=right"), Device().target)), Device())
    with pytest.raises(torch.OutOfMemoryError):
        kernel(torch.ones(5, 3), torch.ones(3))


def test_a_template_that_does_not_support_the_shape_fails_only_itself(tmp_path):
    op = own_op(tmp_path)
    (tmp_path / "scaled.hpp").write_text(LOOP.replace("return true", "return false"))
    finding = gate(op, "loop/unroll=1", Device())
    assert (finding.outcome, finding.message) == ("launch_error", "the kernel does not support 37x19")


def test_a_function_can_find_its_source_with_no_file(tmp_path):
    """Triton reads a kernel's source."""
    op = own_op(tmp_path)
    kernel = Kernel(
        ops_in_binary(op.baseline_binary)[0],
        build(recipe_for(op.variant("whole/order=left"), Device().target)),
        Device(),
    )
    assert inspect.getsource(kernel.contents.function).startswith("def at_once(x, s, order):\n    return")


def test_a_triton_kernel(tmp_path, triton):
    kernel = """import torch, triton, triton.language as tl

@triton.jit
def scale(x, s, y, size, width, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    factor = tl.load(s + at % width)
    tl.store(y + at, tl.load(x + at, mask=at < size) * factor * factor, mask=at < size)

def launch(x, s, block):
    y = torch.empty_like(x)
    scale[(triton.cdiv(x.numel(), block),)](x, s, y, x.numel(), len(s), BLOCK=block)
    return y
"""
    family = ('"whole": {', '"triton": {"function": launch, "parameters": {"block": (128,)}}, "whole": {')
    assert gate(own_op(tmp_path, ("import torch", kernel), family), "triton/block=128", open_device("auto")).ok


def test_the_example_is_short_and_each_variant_is_right_at_a_ragged_shape():
    path = ROOT / "examples" / "matmul" / "matmul_op.py"
    op = read_op(path)
    assert len(path.read_text().splitlines()) < 60
    for variant in filter(has_binary, op.legal(shape_of(op, "131x75x9"), Device().target)):
        assert gate(op, variant.id, Device(), "131x75x9").ok, variant
