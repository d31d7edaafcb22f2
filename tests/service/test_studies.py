"""What the plots of a study hold."""

import itertools
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.made_up_store import (
    LUCKY,
    TIED,
    TWO_FAMILIES,
    WINNER,
    add_trials,
    id_of,
    row_of,
    trial_of,
    two_families,
)
from tuner.service.pages import overview
from tuner.service.pages.charts import count_axis, log_axis
from tuner.service.pages.importance import fit
from tuner.service.pages.studies import StudyView
from tuner.store.releases import Releases
from tuner.store.table import Table
from tuner.store.trials import Finding, Outcome
from tuner.values import Sizes
from tuner.variants.ops.catalog import ORDER_NAMES
from tuner.variants.ops.registry import OPS


def labels(plot, style=None):
    return [dot.label for dot in plot.dots if style in (None, dot.style)]


def test_a_sample_of_many_trials_still_has_the_winner_and_the_fastest(store):
    add_trials(store, two_families())
    study = StudyView(store, TWO_FAMILIES, Table((row_of(TWO_FAMILIES, WINNER, 101, 909),)), most=5)
    for plot in (study.families, *study.ranking.plots, *study.plots):
        assert (len(plot.dots) < 25, len(labels(plot, "winner"))) == (True, 1)
        assert f"{LUCKY}: 90.0 µs" in labels(plot)
    assert (study.trials, study.is_sampled, study.plots[0].line[-1]) == (261, True, (261, 90))


def test_only_a_variants_latest_trial_is_compared_and_a_winner_from_elsewhere_is_marked(store):
    one, two, three, foreign = (id_of(TIED, "packed", tile=tile) for tile in (1, 2, 3, 4))
    trials = [trial_of(TIED, variant, time) for variant, time in ((one, 10), (two, 20), (three, 5), (one, 30))]
    add_trials(store, [*trials, replace(trials[2], finding=Finding(Outcome.CRASH))])
    study = StudyView(store, TIED, Table((row_of(TIED, foreign, 15, 90),)), most=99)
    assert labels(study.families) == [f"the live winner, {foreign}: 15.0 µs", f"{two}: 20.0 µs", f"{one}: 30.0 µs"]
    assert (study.winner_has_trial, bool(study.ranking.why_not), study.failed) == (False, True, 1)


@pytest.mark.parametrize("seed", range(20))
def test_a_parameter_that_only_goes_along_with_the_deciding_one_ranks_below_it(seed):
    """As under a sampler, `follower` mostly has the value of `decider`. `many` has few trials for each value."""
    draw = random.Random(seed)
    deciders = [draw.randrange(3) for _ in range(40)]
    points = [
        {
            "many": draw.randrange(20),
            "follower": each if draw.random() < 0.6 else draw.randrange(3),
            "decider": each,
            "fixed": 1,
        }
        for each in deciders
    ]
    shares = fit(points, [1.3**each * draw.lognormvariate(0, 0.05) for each in deciders]).shares
    assert (next(iter(shares)), shares["decider"] > 0.7, "fixed" in shares) == ("decider", True, False)
    assert sum(shares.values()) == pytest.approx(1)


def test_the_pages_name_the_storage_orders_that_each_op_is_raced_in():
    raced = {op.name: op.signature for op in OPS if len(op.signature.storage_orders) > 1}
    assert {name: len(each.storage_orders) for name, each in raced.items()} == {
        name: len(names) for name, names in ORDER_NAMES.items()
    }
    for name, (first, *others) in ORDER_NAMES.items():
        declared = raced[name].declared
        assert others[1:] or declared.inputs[declared.raced_in_both_orders[0]].column_major == (first == "column-major")


def test_equal_times_make_no_parameter_important():
    points = [{"a": a, "b": b} for a, b in itertools.product((1, 2, 3), "xy")]
    assert fit(points, [0.7] * 6).shares == {"a": 0, "b": 0}


def test_an_op_with_many_rows_does_not_crowd_out_the_others(store, monkeypatch):
    settings = [replace(TWO_FAMILIES, shape=Sizes({"batch": 1, "n": n})) for n in range(1, 9)]
    Releases(store).publish([row_of(each, WINNER, 1, 2) for each in (TIED, *settings)])
    add_trials(store, [trial_of(each, WINNER, 1) for each in (TIED, *settings)])
    monkeypatch.setattr(overview, "MOST_LISTED", 4)
    view = overview.Overview(store, live=True)
    assert ([len(group) for group in view.groups], view.unlisted) == ([3, 1], 5)
    assert [each.first_id for each in view.shown] == [9, 8, 7, 1]


@given(st.lists(st.floats(1e-3, 1e12), min_size=1, max_size=5), st.integers(1, 10**6), st.integers(0, 2000))
def test_axes_hold_their_values_and_have_a_few_ticks(values, first, more):
    for axis, held in (
        (log_axis("", values, str), values),
        (count_axis("", first, first + more), [first, first + more]),
    ):
        assert 1 <= len(axis.ticks) <= 9
        assert all(axis.low <= value <= axis.high for value in (*held, *(tick for tick, _ in axis.ticks)))
