"""Kernels in the styles that people publish go in as they are, and are rejected with a bug planted."""

import re
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.op_files import add_rows, binary_of, gate, op_in, publish
from tuner.search.planning.shapes import gather
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.errors import BuildError, InputError
from tuner.variants.ops.registry import named_op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target

STYLES = Path(__file__).with_name("styles")
# Each style's source, a variant, a shape and the device that checks it without a GPU.
CASES = {
    "launcher": ("launcher.cu", "two_launches/block_size=64,BLOCK_THREADS=64", "200", "emulator"),
    "constant": ("constant.cu", "windowed/block_size=64", "100x5", "emulator"),
    "wmma": ("wmma.cu", "tiles/WARPS=2", "32x48x32", "emulator"),
    "text": ("texts.py", "chunks/size=4", "10x7", "cpu"),
    "inline": ("texts.py", "inline/THREADS=64", "100", "emulator"),
}
QUICK = ("launcher", "text")
FULL, ON_GPU = pytest.mark.full, [pytest.mark.gpu, pytest.mark.device]
FOR_CUDA = [name for name, case in CASES.items() if case[3] == "emulator"]


def op_of(folder, style, *changes):
    names = f"{style}_op.py", CASES[style][0]
    return op_in(folder, {name: (STYLES / name).read_text() for name in names}, *changes)


def finding_of(folder, style, *changes, device=None):
    _, variant, shape, own_device = CASES[style]
    return gate(op_of(folder, style, *changes), variant, shape, device or own_device)


def line_of(style, text):
    name = CASES[style][0]
    return f"{name}:{(STYLES / name).read_text().partition(text)[0].count(chr(10)) + 1}"


@pytest.mark.parametrize("style", CASES)
def test_the_op_file_is_short_and_the_source_knows_nothing_of_it(style):
    assert len((STYLES / f"{style}_op.py").read_text().splitlines()) <= 25
    assert not re.search("(?i)tuner", (STYLES / CASES[style][0]).read_text())


@pytest.mark.parametrize(
    ("style", "device"),
    [
        *(pytest.param(style, None, marks=() if style in QUICK else FULL) for style in CASES),
        *(pytest.param(style, "cuda", marks=ON_GPU) for style in FOR_CUDA),
    ],
)
def test_it_passes_the_gate(tmp_path, style, device):
    finding = finding_of(tmp_path, style, device=device)
    assert finding.ok, finding.message


@FULL
@pytest.mark.parametrize("style", [style for style in FOR_CUDA if style != "inline"])  # see test_extensions.py
def test_it_compiles_for_sm_90(tmp_path, style, nvcc):
    assert build(recipe_for(op_of(tmp_path, style).variant(CASES[style][1]), get_target("sm_90"))).startswith(b"PK")


@pytest.mark.parametrize(
    ("style", "old", "new", "said", "line"),
    [
        ("launcher", "(-(-N // block_size),)", "(N // block_size,)", "bounds.* `partials`", "partials[blockIdx.x] ="),
        ("text", "(-(-R // size), W)", "(R // size, W)", "outside its scratch memory, .* partials", None),
        ("text", ', "zeroed": True', "", "on the timing input", None),
        ("text", "(weights ? weights[row] : 1)", "(weights ? weights[row] : 0)", "with weights=None", None),
        pytest.param("launcher", "__syncthreads();", "", "race", "warps[w", marks=FULL),
        pytest.param("constant", "__syncthreads();", "", "race", None, marks=FULL),
        pytest.param("constant", "d_filter[64]", "d_filter[4]", "does not support", None, marks=FULL),
        pytest.param("wmma", "if (column >= N) return;", "", "reads out of bounds", "wmma::load_matrix", marks=FULL),
        pytest.param("wmma", "wmma::col_major", "wmma::row_major", "bounds|error", None, marks=FULL),
        pytest.param("inline", "if (i >= n) return;", "if (i > n) return;", "bounds.* `x`", "y[i] =", marks=FULL),
    ],
)
def test_a_planted_bug_is_rejected(tmp_path, style, old, new, said, line):
    finding = finding_of(tmp_path, style, (old, new))
    assert not finding.ok
    assert re.search(said, finding.message)
    if line == "warps[w":  # either the write or the read may come second
        assert finding.message.endswith((line_of(style, "warps[warp] = sum"), line_of(style, "total += warps[w]")))
    elif line:
        assert finding.message.endswith(f", at {line_of(style, line)}")


def test_an_optional_tensor_may_be_none_or_left_out(tmp_path, store, launches):
    dispatch = publish(store, op_of(tmp_path, "text"), "chunks/size=4", "10x7")
    x, weights = torch.randn(12, 7), torch.randn(12)
    for _ in range(3):  # the native cache repeats the later calls
        torch.testing.assert_close(dispatch.call("column_sums", x, weights), weights @ x)
        torch.testing.assert_close(dispatch.call("column_sums", x, None), x.sum(0))
        torch.testing.assert_close(dispatch.call("column_sums", x=x), x.sum(0))
    assert len(launches) == 9
    assert dispatch.select("column_sums", R=10, W=7).match == "exact"
    torch.testing.assert_close(dispatch.call("column_sums", x.double()), x.double().sum(0))
    with pytest.raises(InputError, match="takes a tensor as x, not NoneType"):
        dispatch.call("column_sums", None, weights)


def test_an_absent_tensor_passes_through_autograd_vmap_and_the_compiler(tmp_path, store, launches):
    dispatch = publish(store, op_of(tmp_path, "text"), "chunks/size=4", "10x7")
    x = torch.randn(10, 7, requires_grad=True)

    def sums(x):
        return dispatch.call("column_sums", x)

    for function in (sums, torch.compile(sums, backend="aot_eager", fullgraph=True)):
        torch.testing.assert_close(torch.autograd.grad(function(x).square().sum(), x)[0], 2 * x.sum(0).expand(10, 7))
    torch.testing.assert_close(torch.vmap(sums)(x.detach().expand(2, 10, 7)), x.detach().sum(0).expand(2, 7))
    assert len(launches) == 4


def test_variants_that_differ_only_in_an_argument_share_one_library(tmp_path):
    op, target = op_of(tmp_path, "text"), get_target("cpu")
    one, other = (recipe_for(op.variant(f"chunks/size={size}"), target) for size in (4, 16))
    assert one.files == other.files


def test_a_compiler_error_in_a_text_has_its_line_in_the_python_file(tmp_path):
    with pytest.raises(BuildError, match=line_of("text", "sums[at] = 0;")):
        binary_of(op_of(tmp_path, "text", ("sums[at] = 0;", "sums[at] = zero;")), "chunks/size=4")


@pytest.mark.parametrize(
    ("style", "old", "new", "said"),
    [
        ("constant", '        "constants": {"d_filter": "filter"},\n', "", "line 10: .* leaves out the input filter"),
        ("constant", '"d_filter": "filter"', '"d_filter": "filtre"', "line 11: .* unknown input 'filtre'"),
        ("constant", '"d_filter": "filter"', '"x; y": "filter"', "needs the name of a __constant__ variable"),
        ("constant", '"filter": ("f",)', '"filter": ("f * f",)', "AXES has 'n', which no input has"),
        ("launcher", '"entry": "global_norm"', '"entry": "finish"', "is a CUDA kernel, so it needs 'block'"),
        ("launcher", '"norm", "partials",', '"norm",', "leaves out partials"),
        ("launcher", '{"partials":', '{"x":', "has the name of an input"),
        ("launcher", 'AXES = ("N",)', 'AXES = ("N", "n")', "whatever their case"),
        ("text", '"optional": True', '"optional": True, "mutated": True', "both optional and mutated"),
        ("text", '"x": ("R", "W")', '"x": (3, "W")', "'R', which no input that is required has"),
        ("text", '"text": COLUMN_SUMS', '"text": [COLUMN_SUMS]', "must be C.. or CUDA in one string"),
        ("inline", '"extension": True', '"extension": True, "block": 4', "does not go with 'extension'"),
    ],
)
def test_a_mistake_in_the_op_file_is_named(tmp_path, style, old, new, said):
    with pytest.raises(InputError, match=said):
        op_of(tmp_path, style, (old, new))


@FULL
@pytest.mark.parametrize(("second", "passes"), [(", 0, stream", True), ("", False)])
def test_a_launcher_that_is_given_the_stream_must_use_it(tmp_path, second, passes):
    changes = [
        ('"N", "block_size"),', '"N", "block_size", "stream"),'),
        ("const int block_size)", "const int block_size, cudaStream_t stream)"),
        ("<<<blocks, block_size>>>", "<<<blocks, block_size, 0, stream>>>"),
        ("<<<1, BLOCK_THREADS>>>", f"<<<1, BLOCK_THREADS{second}>>>"),
    ]
    finding = finding_of(tmp_path, "launcher", *changes)
    assert finding.ok if passes else "another stream" in finding.message


@FULL
def test_a_scalar_may_be_a_constant(tmp_path, nvcc):
    op = op_of(
        tmp_path,
        "constant",
        ('"filter": ("f",)}', '"filter": ("f",), "gain": float}'),
        ('"d_filter": "filter"', '"d_filter": "filter", "d_gain": "gain"'),
        (
            "INTERFACE = 2",
            "from torch import randn\nINTERFACE = 2\nexample = lambda n, f: (randn(n + f - 1), randn(f), 2.0)",
        ),
        ("(signal, filter):\n    return", "(signal, filter, gain):\n    return gain *"),
        ("d_filter[64]", "d_filter[64], d_gain"),
        ("threadIdx.x] = sum", "threadIdx.x] = d_gain * sum"),
    )
    _, variant, shape, device = CASES["constant"]
    assert (finding := gate(op, variant, shape, device)).ok, finding.message
    assert build(recipe_for(op.variant(variant), get_target("sm_90"))).startswith(b"PK")


@FULL
def test_check_says_in_its_text_what_the_emulator_lacks(tmp_path, cli):
    op_of(tmp_path, "launcher", ("    finish<<<", "    cublasSdot(nullptr, n, x, 1, x, 1, norm);\n    finish<<<"))
    options = ("--device", "emulator", "--variant", CASES["launcher"][1])
    assert "The emulator lacks NVIDIA's libraries" in cli(
        "check", "--op", tmp_path / "launcher_op.py", *options, status=1
    )


def test_check_blames_the_default_shapes_if_they_are_at_fault(tmp_path, cli):
    rules = '"an odd reason": lambda WARPS: WARPS > 2, "it takes whole tiles": lambda M, N, K: M % 128 == N % 16'
    op_of(tmp_path, "wmma", ('"it takes whole tiles": lambda M, N, K: M % 16 == N % 16', rules))
    said = cli("check", "--op", tmp_path / "wmma_op.py", "--device", "emulator", status=2)
    assert "it takes whole tiles, which rules out the default shapes, 64x64x64 and 37x19x11" in said
    assert "--shape" in said
    assert "odd" not in said


@pytest.mark.parametrize("written", ["M=16 N=32 K=48", "k=48 n=32 m=16", "K,N,M\n48,32,16", "m n k\n16 32 48"])
def test_axes_may_be_typed_in_either_case(tmp_path, written):
    (tmp_path / "shapes.csv").write_text(written)
    op = op_of(tmp_path, "wmma")
    assert gather(op, [], [tmp_path / "shapes.csv"], [], print) == [Shape.of(op.axes, {"M": 16, "N": 32, "K": 48})]


@given(st.integers(1, 99), st.integers(1, 99))
def test_an_axis_follows_from_a_size_and_other_axes(n, f):
    signature = named_op(str(STYLES / "constant_op.py")).signature
    assert signature.shape_of(torch.empty(n + f - 1), torch.empty(f)).sizes == (n, f)


def test_an_exception_in_a_python_function_names_its_line(tmp_path):
    op = add_rows(tmp_path, ("total += scale * table[picks]", "total += scale * table[picks, 0, 0]"))
    message = gate(op, "whole", "5x3x7").message
    assert message.startswith("the function failed: IndexError")
    assert message.endswith(f", at {tmp_path / 'op.py'}, line 26")
