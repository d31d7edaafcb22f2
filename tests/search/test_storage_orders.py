"""An op with two storage orders is raced in both, and an order that loses is left to torch."""

from dataclasses import dataclass, replace

import pytest
import torch

from tests.support.clocks import is_baseline, is_probe
from tests.support.dense import variant_of
from tests.support.products import plain_op, product_shape
from tuner.measure.storage_orders import offers
from tuner.search.run import search_on
from tuner.store.releases import Releases
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.family import Constraint, family_of
from tuner.variants.spec.shape import Shape

OP = get_op("cholesky_inverse", "float64")
SHAPE = Shape.parse(OP.axes, "3x20")


@dataclass
class ClockByOrder:
    """torch takes 100 µs, and a kernel the time given for the order of the factor."""

    by_columns: float
    by_rows: float

    def __call__(self, device):
        return self.sample

    def sample(self, call, repeats):
        call()
        return (
            100
            if is_baseline(call) or is_probe(call)
            else self.by_rows
            if call.args[-1].is_contiguous()
            else self.by_columns
        )


@pytest.fixture
def orders_after(pool, request_for, store):
    variant = variant_of(OP.name, "packed", torch.float64)
    only = Constraint("not in this test", lambda params, shape, target: params == variant.params)
    op = replace(OP, families=(replace(family_of(variant), constraints=(only,)), family_of(OP.baseline_variant)))

    def search(*times):
        search_on(pool, replace(request_for(op=op, shapes=(SHAPE,)), clock_for=ClockByOrder(*times)), pool.progress)
        (row,) = Releases(store).current().rows
        assert row.dtype == "float64"
        return row.serves.get("storage_order", "both") if row.binary else "neither"

    return search


def test_each_search_gives_the_kernel_the_orders_in_which_it_wins(orders_after):
    found = [orders_after(*times) for times in ((10, 200), (10, 10), (10, 100), (200, 10), (200, 200))]
    assert found == [(0, 0), "both", "both", (1, 1), "neither"]


@dataclass
class ClockByLayout:
    """torch takes 100 µs, and a kernel the time given for NN, NT, TN or TT."""

    times: tuple[float, ...]

    def __call__(self, device):
        return self.sample

    def sample(self, call, repeats):
        call()
        return (
            100
            if is_baseline(call) or is_probe(call)
            else self.times[plain_op().signature.storage_order(*call.args[-2:])]
        )


def test_a_product_serves_the_layouts_in_which_it_wins(pool, request_for, store):
    request = request_for(op=plain_op(), shapes=(product_shape("1x6x7x8"),))
    search_on(pool, replace(request, clock_for=ClockByLayout((20, 50, 200, 10))), pool.progress)
    (row,) = Releases(store).current().rows
    assert (row.serves["storage_order"], row.serves["gain by order"]) == ((0, 1, 3), (100, 40, 10, 200))
    assert [row.serves[axis] for axis in "mnk"] == [(5, 13), (5, 15), (5, 17)]


def test_a_kernel_that_would_slow_one_order_has_no_lead_over_the_incumbent():
    def race(*times):
        return [(time,) * 20 for time in times]

    _, incumbent, lopsided, better = offers([race(100, 50, 5, 40), race(100, 50, 60, 50)], 1, (0, 1))
    assert (lopsided.overall, better.overall[0] < incumbent.overall[0]) == (incumbent.overall, True)
