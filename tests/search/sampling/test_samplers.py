import itertools
import math
import statistics
from dataclasses import replace

import numpy as np
import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner.cli.options import SAMPLERS as OFFERED
from tuner.search.sampling.proposer import Proposer
from tuner.search.sampling.samplers import SAMPLERS
from tuner.search.sampling.space import Prior, Space
from tuner.search.sampling.strategy import GUIDED_FORM, PRIOR_FORM, Strategy, standard_logs
from tuner.search.sampling.surrogate import PLAIN, Distances, Surrogate

# Two families with a constraint each. The best point is in the second, and large products fail.
POINTS = [{"family": "flat", "x": x, "y": y} for x, y in itertools.product(range(1, 13), repeat=2) if x != y] + [
    {"family": "deep", "x": x, "y": y, "z": z, "mode": mode}
    for x, y, z, mode in itertools.product(range(1, 13), range(1, 13), range(1, 7), "abc")
    if x + y > 3
]
SPACE = Space.of(POINTS)


def time_of(point):
    if point["x"] * point["y"] > 60:
        return None
    return (
        1
        + abs(point["x"] - 9) / 4
        + abs(point["y"] - 3) / 4
        + abs(point.get("z", 0) - 5) / 3
        + (point.get("mode") != "b") / 2
    )


def tried(sampler, count, seed, **options):
    proposer, times = Proposer(SPACE, sampler, seed, **options), []
    for _ in range(count):
        row = proposer.ask()
        times.append(time_of(POINTS[row]))
        proposer.tell(row, times[-1])
    return times


def mean_best(sampler, count, **options):
    return statistics.fmean(min(filter(None, tried(sampler, count, seed, **options))) for seed in range(8))


def prior_from(timer):
    points = POINTS[::23]
    # It lacks one of our parameters, and has one that we lack.
    return Prior(
        [{**{k: v for k, v in each.items() if k != "z"}, "other": 1} for each in points], list(map(timer, points))
    )


def test_the_command_offers_every_sampler():
    assert tuple(SAMPLERS) == OFFERED


@pytest.mark.parametrize("sampler", SAMPLERS)
@settings(max_examples=25)
@given(
    rows=st.lists(st.integers(0, len(POINTS) - 1), min_size=1, max_size=30, unique=True),
    times=st.lists(st.none() | st.floats(1e-3, 1e6), min_size=30, max_size=30),
    pending=st.integers(1, 12),
    recalled=st.integers(0, 5),
    guided=st.booleans(),
)
def test_each_point_is_proposed_once_and_then_none(sampler, rows, times, pending, recalled, guided):
    priors = [Prior(POINTS[:30], times)] if guided else []
    proposer, seen = Proposer(Space.of([POINTS[row] for row in rows]), sampler, 0, [0, 0], priors), []
    for row in range(min(recalled, len(rows))):
        proposer.recall(row, times[row])
        seen.append(row)
    while asked := [row for row in (proposer.ask() for _ in range(pending)) if row is not None]:
        for row in reversed(asked):
            proposer.tell(row, times[row])
        seen += asked
    assert sorted(seen) == list(range(len(rows)))


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_seed_fixes_the_run(sampler):
    assert tried(sampler, 20, 1) == tried(sampler, 20, 1) != tried(sampler, 20, 2)


def test_ours_finds_in_40_trials_what_random_does_not_in_160():
    assert mean_best("gp", 40) < 1.1 < mean_best("random", 160)


def test_failures_are_avoided():
    def failures(sampler):
        return sum(tried(sampler, 50, seed)[10:].count(None) for seed in range(4))

    assert failures("gp") < failures("random") / 3


def test_a_good_prior_helps_and_a_backwards_one_is_overcome():
    assert mean_best("gp", 10, priors=[prior_from(time_of)]) < mean_best("gp", 10) - 0.3
    assert mean_best("gp", 60, priors=[prior_from(lambda point: 1 / (time_of(point) or math.inf) + 0.01)]) < 1.1


def test_the_first_start_comes_first_and_then_starts_alternate_with_suggestions():
    priors = [prior_from(time_of)]
    suggested = Strategy(SPACE, np.random.default_rng(0), priors).suggestions
    proposer = Proposer(SPACE, "gp", 0, [7, 8], priors)
    assert [proposer.ask() for _ in range(5)] == [7, suggested[0], 8, suggested[1], suggested[2]]


def test_four_priors_of_six_trials_each_help_the_first_trials():
    samples = np.random.default_rng(0).choice(len(POINTS), (4, 6))
    priors = [Prior([POINTS[row] for row in rows], [time_of(POINTS[row]) for row in rows]) for rows in samples]
    assert mean_best("gp", 8, priors=priors) < mean_best("gp", 8)


@pytest.mark.parametrize("times", [[3.0, math.inf], [3.0, 3.0, math.inf], [3.0, 90.0, math.inf]])
def test_a_failure_in_a_prior_is_as_bad_as_any_time_and_worse_than_the_best(times):
    values = standard_logs(np.array(times))
    assert values[-1] == values.max() > values[0] + 1


def test_main_effects_carry_a_level_over_to_distant_points():
    space = Space.of([dict(enumerate(bits)) for bits in itertools.product("ab", repeat=8)])
    distances, last = Distances(space), len(space) - 1

    def gap(form):
        # The two trials differ only in the last parameter, and in every other from the two points asked about.
        model, none = Surrogate(distances, centre=distances.centre + 3, form=form), np.zeros((2, 0))
        mean, _ = model.predict(space.codes[:, :2], none, np.array([-1.0, 1.0]), space.codes[:, last - 1 :], none)
        return mean[1] - mean[0]

    assert gap(PLAIN) < 0.01 < 0.2 < gap(PRIOR_FORM)


def test_pending_trials_push_proposals_apart(monkeypatch):
    def spread():
        total = 0
        for seed in range(6):
            proposer = Proposer(SPACE, "gp", seed)
            for _ in range(12):
                row = proposer.ask()
                proposer.tell(row, time_of(POINTS[row]))
            asked = [proposer.ask() for _ in range(6)]
            total += sum(abs(SPACE.codes[:, a] - SPACE.codes[:, b]).sum() for a, b in itertools.combinations(asked, 2))
        return total

    aware, improve = spread(), Strategy._most_promising_row
    monkeypatch.setattr(
        Strategy,
        "_most_promising_row",
        lambda self, seen, free: improve(self, replace(seen, pending=seen.pending[:0]), free),
    )
    assert aware > spread()


@pytest.mark.parametrize("form", [PLAIN, GUIDED_FORM])
def test_a_pending_point_is_no_longer_uncertain_and_moves_no_mean(form):
    model, done, values = Surrogate(Distances(SPACE), form=form), [0, 500, 1000], np.array([1.0, -1.0, 0.0])
    (before, unsure), (after, sure) = (
        model.predict(SPACE.codes[:, used], np.zeros((len(used), 0)), values, SPACE.codes[:, [2000]], np.zeros((1, 0)))
        for used in (done, [*done, 2000])
    )
    assert after == pytest.approx(before, abs=1e-5)
    assert sure < unsure / 3


def test_it_is_an_ordinary_optuna_sampler():
    points = [{"x": x, "y": y} for x in range(4) for y in range(x)]
    space = Space.of(points)
    study = optuna.create_study(sampler=SAMPLERS["gp"](space, seed=0))

    def objective(trial):
        x, y = (trial.suggest_categorical(name, levels) for name, levels in zip(space.names, space.levels, strict=True))
        return x - 2 * y

    study.optimize(objective, n_trials=len(points))
    assert sorted(tuple(trial.params.values()) for trial in study.trials) == [tuple(each.values()) for each in points]
    assert study.best_params == {"x": 3, "y": 2}


def test_long_histories_in_large_spaces_still_propose_free_rows():
    proposer = Proposer(Space.of([{"x": x, "y": y} for x in range(100) for y in range(100)]), "gp", 0)
    for row in range(0, 10_000, 23):
        proposer.recall(row, 1.0 + abs(row // 100 - 40) + abs(row % 100 - 60))
    row = proposer.ask()
    assert row % 23
    assert abs(row // 100 - 40) + abs(row % 100 - 60) < 20
