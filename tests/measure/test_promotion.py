import numpy as np
import pytest

from tuner.measure.promotion import BASELINE, is_conclusive, winner
from tuner.measure.timing import FEWEST_ROUNDS, MOST_ROUNDS

INCUMBENT = 1


@pytest.fixture
def _any_spread_decides():
    """Here the tests state the noise."""


def share_replaced(times, rounds, runs=2000):
    """3% noise, and one sample in twenty up to three times too slow."""
    random, size = np.random.default_rng(0), (runs, len(times), rounds)
    samples = np.array(times)[:, None] * random.lognormal(0, 0.03, size)
    samples *= np.where(random.random(size) < 0.05, random.uniform(1.2, 3, size), 1)
    return np.mean([winner(run.tolist(), INCUMBENT) != INCUMBENT for run in samples])


@pytest.mark.parametrize("rounds", [FEWEST_ROUNDS, MOST_ROUNDS])
@pytest.mark.parametrize("challengers", [1, 3])
def test_equal_challengers_seldom_replace_the_incumbent(rounds, challengers):
    assert share_replaced([3, 1, *[1] * challengers], rounds) < 0.05


@pytest.mark.parametrize("rounds", [FEWEST_ROUNDS, MOST_ROUNDS])
@pytest.mark.parametrize("others", [0, 2])
def test_a_challenger_a_tenth_faster_does(rounds, others):
    assert share_replaced([3, 1, 1 / 1.1, *[1] * others], rounds) > 0.95


@pytest.mark.parametrize(
    ("times", "incumbent", "expected"),
    [
        ([1], BASELINE, BASELINE),
        ([1, 0.99], BASELINE, BASELINE),
        ([1, 0.9, 0.8], BASELINE, 2),
        ([1, 0.5, 0.495], 1, 1),
        ([1, 1.5], 1, BASELINE),
        ([1, 1.5, 1.2], 1, BASELINE),
        ([1, 1.5, 0.99], 1, BASELINE),
        ([1, 1.015, 0.99], 1, 1),
    ],
)
def test_the_margin_holds_and_torch_always_competes(times, incumbent, expected):
    assert winner([[time] * FEWEST_ROUNDS for time in times], incumbent) == expected


def test_winning_most_rounds_is_not_enough_if_the_median_is_worse():
    ours, torch = [1] * 9 + [5] * 11, [1.1] * 9 + [2] * 2 + [5.5] * 9
    assert winner([torch, ours]) == BASELINE


def noisy(time):
    return [time * factor for factor in (0.5, 1, 1, 2.5)] * 5


@pytest.mark.parametrize(
    ("samples", "incumbent", "expected"),
    [
        ([[1] * 20, [0.9] * 20], BASELINE, True),
        ([[1] * 20, [1] * 20], BASELINE, True),
        ([noisy(1), noisy(0.5)], BASELINE, False),
        ([[1] * 20, noisy(1)], BASELINE, False),
        ([noisy(100), noisy(1)], BASELINE, True),
        ([noisy(100), [1] * 20, [0.9] * 20], 1, True),
        ([[100] * 20, noisy(1), [0.4] * 20], 1, False),
        ([[1] * 20, [0.5] * 20, noisy(2)], BASELINE, True),
    ],
)
def test_noise_that_could_explain_the_result_makes_a_race_inconclusive(samples, incumbent, expected):
    assert is_conclusive(samples, winner(samples, incumbent), incumbent) == expected
