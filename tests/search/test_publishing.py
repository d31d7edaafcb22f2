"""Publishing never makes a call slower. Times come from the tests' clock."""

from dataclasses import replace

import pytest
import torch

from tests.support.own_ops import planted_op
from tests.support.parts import binary_of, shape
from tests.support.planted import cholesky_with, planted_family
from tests.support.searches import Told, published
from tuner import load_dispatch
from tuner.measure import promotion
from tuner.store.races import RaceLog
from tuner.store.releases import Releases
from tuner.store.trials import TrialLog
from tuner.variants.spec.shape import Shape

NEARBY = (shape("4x44"),)
FAST, SLOW = "delay=1,fault=none", "delay=100,fault=none"


def serving(batch, n):
    torch.set_num_threads(1)
    return load_dispatch().select("cholesky", batch=batch, n=n).variant.rpartition("/")[2]


def races(store, row):
    """Oldest first, each as its reason, its winner and each entrant's first time."""
    return [
        (
            race.reason,
            race.entrants[race.winner].role,
            {each.role: each.samples_us[0][0] for each in race.entrants},
        )
        for race in reversed(RaceLog(store).latest(row.key, 99))
    ]


def test_each_race_is_kept_with_its_samples_and_the_reason_for_its_decision(search, store):
    first = search(delays=(100,)).results[0].row
    search(delays=(100,))
    search(delays=(99, 100))
    last = search(delays=(1, 100)).results[0].row
    assert races(store, last) == [
        ("gain", "finalist", {"baseline": 40_000, "finalist": 100}),
        ("lead", "incumbent", {"baseline": 40_000, "incumbent": 100}),
        ("tie", "incumbent", {"baseline": 40_000, "incumbent": 100, "finalist": 99}),
        ("gain", "finalist", {"baseline": 40_000, "incumbent": 100, "finalist": 1}),
    ]
    made, kept = RaceLog(store).first_and_last(first)
    assert (made.reason, kept.reason, list(kept.heats.values())) == ("gain", "tie", [1, pytest.approx(100 / 99)])
    assert [race.entrants[race.winner].variant for race in RaceLog(store).first_and_last(last)] == [last.variant]


def test_the_nearest_row_races_and_keeps_a_shape_from_a_slower_kernel(search, store):
    search()
    (result,) = search(shapes=NEARBY, delays=(100,)).results
    assert (result.row.shape, result.row.time_us, published(store)) == (NEARBY[0].key, 1, [FAST, FAST])
    assert serving(4, 44) == FAST


def test_a_faster_kernel_takes_a_shape_from_the_nearest_row(search):
    search(delays=(100,))
    search(shapes=NEARBY)
    assert (serving(4, 40), serving(4, 44)) == (SLOW, FAST)


def test_a_winner_of_the_same_run_races_too(search, store, tmp_path):
    family = planted_family(tmp_path / "family", delays=(1, 100))
    rule = replace(family.constraints[0], holds=lambda params, at, target: (params["delay"] == 1) == (at["n"] == 40))
    search(op=cholesky_with(replace(family, constraints=(rule,))), shapes=(shape("4x40"), *NEARBY))
    assert published(store) == [FAST, FAST]


def test_a_nearest_row_that_is_wrong_at_the_shape_loses_it(search, store, tmp_path):
    search()
    (row,) = Releases(store).current().rows
    odd = next(planted_family(tmp_path / "family", ("odd_n",)).variants())
    Releases(store).publish([replace(row, binary=binary_of(odd))])
    search(shapes=(shape("4x41"),), delays=(100,), progress=(told := Told()))
    assert (serving(4, 41), "does not pass here" in told.warnings[0]) == (SLOW, True)
    (race,) = RaceLog(store).latest(row.key._replace(shape=shape("4x41").key), 9)
    assert [(each.role, each.cause in told.warnings[0]) for each in race.dropouts] == [("incumbent", True)]


def test_a_strict_row_races_in_a_relaxed_search(search):
    search()
    assert search(accuracy="relaxed", delays=(100,)).results[0].row.variant.endswith(FAST)


@pytest.mark.parametrize("shapes", [(shape("4x40"),), NEARBY], ids=["its own row", "the nearest row"])
def test_noisy_races_are_repeated_and_then_decide_nothing(search, store, shapes):
    search(delays=(100,))
    report = search(shapes=shapes, delays=(50,), noise=0.8, progress=(told := Told()))
    assert (report.release, report.results, published(store)) == (None, [], [SLOW])
    assert sum("racing" in note for note in told.notes) == promotion.MOST_RACES
    assert "too noisy to decide" in told.warnings[0]
    kept = RaceLog(store).latest(
        Releases(store).current().rows[0].key._replace(shape=shapes[0].key), promotion.MOST_RACES
    )
    assert [(race.reason, bool(race.row_tuned_at)) for race in kept] == [("noise", False)] * 3
    assert search(shapes=shapes, delays=(50,)).release == 2


def test_where_no_row_serves_a_noisy_search_publishes_nothing(search, store):
    assert search(delays=(100,), torch_us=150, noise=0.8).undecided
    assert published(store) == []


def test_a_quiet_race_after_a_noisy_one_decides(search, store, monkeypatch):
    verdicts = iter([False, True])
    monkeypatch.setattr(promotion, "is_conclusive", lambda *_: next(verdicts))
    assert (search().undecided, published(store)) == ([], [FAST])


def test_a_row_that_another_search_publishes_meanwhile_is_not_replaced_unraced(search, store):
    theirs = search(publish=False).results[0].row

    class Overtaken(Told):
        def note(self, text):
            if "racing" in text:
                Releases(store).publish([theirs])

    assert search(delays=(100,), progress=Overtaken()).release is None
    assert published(store) == [FAST]


def test_kernels_that_would_win_by_a_trick_are_not_published(search, store, tmp_path):
    op = planted_op(tmp_path, "one_buffer", "cached_by_one_input", "ignores_the_bias", "plain_and_slow")
    search(op=op, shapes=(Shape.parse(op.axes, "8x16"),))
    failed = {trial.params["way"] for trial in TrialLog(store).find(outcome="wrong")}
    assert (failed, published(store)) == (
        {"one_buffer", "cached_by_one_input", "ignores_the_bias"},
        ["way=plain_and_slow"],
    )
