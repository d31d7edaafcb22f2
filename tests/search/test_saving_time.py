"""Whole searches that stop early, learn from their neighbours, and are not misled by drift."""

import json
from dataclasses import dataclass, field, replace

import pytest

from tests.support.clocks import StatedClock
from tests.support.emulated_gpu import EmulatedGpu
from tests.support.parts import CHOLESKY, RESIDENT, row_for, shape
from tests.support.searches import published
from tuner.measure.evaluator import Evaluator
from tuner.search import exploration
from tuner.search.request import Request
from tuner.search.run import search_on
from tuner.search.sampling.transfer import nearby_winners, priors_for
from tuner.store.releases import Releases
from tuner.store.trials import Finding, Outcome, TrialLog
from tuner.variants.load.devices import Device
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.shape_range import ShapeRange
from tuner.workers.progress import Progress

LEVEL = tuple(range(100_000, 100_008))  # delays that are all as good as one another


@pytest.fixture(autouse=True)
def _few_builds(monkeypatch):
    monkeypatch.setattr(exploration, "FEWEST_TRIALS", 0)


@pytest.mark.full
def test_a_search_stops_when_trials_no_longer_pay_unless_it_is_told_how_many(search):
    first = search(delays=LEVEL, torch_us=1e6).results[0].trials_run
    assert exploration.LEAST_PATIENCE < first < len(LEVEL) + 1
    assert search(delays=LEVEL, torch_us=1e6, trials=9).results[0].trials_run == 9 - first


@pytest.mark.parametrize(
    ("times", "stops"),
    [
        ([9, 9, 9, 9], False),
        ([9, 9, 9, 9, 8.9], True),
        ([9, 9, 9, 9, 8], False),
        ([9, 8.9, 8.8, 8.7, 8.6], False),  # small gains add up
        ([9, None, None, None, 9], False),
    ],
)
def test_what_counts_as_progress(study_of, request_for, times, stops):
    study = study_of(request_for(delays=LEVEL))
    for variant, time in zip(study.candidates, times, strict=False):
        study.record(variant, Finding(Outcome.OK, samples_us=(time * 1e5,)) if time else Finding(Outcome.CRASH), None)
    assert exploration.has_stopped_paying(study, []) == stops
    assert not exploration.has_stopped_paying(study, study.candidates[-1:])


def test_a_built_in_op_stops_near_the_machines_limit_or_soon_if_no_trial_beats_its_starting_points(study_of, store):
    TrialLog(store).create()
    study = study_of(Request(store, CHOLESKY, (shape("64x32"),), Device))
    starts = study.starting_variants()
    others = (each for each in study.candidates if each not in starts and each.family != "library")

    def stops_after(variants, time_us, floor_us=0):
        for variant in variants:
            study.record(variant, Finding(Outcome.OK, samples_us=(time_us,)), None)
        return exploration.has_stopped_paying(study, starts, floor_us)

    assert not stops_after(starts[:-1], 100, floor_us=100)
    assert (stops_after(starts[-1:], 100, floor_us=74), stops_after((), 0, floor_us=76)) == (False, True)
    assert [stops_after([next(others)], 99) for _ in range(4)] == [False, False, False, True]
    assert [stops_after([next(others)], 90) for _ in range(6)] == [False] * 6


def test_the_winner_of_a_neighbour_is_tried_first(search, store):
    search(delays=(1, 50, 100, 150, 200))
    search(delays=(1, 50, 100, 150, 200), shapes=(shape("9x44"),), trials=1)
    (trial,) = TrialLog(store).find(shape=shape("9x44").key)
    assert trial.params["delay"] == 1


def test_the_other_dtypes_winner_and_trials_carry_over_with_vectors_of_the_same_width(study_of, store):
    def study(op):
        return study_of(Request(store, op, (shape("64x32"),), Device))

    TrialLog(store).create()
    single, double = study(CHOLESKY), study(get_op("cholesky", "float64"))
    winner = single.starting_variants()[0]
    for variant in single.starting_variants():
        single.record(variant, Finding(Outcome.OK, samples_us=(1,)), None)
    row = replace(row_for("64x32", threads=1), variant=winner.id, params=json.dumps(winner.params))
    halved = {**winner.params, "lanes": winner.params["lanes"] // 2}
    assert [each.params for each in nearby_winners(double, [row])] == [halved]
    assert priors_for(double)[0].points[0] == {"family": winner.family, **halved}


def test_a_winner_from_before_its_family_had_a_parameter_is_tried_nearby(pool, study_of, store):
    TrialLog(store).create()
    gpu = replace(pool.device_kinds()[0], fingerprint=EmulatedGpu().fingerprint())
    study = study_of(Request(store, CHOLESKY, (), EmulatedGpu), shape("64x100"), gpu)
    params = {"rank": 2, "threads": 128}
    row = replace(
        row_for("64x96", RESIDENT, EmulatedGpu()),
        variant="cholesky/resident/rank=2,threads=128",
        params=json.dumps(params),
    )
    assert [each.params for each in nearby_winners(study, [row])] == [{**params, "tensor_cores": 0}]


@dataclass
class LuckyTrials(StatedClock):
    """A slow kernel is always lucky in its trial, where the machine runs at its best. Later times are true."""

    seen: list = field(default_factory=list)

    def sample(self, call, repeats):
        time_us = super().sample(call, repeats)
        first_call = next((each for time, each in self.seen if time == time_us), None)
        if first_call is None:
            self.seen.append((time_us, first_call := call))
        return time_us * (0.6 if call is first_call and time_us > 100 else 1)


def test_the_variant_with_the_unluckiest_trial_can_win(pool, request_for, store):
    request = replace(request_for(delays=(100, 150, 120, 130, 140)), clock_for=LuckyTrials())
    search_on(pool, request, Progress())
    by_trial = sorted(TrialLog(store).find(), key=lambda trial: trial.finding.time_us)
    assert [trial.params.get("delay") for trial in by_trial] == [120, 130, 140, 150, 100, None]
    assert published(store) == ["delay=100,fault=none"]


def test_hard_cases_are_run_once_for_the_shapes_that_share_them(search, pool, monkeypatch):
    gates, run = [], pool.run

    def noted(worker, order):
        if order.method is Evaluator.gate and order.arguments[0]:
            gates.append((str(order.experiment.shape), order.arguments[1] is None))
        return run(worker, order)

    monkeypatch.setattr(pool, "run", noted)
    search(shapes=tuple(map(shape, ("4x40", "9x40", "4x41"))))
    assert gates == [("4x40", True), ("9x40", False), ("4x41", True)]


def test_a_wait_for_the_first_device_is_taken_from_the_first_shapes_budget(search, pool, monkeypatch):
    monkeypatch.setattr(pool, "waited_s", 1000)
    report = search(shapes=(shape("4x40"), shape("4x41")), delays=(1, 100), budget_s=1000)
    assert [result.trials_run for result in report.results] == [2, 3]  # the baseline, and one kernel


def test_a_range_with_one_winner_is_served_by_its_ends(search, store):
    report = search(shapes=(ShapeRange(shape("1x9"), shape("64x9")),), delays=(1, 100))
    assert ([str(each.shape) for each in report.results], report.release) == (["64x9", "1x9"], 1)
    assert len(Releases(store).current().rows) == 2
