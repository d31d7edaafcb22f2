"""Which parameters become macros, and what is said of a clash."""

import pytest

from tests.support.op_files import binary_of, gate, op_in
from tuner.formatting import first_line
from tuner.variants.build.parameters import definitions
from tuner.variants.errors import BuildError
from tuner.variants.spec.plain_function import PlainFunction

FILES = {
    "op.py": """\
INTERFACE, NAME, AXES, INPUTS, OUTPUTS = 2, "twice", ("n",), {"x": ("n",)}, {"y": ("n",)}
reference = lambda x: 2 * x
FAMILIES = {"f": {"source": "twice.cpp", "entry": "twice", "arguments": ("y", "x", "n"), "parameters": {"size": (4,)}}}
""",
    "twice.cpp": """\
#include <vector>
void twice(float* y, const float* x, int n) {
  for (int first = 0; first < n; first += size)
    for (int at = first; at < first + size && at < n; ++at) y[at] = 2 * x[at];
}
""",
}


@pytest.mark.parametrize(
    ("use", "text", "becomes"),
    [
        ("none", "float tile[P];", "macro"),
        ("none", "int P = 3;", "macro"),  # a real clash, because the parameter would change nothing
        ("sizing", "float tile[P]; return P; // int P;", "macro"),
        ("sizing", "switch (n) { case P: x = y & P; z = x == P; }", "macro"),
        ("sizing", "const int P = blockDim.x;", "constant"),
        ("sizing", "int a = 1, P = 2;", "constant"),
        ("sizing", "#ifndef P\nconst int P = 16;\n#endif", "macro"),
        ("passed", "void f(unsigned P) {}", "nothing"),
        ("passed", "void f(int threads) {}", "nothing"),
        ("passed", "void f(int threads) { float tile[P]; }", "macro"),
    ],
)
def test_what_a_parameter_becomes(use, text, becomes):
    plain = PlainFunction((), **({} if use == "none" else {use: frozenset("P")}))
    macros, constants = definitions(plain, {"P": 4}, {"source/k.cu": text})
    assert ("macro" if macros else "constant" if constants else "nothing") == becomes


def test_a_macro_does_not_reach_the_standard_library(tmp_path):
    finding = gate(op_in(tmp_path, FILES), "f/size=4", "10")
    assert finding.ok, finding.message


def test_a_real_clash_names_the_parameter_and_the_line(tmp_path):
    op = op_in(tmp_path, FILES, ("int n) {", "int n) {\n  const int size = 8;"))
    with pytest.raises(BuildError) as caught:
        binary_of(op, "f/size=4")
    assert "The parameter size" in (line := first_line(str(caught.value)))
    assert "twice.cpp:3 declares" in line


def test_a_parameter_of_words_is_passed_as_the_sources_own_name(tmp_path):
    changes = [
        ("#include <vector>", "enum Mode { kHalf = 1, kWhole = 2 };"),
        ("int n)", "int n, Mode mode)"),
        ("2 * x[at]", "mode * x[at]"),
        ('"x", "n"), "parameters": {', '"x", "n", "mode"), "parameters": {"mode": ("kHalf", "kWhole"), '),
    ]
    op = op_in(tmp_path, FILES, *changes)
    assert [gate(op, f"f/size=4,mode={mode}", "10").ok for mode in ("kHalf", "kWhole")] == [False, True]


def test_a_source_with_torchs_headers_is_told_what_it_needs(tmp_path):
    with pytest.raises(BuildError, match=r'^The source includes torch.* "extension": True'):
        binary_of(op_in(tmp_path, FILES, ("<vector>", "<torch/extension.h>")), "f/size=4")
