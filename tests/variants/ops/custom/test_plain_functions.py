"""Plain functions in C, C++ and CUDA, and the wrappers that are written for them."""

import pytest
import torch

from tests.support.op_files import FILES, add_rows, binary_of, gate, op_in, publish, write
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.build.wrapper import parameter_types
from tuner.variants.errors import BuildError
from tuner.variants.load.devices import Device
from tuner.variants.load.kernel import Kernel
from tuner.variants.spec.family import why_illegal
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target

ON_GPU = pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.device])
GRID = "grid/BLOCK=32,UNROLL=2"
# This is C and not C++: it has `restrict`, a variable named `new`, and a pointer that is converted from void.
HISTOGRAM = {
    "ops/histogram_op.py": """\
import torch

INTERFACE = 2
NAME = "histogram"
AXES = ("n",)
VARYING = ("n",)
INPUTS = {"keys": {"shape": ("n",), "dtype": "int32"}, "weight": int}
OUTPUTS = {"counts": {"shape": (8,), "dtype": "int64", "zeroed": True}}


def example(n):
    return torch.randint(8, (n,), dtype=torch.int32), int(torch.randint(1, 9, ()))


def reference(keys, weight):
    return torch.bincount(keys, minlength=8) * weight


FAMILIES = {
    "plain": {
        "source": "../src/histogram.c",
        "entry": "histogram",
        "arguments": ("counts", "keys", "n - 1", "weight", 1),
        "parameters": {"UNROLL": (1, 2)},
        "flags": ("-I", "../include", "-DOFFSET=0"),
    },
}
""",
    "src/histogram.c": """\
#include <types.h>
#include "../include/types.h"
#ifndef UNROLL
#define UNROLL 8
#endif

inline void histogram(count_t counts[static 8], const void* restrict keys, /* (inclusive) */ short last,
                      unsigned char weight, int step) {
  const int* restrict new = keys;
#pragma GCC unroll UNROLL
  for (int at = OFFSET; at <= last; at += step) counts[new[at]] += weight;
}
""",
    "include/types.h": "#pragma once\ntypedef long long count_t;\n",
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_cpp_template_in_each_dtype(tmp_path, dtype):
    finding = gate(add_rows(tmp_path, ('"float32", "bfloat16"', f'"{dtype}",')), "loop/STEP=4", "5x19x7")
    assert finding.ok, finding.message


@pytest.mark.parametrize("device", ["emulator", ON_GPU])
@pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("float16", marks=pytest.mark.full)])
def test_a_cuda_template_in_each_dtype(tmp_path, dtype, device):
    finding = gate(add_rows(tmp_path, ('"float32", "bfloat16"', f'"{dtype}",')), GRID, "5x70x7", device)
    assert finding.ok, finding.message


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_cuda_template_compiles(tmp_path, dtype, nvcc):
    op = add_rows(tmp_path, ('"float32", "bfloat16"', f'"{dtype}",'))
    assert build(recipe_for(op.variant(GRID), get_target("sm_90"))).startswith(b"PK")


def test_a_launch_that_no_gpu_would_take_is_not_legal(tmp_path):
    def why(variant, *changes, shape="5x3x7"):
        op = add_rows(tmp_path, *changes)
        return why_illegal(op.variant(variant), Shape.parse(op.axes, shape), get_target("sm_80"))

    assert why(GRID) is None
    assert "1,024 threads" in why("grid/BLOCK=2048,UNROLL=2")
    assert "65,535" in why(GRID, ("lambda rows: (rows,)", "lambda rows: (1, rows)"), shape="65536x3x7")
    assert "shared memory" in why(GRID, ("4 * BLOCK", "200 * 1024"))


def test_a_c_function_with_includes_and_a_zeroed_output(tmp_path):
    finding = gate(op_in(tmp_path, HISTOGRAM), "plain/UNROLL=2", "100")
    assert finding.ok, finding.message
    assert "differs" in gate(op_in(tmp_path, HISTOGRAM, (', "zeroed": True', "")), "plain/UNROLL=2", "100").message


def test_a_recipe_does_not_depend_on_where_the_files_are(tmp_path):
    ops = [op_in(tmp_path / folder, HISTOGRAM) for folder in ("here", "some where/else")]
    assert len({recipe_for(op.variant("plain/UNROLL=1"), Device().target).digest for op in ops}) == 1


def test_a_size_or_a_scalar_that_does_not_fit_goes_to_the_reference(tmp_path, store):
    op = op_in(tmp_path, HISTOGRAM)
    dispatch = publish(store, op, "plain/UNROLL=2", "30000")
    assert [dispatch.select("histogram", n=n).match for n in (32768, 32769)] == ["nearest", "fallback"]
    for n, weight in ((32768, 255), (32769, 1), (30000, 256), (30000, -1)):
        assert dispatch.call("histogram", torch.zeros(n, dtype=torch.int32), weight)[0] == n * weight


def test_a_size_that_does_not_fit_a_cpp_parameter_is_unsupported(tmp_path):
    op = add_rows(
        tmp_path,
        ("int rows, int width", "const unsigned char& rows, float width"),
        ("row * width + at] = total[row * width + at] + scale * table[picks[row] * width + at]", "0]"),
    )
    kernel = Kernel(op, binary_of(op, "loop/STEP=1"), Device())
    shapes = ("255x16777216x1", "256x1x1", "1x16777217x1")
    assert [kernel.supports(Shape.parse(op.axes, text)) for text in shapes] == [True, False, False]


@pytest.mark.parametrize(
    ("files", "old", "new", "said"),
    [
        (FILES, "const long* picks", "const int* picks", "gets picks, which is int64, so it must be a pointer with an"),
        (FILES, '"scale", "rows"', '"rows"', "wrong count of arguments: the op file passes 6"),
        (FILES, '"scale", "rows"', '"scale", "rows", 1', "wrong count of arguments: the op file passes 8"),
        (FILES, '"scale", "rows"', '"table", "rows"', "gets table, which is float32, so it must be a pointer"),
        (
            FILES,
            "template <class T>",
            "#define STEP 1\ntemplate <class T>",
            "add_rows.cpp:1:2: error: #error STEP is a",
        ),
        (HISTOGRAM, "long long count_t", "int count_t", "gets counts, which is int64, so it must be a pointer with an"),
        (HISTOGRAM, '"weight", 1)', '"weight")', "wrong count of arguments: the op file passes 4"),
        (HISTOGRAM, '"keys", "n - 1"', '"n", "keys"', "gets n, so it must be a number"),
        (HISTOGRAM, "#ifndef UNROLL", "#if 1", "UNROLL is a parameter of the family"),
        (HISTOGRAM, '"entry": "histogram"', '"entry": "histogarm"', "no definition of a function named histogarm"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_build_error_says_what_is_wrong(tmp_path, files, old, new, said):
    with pytest.raises(BuildError, match=said):
        binary_of(op_in(tmp_path, files, (old, new)), "loop/STEP=1" if files is FILES else "plain/UNROLL=1")


def test_the_parameters_of_a_c_function_are_found_in_its_text():
    text = """void f(int, float*);  // void f(char c) {
    void g(void) { if (f(1, 0)) {} }
    static void
    f(const size_t n, float a[restrict n][n], double (*b)[4], const unsigned long*c) {}"""
    assert parameter_types("f", [text]) == ["const size_t", "float *", "double *", "const unsigned long*"]
    assert parameter_types("g", [text]) == []


def test_an_exception_is_the_variants_failure(tmp_path):
    throwing = ("sums[row] = sum;", 'throw std::runtime_error("no such row");')
    op = add_rows(tmp_path, throwing, ("template <class T>", "#include <stdexcept>\ntemplate <class T>"))
    assert "no such row" in gate(op, "loop/STEP=1", "5x3x7").message


def test_an_output_that_is_left_as_it_came_fails_even_where_that_would_be_right(tmp_path):
    """Memory is first filled with bytes that read as −1, which is what this op gives for a key that is absent."""
    changes = [
        (
            "return torch.bincount(keys, minlength=8) * weight",
            "return torch.isin(torch.arange(8), keys) * (weight + 1) - 1",
        ),
        (', "zeroed": True', ""),
        ("+= weight", "= weight"),
    ]
    assert "in a further run" in gate(op_in(tmp_path, HISTOGRAM, *changes), "plain/UNROLL=1", "4").message


def test_a_template_reads_its_scalars(tmp_path):
    template = """#include "tuner/scalars.h"
#define STEP 1
#include "add_rows.cpp"
template <class T>
struct Loop {
  static bool supports(const int64_t*) { return true; }
  static int64_t workspace(const int64_t*, int) { return 0; }
  static const char* describe(int) { return ""; }
  static int run(const tuner::Call& call) {
    T* const* buffers = reinterpret_cast<T* const*>(call.buffers);
    const long* picks = static_cast<long*>(call.buffers[0]);
    add_rows(buffers[3], buffers[1], picks, buffers[2], tuner::scalar<double>(call, 4), call.dims[0], call.dims[1]);
    return 0;
  }
};
"""
    family = ('"whole": {', '"own": {"template": "loop.hpp", "type": "Loop<{T}>"}, "whole": {')
    assert gate(op_in(tmp_path, FILES | {"loop.hpp": template}, family, dtype="bfloat16"), "own", "5x3x7").ok


def test_source_shows_the_wrapper(tmp_path, cli):
    shown = cli("source", GRID, "--op", write(tmp_path, FILES), "--dtype", "bfloat16", "--target", "sm_90")
    for line in ("#define BLOCK 32", '#include "source/add_rows.cu"', "&add_rows<__nv_bfloat16, 2>"):
        assert line in shown
    assert "#define UNROLL" not in shown
