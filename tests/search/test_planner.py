"""What the planner chooses to tune. The results that it is told of are made up."""

import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.own_ops import own_op
from tests.support.parts import CHOLESKY, row_for, shape
from tuner.search.planning.planner import Named, Planner, TimeSpent
from tuner.search.planning.ranges import RangePlan
from tuner.search.planning.shapes import gather
from tuner.search.request import Result
from tuner.store.rows import Serves
from tuner.variants.errors import InputError
from tuner.variants.load.devices import Device
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.shape_range import ShapeRange, parse_shape_or_range, parse_shapes_and_ranges
from tuner.workers.device_kind import DeviceKind

DEVICE_KIND = DeviceKind(replace(Device().fingerprint(), threads=1), "a compiler", "torch", 1 << 34)
SOLVE = get_op("solve_triangular", "float64")


@pytest.fixture(scope="module")
def tuned():
    """Works through a plan. `winner` names the kernel that wins at a shape, and it is `speedup` times torch."""
    template = row_for(threads=1)

    def work(named=(), recorded=(), rows=(), winner=lambda shape: "one", speedup=5, slowdowns=None, **options):
        rows, order = list(rows), []
        planner = Planner(DEVICE_KIND, "strict", rows, named, recorded, **options)
        while task := planner.take():
            op, costs = task.op, task.op.costs
            row = replace(template, op=op.name, dtype=op.precision.name, shape=task.shape.key, time_us=1)
            serves = Serves(costs.served_ranges(*costs.range_ends(task.shape)))
            rows.append(replace(row, serves=serves, variant=winner(task.shape), baseline_us=speedup))
            planner.finish(task, Result(task.shape, rows[-1], True, 1, 0, 0, slowdowns or {}), rows)
            order.append(str(task.shape))
        work.rows = rows
        return order

    return work


def spent(times_us, op=CHOLESKY):
    return [TimeSpent(op, Shape.parse(op.axes, text), time_us) for text, time_us in times_us.items()]


def named(text, op=CHOLESKY):
    return [Named(op, each) for each in parse_shapes_and_ranges(op.axes, text)]


TEN = {f"{200 + 30 * step}x{28 + step}": 100 for step in range(10)}


def test_ten_shapes_that_one_row_covers_get_one_search(tuned):
    assert len(tuned(recorded=spent(TEN))) == 1
    assert tuned(recorded=spent(TEN | {"290x31": 10_000})) == ["290x31"]
    assert tuned(named("300x33"), spent(TEN)) == ["300x33"]


def test_the_dozens_of_products_in_a_transformer_get_few_searches(tuned):
    """Each linear layer has three products in a step, and here the batches have five lengths."""
    layers, times_us = [(256, 768), (256, 256), (256, 1024), (1024, 256)], {}
    for length in (96, 104, 112, 120, 128):
        sizes = [(1, *each) for i, o in layers for each in ((8 * length, o, i), (8 * length, i, o), (o, i, 8 * length))]
        sizes += [(32, length, length, 64), (32, length, 64, length)]
        times_us |= {"x".join(map(str, each)): math.prod(each) for each in sizes}
    searches = tuned(recorded=spent(times_us, get_op("matmul")), speedup=2)
    assert (len(times_us) >= 50, len(searches) <= 9) == (True, True), searches


def test_named_shapes_each_get_their_own_in_order(tuned):
    assert tuned(named(" ".join(TEN))) == list(TEN)


def test_shapes_that_the_row_turns_out_not_to_serve_are_tuned_too(tuned):
    assert sorted(tuned(recorded=spent(TEN), speedup=1.1)) == sorted(TEN)


def test_the_most_time_that_can_still_be_saved_goes_first_across_ops(tuned):
    recorded = [*spent({"8x500": 1000, "64x16": 300}), *spent({"9x9x9": 500}, SOLVE)]
    assert tuned(recorded=recorded) == ["8x500", "9x9x9", "64x16"]
    tuned(named("8x500"))
    rows = tuned.rows
    assert tuned(recorded=recorded, rows=rows) == ["9x9x9", "64x16", "8x500"]
    assert tuned(recorded=recorded, rows=rows, negligible_us=100) == ["9x9x9", "64x16"]


def test_a_batch_too_big_to_check_is_tuned_at_a_smaller_one(tuned):
    (smaller,) = map(shape, tuned(recorded=spent({"1000000x64": 1})))
    assert (smaller["n"], DEVICE_KIND.memory / 4 < CHOLESKY.costs.memory(smaller) < DEVICE_KIND.memory) == (64, True)


@pytest.mark.parametrize(
    ("winner", "expected"),
    [
        (lambda at: "one", [4096, 1]),
        (lambda at: str(at["batch"] > 3), [4096, 1, 64, 8]),
        (lambda at: str(at["batch"] > 1000), [4096, 1, 64, 512]),
        (lambda at: str(at), [4096, 1, 64, 512, 8]),
    ],
    ids=["never", "low", "high", "everywhere"],
)
def test_a_range_is_split_where_the_winner_changes(tuned, winner, expected):
    assert tuned(named("1..4096x32"), winner=winner) == [f"{batch}x32" for batch in expected]


@pytest.mark.parametrize(("slowdown", "rows"), [(1.02, 2), (1.2, 4)])
def test_a_range_is_not_split_between_winners_that_are_as_good(tuned, slowdown, rows):
    slowdowns = {"False": slowdown, "True": slowdown}
    assert len(tuned(named("1..4096x32"), winner=lambda at: str(at["batch"] > 3), slowdowns=slowdowns)) == rows


SPANS = st.lists(st.integers(1, 300), min_size=2, max_size=2).map(sorted)


@given(spans=st.tuples(SPANS, SPANS, SPANS), data=st.data())
def test_the_first_shapes_cover_every_shape_of_a_range(spans, data):
    low, high = (Shape(SOLVE.axes, sizes) for sizes in zip(*spans, strict=True))
    inside = Shape(SOLVE.axes, tuple(data.draw(st.integers(*span)) for span in spans))
    first = RangePlan(SOLVE, ShapeRange(low, high)).first_shapes
    assert any(SOLVE.costs.would_cover(each, inside) for each in first)
    assert all(low[axis] <= each[axis] <= high[axis] for each in first for axis in SOLVE.axes)
    assert len({each["n"] for each in first}) <= math.log2(high["n"] / low["n"]) + 2


@pytest.mark.parametrize("text", ["1..4096x32", "1 .. 4096 X 32", "1…4096×32..32", "n=32, batch=1...4096"])
def test_ranges_as_people_write_them(text):
    assert str(parse_shape_or_range(CHOLESKY.axes, text)) == "1..4096x32"


@pytest.mark.parametrize("text", ["1..4096x32", "1..4096,32", "1..4096 32", "n;batch\n32;1..4096"])
def test_ranges_in_a_list_of_shapes(tmp_path, text):
    (tmp_path / "list").write_text(text)
    assert list(map(str, gather(CHOLESKY, [], [tmp_path / "list"], [], pytest.fail))) == ["1..4096x32"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("9..2x32", "smaller batch first"),
        ("0..2x32", "batch must be a whole number from 1"),
        ("1..x32", "is not batch x n"),
        ("1..2..3x32", "is not batch x n"),
        ("1..2x3 1..2x4", "more than one"),
    ],
)
def test_a_bad_range_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_shape_or_range(CHOLESKY.axes, text)


def test_a_range_that_rows_cannot_cover_is_refused_before_anything_starts(cli, store, tmp_path):
    own_op(tmp_path)
    assert "list the sizes" in cli("search", "--op", tmp_path / "scaled.py", "--shape", "1..9x8", status=2)
    assert "limit of 200" in cli("search", "--op", SOLVE.name, "--shape", "1..999x1..99999x1..99999", status=2)
    assert "takes single shapes" in cli("bench", "--shape", "1..9x8", status=2)
    assert not store.exists()
