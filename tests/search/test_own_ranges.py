"""Ranges on the VARYING axes of a user's op."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.op_files import op_in
from tests.support.searches import Told
from tuner import load_dispatch
from tuner.search.planning.ranges import RangePlan
from tuner.variants.errors import InputError
from tuner.variants.ops.custom.range_shapes import shapes_towards
from tuner.variants.spec.shape import Axes, Shape
from tuner.variants.spec.shape_range import parse_shape_or_range

DOUBLED = {
    "op.py": """\
import os
import torch

INTERFACE = 2
NAME = "doubled"
AXES = ("rows", "width")
VARYING = ("rows",)
INPUTS = {"x": ("rows", "width")}
OUTPUTS = {"y": ("rows", "width")}


def reference(x):
    return 2 * x


def in_steps(x, step):
    os.environ["STATED_TIME_US"] = str(100 // step)
    y = 2 * x
    y[len(x) - len(x) % step :] = 0
    return y


FAMILIES = {"steps": {"function": in_steps, "parameters": {"step": (1, 2)}}}
"""
}
EVEN_ONLY = ("(1, 2)}", '(1, 2)}, "constraints": {"whole steps": lambda rows, step: rows % step == 0}')


@pytest.fixture
def tuned(search, tmp_path):
    def run(text, *changes):
        op, told = op_in(tmp_path / "op", DOUBLED, *changes), Told()
        report = search(op=op, shapes=(parse_shape_or_range(op.axes, text),), trials=3, progress=told)
        rows = [(each.row.variant.rpartition("=")[2], each.row.serves["rows"]) for each in report.results]
        return rows, " ".join(told.warnings)

    return run


def steps_at(sizes):
    dispatch = load_dispatch()
    return [dispatch.select("doubled", rows=rows, width=3).variant.rpartition("=")[2] for rows in sizes]


def test_a_variant_that_is_wrong_at_odd_sizes_gives_way_in_a_range(tuned):
    rows, warnings = tuned("32..64x3")
    assert rows == [("1", (32, 128))]
    assert "step=2 may not serve" in warnings


def test_at_a_single_shape_it_serves_that_shape_alone(tuned):
    rows, warnings = tuned("64x3")
    assert (rows, steps_at([63, 64, 66])) == ([("2", (64, 64))], ["reference", "2", "reference"])
    assert "on the input at 33x3" in warnings
    tuned("32..64x3")  # it stays the fastest at 64, so the rest of the range needs another row
    assert steps_at([33, 63, 64]) == ["1", "1", "2"]


def test_a_row_serves_only_where_its_constraints_hold_and_the_range_gets_another_row(tuned):
    rows, warnings = tuned("32..64x3", EVEN_ONLY)
    assert (rows, warnings) == ([("2", (32, 128)), ("1", (31, 126))], "")
    assert steps_at([33, 63, 64]) == ["1", "1", "2"]


def test_an_end_that_the_op_file_cannot_make_is_left_out(tuned):
    rows, warnings = tuned("9x3", ("    return 2 * x\n", "    assert len(x) < 12\n    return 2 * x\n"))
    assert rows == [("1", (4, 9))]
    assert "line 13: reference, given float64, raised AssertionError" in warnings


def test_an_axis_that_does_not_vary_takes_no_range(tmp_path):
    op = op_in(tmp_path, DOUBLED)
    with pytest.raises(InputError, match="or name width in VARYING"):
        RangePlan(op, parse_shape_or_range(op.axes, "4x1..8"))


@given(st.lists(st.integers(2, 10**6), min_size=1, max_size=3), st.sampled_from([1, 2, 3, 128]), st.booleans())
def test_the_checked_shapes_are_supported_and_reach_the_last_supported_size(tuned_sizes, step, upwards):
    def shape(factor):
        return Shape(Axes("abc"[: len(tuned_sizes)]), tuple(int(size * step * factor) for size in tuned_sizes))

    def supports(each):
        return all(size % step == 0 for size in each.sizes)

    end, other_end = (shape(2), shape(0.5)) if upwards else (shape(0.5), shape(2))
    shapes = shapes_towards(shape(1), end, other_end, supports)
    assert all(map(supports, shapes))
    for axis in end:
        sizes = {each[axis] for each in shapes}
        assert shape(0.5)[axis] <= min(sizes) <= max(sizes) <= shape(2)[axis]
        assert any(abs(size - end[axis]) < step for size in sizes)
        assert step > 1 or tuned_sizes[0] < 8 or axis != "a" or {size % 2 for size in sizes} == {0, 1}
