"""The keys of an op file: their mistakes, size expressions and local modules."""

import pickle
import shutil
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.op_files import FILES, add_rows, binary_of, gate, op_in, publish, write
from tuner.cli import main
from tuner.variants.errors import InputError, OpFileWarning
from tuner.variants.ops.custom.op import read_ops
from tuner.variants.ops.custom.sizes import Size
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target

OUTPUTS = 'OUTPUTS = {"sums": ("rows",)}'
MISTAKES = [
    ('VARYING = ("rows",)', 'VARYING = ("row",)', "line 6: VARYING has an unknown axis 'row': did you mean rows"),
    ('VARYING = ("rows",)', 'VARYING = ("rows")', "line 6: VARYING must be a tuple"),
    ("VARYING =", "VARIYNG =", "line 6: VARIYNG is never used: did you mean VARYING"),
    ('"bfloat16")', '"bflaot16")', "line 7: DTYPES has an unknown dtype 'bflaot16': did you mean bfloat16"),
    ('"bfloat16")', '"int32")', "line 7: DTYPES has an unknown dtype 'int32'"),
    ('("float32", "bfloat16")', "()", "line 7: DTYPES is empty"),
    ("DTYPES =", "DTYPE =", "line 7: DTYPE is never used: did you mean DTYPES"),
    ('"int64"', '"int46"', "line 9: INPUTS['picks']['dtype'] has an unknown dtype 'int46'"),
    ('"dtype": "int64"', '"type": "int64"', "line 9: INPUTS['picks'] has an unknown key 'type': did you mean dtype"),
    ('{"shape": ("rows",), ', "{", "line 9: INPUTS['picks'] needs a shape"),
    ('"scale": float', '"scale": str', "line 10: INPUTS['scale'] must be a tuple of axes and sizes"),
    ('"scale": float', '"scale": "float"', "one of the types float, int and bool"),
    ('"scale": float', '"rows": float', "line 10: INPUTS['rows'] has the name of an axis"),
    ('("choices", "width")', '("choices / 2", "width")', "line 11: INPUTS['table'] has an entry 'choices / 2'"),
    ('("choices", "width")', '("choices", "widht + 1")', "line 11: INPUTS['table'] has an unknown axis 'widht'"),
    ('("choices", "width")', '("choices", 2.0)', "line 11: INPUTS['table'] has an entry 2.0"),
    ('("choices", "width")', '("choices", "1 // 0")', "line 11: INPUTS['table'] has an entry '1 // 0'"),
    ('("choices", "width")', '("choices", "width", 0)', "line 11: INPUTS['table'] has the size 0"),
    ('("choices", "width")', '("choices // 2", "width")', "line 5: AXES has 'choices', which no input has alone or"),
    ('("choices", "width")', '("choices - 9", "width")', "line 11: INPUTS['table'] is (-2, 3) at 5x3x7"),
    ('"mutated": True', '"mutated": "yes"', "line 12: INPUTS['total']['mutated'] must be True or False"),
    ('"mutated": True', '"zeroed": True', "line 12: INPUTS['total'] has an unknown key 'zeroed'"),
    ('"mutated": True', '"mutated": False', "line 12: INPUTS['total'] is changed by the reference"),
    ("total.add_(", "total.add(", "line 21: reference leaves total as it was"),
    (OUTPUTS, 'OUTPUTS = {"total": ("rows",)}', "line 14: OUTPUTS['total'] has the name of an axis or an input"),
    (OUTPUTS, 'OUTPUTS = {"sums": float}', "line 14: OUTPUTS['sums'] must be a tuple"),
    (OUTPUTS, 'OUTPUTS = {f"y{i}": () for i in range(9)}', "line 14: OUTPUTS has more entries than the limit of 8"),
    ('{"sums": ("rows",)}', '{"sums": {"shape": ("rows",), "dtype": "float16"}}', "sums as float32, and OUTPUTS"),
    (OUTPUTS, OUTPUTS + '\nTOLERANCE = {"float16": {}}', "line 15: TOLERANCE has an unknown dtype 'float16'"),
    (OUTPUTS, OUTPUTS + '\nTOLERANCE = {"float32": {"rtol": -1}}', "line 15: TOLERANCE['float32']['rtol'] must"),
    (OUTPUTS, OUTPUTS + '\nTOLERENCE = {"rtol": 1e-6}', "line 15: TOLERENCE is never used"),
    ("def example(", "def make(", "line 10: INPUTS['scale'] is not a floating tensor, so define example(rows,"),
    ("(rows,)), float", "(rows,)).int(), float", "line 17: example returns picks as int32, and INPUTS makes it int64"),
    ("torch.randn(rows, width)", "torch.ones(rows, width).long()", "total as int64, and INPUTS makes it float32"),
    ("float(torch.rand(()))", "torch.rand(())", "scale as a tensor of float32, and INPUTS makes it float"),
    ("float(torch.rand(())), ", "", "line 17: example returns 3 values, and must return picks, scale, table, total"),
    ('"add_rows.cpp"', '"add_row.cpp"', "line 32: FAMILIES['loop']['source'] names"),
    ('"add_rows.cpp"', '"op.py"', "line 32: FAMILIES['loop']['source'] must end in one of"),
    ('"add_rows<{T}>"', '"add_rows<{U}>"', "line 33: FAMILIES['loop']['entry'] has an unknown parameter 'U'"),
    ('"add_rows<{T}>"', '"add_rows; int x"', "line 33: FAMILIES['loop']['entry'] must be the name of a function"),
    ('"add_rows<{T}>"', "7", "line 33: FAMILIES['loop']['entry'] must be text"),
    ('"entry": "add_rows<{T}>",', "", "line 31: FAMILIES['loop'] has 'source', so it needs 'entry' too"),
    ('"scale", "rows"', '"scael", "rows"', "line 34: FAMILIES['loop']['arguments'] has an unknown name 'scael'"),
    ('"scale", "rows"', 'None, "rows"', "line 34: FAMILIES['loop']['arguments'] has None"),
    ('"total", "scale", "rows"', '"scale", "rows"', "line 34: FAMILIES['loop']['arguments'] leaves out total"),
    ("(1, 4)},", '(1, 4)}, "block": 4,', "line 35: FAMILIES['loop']['block'] is for a CUDA kernel"),
    ("(1, 4)},", '(1, 4)}, "flags": (3,),', "line 35: FAMILIES['loop']['flags'] must be a tuple of compiler flags"),
    ("(1, 4)},", '(1, 4)}, "flags": "-O2\\nrule",', "line 35: FAMILIES['loop']['flags'] must be a tuple"),
    ("(1, 4)},", '(1, 4)}, "type": "X",', "line 35: FAMILIES['loop']['type'] does not go with 'source'"),
    ('"grid": lambda rows: (rows,),', "", "line 37: FAMILIES['grid'] is a CUDA kernel, so it needs 'grid'"),
    ("lambda BLOCK: (BLOCK,)", "lambda BLOK: (BLOK,)", "line 42: FAMILIES['grid']['block'] has an unknown argument"),
    ("lambda BLOCK: (BLOCK,)", "(1, 1, 1, 1)", "line 42: FAMILIES['grid']['block'] gives (1, 1, 1, 1), and must"),
    ("lambda rows: (rows,)", "lambda rows: (rows / 2,)", "line 43: FAMILIES['grid']['grid'] gives (2.5,)"),
    ("4 * BLOCK", "BLOCK // 0", "line 44: shared_bytes raised ZeroDivisionError"),
    ('"function": at_once', '"function": at_once, "autotuned": at_once', "line 46: FAMILIES['whole']['autotuned']"),
]


@pytest.mark.parametrize(("old", "new", "said"), MISTAKES, ids=[each[2] for each in MISTAKES])
def test_a_mistake_is_named_with_its_line(tmp_path, old, new, said):
    def use():
        op = add_rows(tmp_path, (old, new))
        op.gate.dry_run(Shape.parse(op.axes, "5x3x7"))
        op.legal(Shape.parse(op.axes, "5x3x7"), get_target("sm_90"))

    with pytest.raises(InputError) as caught:
        use()
    assert said in str(caught.value)
    assert str(caught.value).startswith(f"{tmp_path / 'op.py'}, line ")
    assert "\n" not in str(caught.value)


def test_there_is_an_op_for_each_dtype_and_the_first_is_the_default(tmp_path):
    path = write(tmp_path, FILES, ('("float32", "bfloat16")', '[torch.bfloat16, "Float32"]'), ('"int64"', "torch.long"))
    ops = [pickle.loads(pickle.dumps(op)) for op in read_ops(path)]
    assert [op.signature.input_dtypes for op in ops] == [
        (torch.int64, each, each) for each in (torch.bfloat16, torch.float32)
    ]
    with pytest.raises(InputError, match="add_rows has kernels for float32 and bfloat16 only, not float64"):
        add_rows(tmp_path, dtype="float64")


def test_a_command_prints_a_warning_about_an_op_file_in_one_line(tmp_path, capsys):
    path = write(tmp_path, FILES, ("(1, 4)},", '(1, 4)}, "flags": "-march=native",'))
    assert main(["variants", "--op", str(path), "--shape", "5x3x7"]) == 0
    assert capsys.readouterr().err.startswith(f"tuner: warning: {path}, line 35: FAMILIES['loop']['flags'] has -march")


def test_an_instruction_set_in_the_flags_is_ignored_with_a_warning(tmp_path):
    with pytest.warns(OpFileWarning, match="line 35: .* has -march=none, which is ignored"):
        op = add_rows(tmp_path, ("(1, 4)},", '(1, 4)}, "flags": "-march=none -ffast-math -lm",'))
    assert gate(op, "loop/STEP=1", "5x3x7").ok  # the gate would also notice subnormal numbers being flushed


expressions = st.recursive(
    st.sampled_from(["n", "n", "1", "2", "7"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["+", "-", "*", "//", "%"]), inner)
        | inner.map("-{}".format)
    ),
    max_leaves=6,
)


@given(expressions, st.integers(0, 1000))
def test_a_size_is_what_python_makes_of_it_and_a_line_is_exact(text, n):
    try:
        expected = eval(text, {"n": n})
    except ZeroDivisionError:
        with pytest.raises(InputError):
            Size(text, ["n"]).at({"n": n})
        return
    size = Size(text, ["n"])
    assert size.at({"n": n}) == expected
    assert not size.tells("n", ()) or size.solved("n", expected, {}) == n


def test_an_axis_may_have_the_name_of_a_keyword():
    assert (Size("in", ["in"]).at({"in": 5}), Size("in", ["in"]).solved("in", 5, {})) == (5, 5)


def test_an_axis_is_worked_out_from_an_expression(tmp_path):
    signature = add_rows(tmp_path, ('("choices", "width")', '("2 * (choices + 1) + 1", "width")')).signature

    def shape_with(table_rows):
        return signature.shape_of(torch.zeros(5), torch.zeros(table_rows, 3), torch.zeros(5, 3))

    assert [shape_with(size)["choices"] for size in (3, 5, 23)] == [0, 1, 10]
    for size in (1, 4):
        with pytest.raises(InputError):
            shape_with(size)


WITH_MODULES = {
    "op.py": """\
import torch
import helpers
from kernels.fast import doubled

INTERFACE = 2
NAME = "doubled"
AXES = ("n",)
INPUTS = {"x": ("n",)}
OUTPUTS = {"y": ("n",)}


def reference(x):
    return helpers.FACTOR * x


FAMILIES = {"fast": {"function": doubled}}
""",
    "helpers.py": "FACTOR = 2\n",
    "kernels/fast.py": """\
from . import inner

def doubled(x):
    import helpers
    return inner.times(x, helpers.FACTOR)
""",
    "kernels/inner.py": "def times(x, factor):\n    return x * factor\n",
    "unused.py": "raise SystemExit\n",
}


def test_local_modules_travel_into_the_table_and_stay_private(tmp_path, store, monkeypatch, launches):
    monkeypatch.setitem(sys.modules, "helpers", torch)  # the program's own module of that name
    op = op_in(tmp_path / "ops", WITH_MODULES)
    assert [name for name, _ in op.file.source.modules] == ["helpers.py", "kernels/fast.py", "kernels/inner.py"]
    dispatch = publish(store, op, "fast", "4")
    shutil.rmtree(tmp_path / "ops")
    assert [dispatch.call("doubled", torch.ones(n)).sum() for n in (4, 5)] == [8, 10]
    assert (launches, sys.modules["helpers"], "kernels" in sys.modules) == ([(4,)], torch, False)


def test_a_change_to_a_local_module_makes_a_new_version_unless_it_is_a_comment(tmp_path):
    binary = binary_of(op_in(tmp_path, WITH_MODULES), "fast")
    assert op_in(tmp_path, WITH_MODULES, ("FACTOR = 2", "FACTOR = 2  # twice")).accepts(binary)
    assert not op_in(tmp_path, WITH_MODULES, ("FACTOR = 2", "FACTOR = 3")).accepts(binary)


@pytest.mark.parametrize("mistake", ["FACTOR = 2 // 0", "FACTOR = = 2"])
def test_a_mistake_in_a_local_module_is_named_with_its_file_and_line(tmp_path, mistake):
    with pytest.raises(InputError, match=r"helpers\.py, line 2: (ZeroDivision|Syntax)Error"):
        op_in(tmp_path, WITH_MODULES, ("FACTOR = 2", f"\n{mistake}"))
