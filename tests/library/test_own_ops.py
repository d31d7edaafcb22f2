from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.library.parts import BAD_ARGUMENT, NO_ROW, OK, Exported, checked_row
from tests.support.op_files import add_rows, op_in

NAME = "tuned_add_rows_f32"
# The kernel keeps a workspace, needs its alignment, and adds to its output.
DEMANDING = (
    ('{"sums": ("rows",)}', '{"sums": {"shape": ("rows",), "zeroed": True}}'),
    ("    float sum = 0;\n    for (int first", "    static volatile float sum;\n    sum = 0;\n    for (int first"),
    ("    sums[row] = sum;", "    sums[row] += (long(table) | long(total)) % 16 || long(sums) % 64 ? -1 : sum;"),
    ('{"STEP": (1, 4)},', '{"STEP": (1, 4)}, "constraints": {"whole": lambda rows, STEP: rows % STEP == 0},'),
)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    op = add_rows(tmp_path_factory.mktemp("op"), *DEMANDING)
    return Exported([checked_row(op, "loop/STEP=4", "400x33x5"), checked_row(op, "whole/", "400x7x5")])


def check_call(library, rows, offset=0):
    def placed(x):
        return torch.empty(x.numel() + offset)[offset:].view_as(x).copy_(x)

    picks, table, total = torch.randint(5, (rows,)), placed(torch.randn(5, 33)), placed(torch.randn(rows, 33))
    sums, expected = placed(torch.ones(rows)), total + 0.5 * table[picks]
    assert library(NAME, rows, 33, 5, picks, 0.5, table, total, sums) == OK, library.message()
    torch.testing.assert_close((total, sums), (expected, expected.sum(1)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("offset", [0, 1, 4])
@pytest.mark.parametrize("rows", [200, 400, 604])
def test_a_users_kernel_is_right_over_its_range_at_any_address(library, rows, offset):
    check_call(library, rows, offset)


def test_calls_from_several_threads_do_not_share_its_workspace(library):
    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(lambda _: check_call(library, 800), range(100)))) == 100


def test_a_row_serves_only_where_its_constraints_hold(library):
    assert [rows for rows in range(1, 900) if library.select(NAME, rows, 33, 5)] == list(range(200, 801, 4))


def test_a_mutated_input_may_not_overlap_another(library):
    picks, total, sums = torch.zeros(400, dtype=torch.int64), torch.zeros(400, 33), torch.zeros(400)
    assert library(NAME, 400, 33, 5, picks, 0.5, total[7:], total, sums) == BAD_ARGUMENT
    assert library(NAME, 400, 7, 5, picks, 0.5, total[7:], total, sums) == NO_ROW


def test_a_python_kernel_is_left_out(library):
    assert [(row.variant, why) for row, why in library.made.left_out.items()] == [
        ("add_rows/whole/", "its kernel needs Python")
    ]


def test_the_header_describes_each_parameter(library):
    assert library.comments(NAME) == [
        *("rows", "width", "choices", "picks: rows; read", "scale", "table: choices x width; read"),
        *("total: rows x width; read and written", "sums: rows; written"),
    ]


@pytest.mark.full
def test_a_constraint_that_cannot_be_restated_narrows_its_row(tmp_path):
    rule = '{"STEP": (1, 4)}, "constraints": {"sparse": lambda rows: rows.bit_count() < 5},'
    row = checked_row(add_rows(tmp_path, ('{"STEP": (1, 4)},', rule)), "loop/STEP=1", "400x33x5")
    library = Exported([row])
    served = [rows for rows in range(1, 900) if library.select(NAME, rows, 33, 5)]
    assert 400 in served
    assert all(rows.bit_count() < 5 for rows in served)
    assert list(library.made.narrowed) == [row]


SHIFTED = {
    "op.py": """\
INTERFACE = 2
NAME = "shifted"
AXES = ("N",)
VARYING = ("N",)
INPUTS = {"x": ("N",), "shift": {"shape": ("N",), "optional": True}}
OUTPUTS = {"y": ("N",)}
reference = lambda x, shift: x if shift is None else x + shift
FAMILIES = {
    "loop": {"source": "k.c", "entry": "f", "arguments": ("y", "x", "shift", "t", "N"), "scratch": {"t": lambda N: N}}
}
""",
    "k.c": """\
void f(float* y, float* x, float* shift, float* t, int n) {
  for (int i = 0; i < n; ++i) t[i] = x[i] + (shift ? shift[i] : 0);
  for (int i = 0; i < n; ++i) y[i] = t[i];
}
""",
}


def test_a_kernel_gets_scratch_memory_and_may_lack_an_optional_input(tmp_path):
    library = Exported([checked_row(op_in(tmp_path, SHIFTED), "loop/", "1000")])
    x, shift, y = torch.randn(3, 1776)
    for given, expected in ((shift, x + shift), (None, x)):
        assert library("tuned_shifted_f32", 1776, x, given, y) == OK, library.message()
        assert torch.equal(y, expected)
    assert not library.made.narrowed
