"""Whole searches, over families made for each test."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.support.parts import binary_of, shape
from tests.support.planted import planted_family
from tests.support.searches import published
from tuner.search import exploration
from tuner.search.sampling.transfer import priors_for
from tuner.store.releases import Releases
from tuner.store.trials import Finding, Outcome, TrialLog
from tuner.workers.errors import WorkError


def test_planted_faults_are_recorded_and_never_published(search, store):
    causes = {
        "crash": ("crash", "Segmentation fault"),
        "hang": ("hang", "did not return within"),
        "no_build": ("build_error", "planted build failure"),
        "status": ("launch_error", "status 7"),
        "half": ("wrong", "50% of the output was not written"),
        "negate": ("wrong", "diagonal is not positive"),
        "small_rows": ("wrong", "on scaled rows input, the error is"),
        "input": ("wrong", "changed its input"),
        "overrun": ("wrong", "outside its buffers"),
        "upper": ("wrong", "not zero above"),
        "flaky": ("wrong", "different bits"),
        "none": ("ok", ""),
    }
    # The honest variant is the slowest, so each fault would win if it got through.
    report = search(
        faults=tuple(causes), delays=(1, 100), only=lambda p: (p["fault"] == "none") == (p["delay"] == 100), hang_s=5
    )
    findings = {trial.params.get("fault"): trial.finding for trial in TrialLog(store).find()}
    for fault, (outcome, words) in causes.items():
        assert (findings[fault].outcome, words in findings[fault].message) == (outcome, True), findings[fault]
    assert len(findings["none"].samples_us) >= 1
    assert published(store) == ["delay=100,fault=none"]
    assert report.results[0].trials_failed == len(causes) - 1


def test_six_legal_variants_make_six_trials_and_a_rerun_makes_none(search, store):
    first = search(delays=(1, 50, 100, 150, 200), trials=50)
    again = search(delays=(1, 50, 100, 150, 200), trials=50)
    assert [(each.results[0].trials_run, each.results[0].trials_reused, each.release) for each in (first, again)] == [
        (6, 0, 1),
        (0, 6, None),
    ]
    assert len({trial.variant for trial in TrialLog(store).find()}) == 6
    assert Releases(store).numbers() == [1]


def test_a_value_added_between_two_nights_is_tried_and_can_win(search, store):
    search(delays=(100, 200))
    report = search(delays=(1, 100, 200))
    assert (report.results[0].trials_run, report.results[0].trials_reused, report.release) == (1, 3, 2)
    assert published(store) == ["delay=1,fault=none"]


def test_trials_hold_and_count_reused_ones(search):
    counts = [search(delays=tuple(range(1, 9)), trials=trials).results[0] for trials in (1, 4, 2)]
    assert [(each.trials_run, each.trials_reused) for each in counts] == [(1, 0), (3, 1), (0, 4)]


def test_a_budget_too_short_for_anything_still_tries_one_kernel_and_publishes(search, store):
    report = search(delays=tuple(range(1, 30)), budget_s=0.001)
    assert (sum("delay" in trial.params for trial in TrialLog(store).find()), report.release) == (1, 1)


def test_no_trial_starts_after_the_budget(search, store, monkeypatch):
    a_minute_for_each_trial = SimpleNamespace(monotonic=lambda: 60 * len(TrialLog(store).find()))
    monkeypatch.setattr(exploration, "time", a_minute_for_each_trial)
    assert search(delays=tuple(range(1, 500)), budget_s=150).results[0].trials_run == 3


def test_torch_is_published_when_every_variant_is_slower(search, store):
    search(torch_us=0.5, delays=(500, 600))
    (row,) = Releases(store).current().rows
    assert (row.variant, row.kind, row.binary) == ("cholesky/library/method=batched", "builtin", None)
    assert row.time_us == row.baseline_us


def test_when_every_build_fails_the_compiler_is_quoted_and_the_table_kept(search, store):
    search()
    before = (store / "dispatch.parquet").read_bytes()
    with pytest.raises(WorkError, match=r"(?s)every build failed.*planted build failure"):
        search(faults=("no_build",), delays=tuple(range(40)))
    assert len(TrialLog(store).find(outcome="build_error")) < 20
    assert (store / "dispatch.parquet").read_bytes() == before


def test_an_incumbent_that_fails_the_gate_goes_even_to_a_slower_variant(search, store, tmp_path):
    search()
    (row,) = Releases(store).current().rows
    spoilt = next(planted_family(tmp_path / "family", ("small_rows",)).variants())
    Releases(store).publish([replace(row, binary=binary_of(spoilt))])
    assert search(delays=(100,)).release == 4
    assert Releases(store).read(3).rows == ()  # so a rollback does not bring the wrong kernel back
    assert published(store) == ["delay=100,fault=none"]


def test_only_a_kernel_that_passes_at_the_ends_of_its_range_wins(search):
    assert search(faults=("odd_n",), publish=False).results[0].row.binary is None
    assert search(publish=False).results[0].row.serves["n"] == (27, 57)


def test_no_publish_keeps_trials_and_no_table(search, store):
    assert search(publish=False).release is None
    assert TrialLog(store).find()
    assert not (store / "dispatch.parquet").exists()


def test_shapes_share_builds_and_one_release_keeps_every_row(search, store, cache, tmp_path):
    def entries():
        return [entry for entry in cache.glob("*.so") if entry.read_bytes().startswith(binary)]

    delays = (513,)  # no other test's, for they all fill this cache meanwhile
    search(shapes=(shape("2x9"),), delays=delays)
    binary = binary_of(next(planted_family(tmp_path / "family", ("none",), delays).variants()))
    assert entries()
    for entry in entries():  # a run that failed may have left one
        entry.unlink()
    assert search(shapes=(shape("3x20"), shape("2x33")), delays=delays).release == 2
    assert len(published(store)) == 3
    assert not entries()


@pytest.mark.parametrize("change", ["header", "compiler", "driver", "device", "threads", "shape"])
def test_after_a_change_old_trials_guide_and_are_not_results(pool, study_of, search, request_for, tmp_path, change):
    search(delays=(1, 50, 100))
    request, (device_kind,), tuned = request_for(delays=(1, 50, 100)), pool.device_kinds(), shape("4x40")
    same = study_of(request)
    assert (same.reused, priors_for(same)) == (4, [])
    if change == "header":
        with (tmp_path / "family" / "strips.hpp").open("a") as header:
            header.write("// changed\n")
    device = {"driver": {"driver": "2"}, "device": {"name": "other"}, "threads": {"threads": 9}}.get(change, {})
    device_kind = replace(
        device_kind,
        toolchain="newer" if change == "compiler" else device_kind.toolchain,
        fingerprint=replace(device_kind.fingerprint, **device),
    )
    study = study_of(request, shape("4x48") if change == "shape" else tuned, device_kind)
    assert [variant for variant in study.trials if variant.family == "planted"] == []
    assert sum(point["family"] == "planted" for point in priors_for(study)[0].points) == 3


def test_a_build_that_failed_is_tried_again_by_the_next_search(study_of, search, request_for):
    study = study_of(request_for())
    study.record(study.candidates[0], Finding(Outcome.BUILD_ERROR, "Killed"), 1.0)
    (result,) = search().results
    assert (result.trials_run, result.trials_failed, result.row.variant) == (2, 0, study.candidates[0].id)


def test_a_rolled_back_winner_is_not_tried_or_published_again(search, store):
    search(delays=(100,))
    search(delays=(1, 100))
    Releases(store).rollback()
    assert (search(delays=(1, 100)).release, published(store)) == (None, ["delay=100,fault=none"])


def test_a_hold_on_torch_yields_only_when_the_incumbent_is_wrong(search, store, tmp_path):
    search(delays=(100,))
    (slow,), releases = Releases(store).current().rows, Releases(store)
    assert search(torch_us=0.5, delays=(100,)).release == 2
    releases.rollback()
    assert search(torch_us=0.5, delays=(100,)).release is None
    spoilt = next(planted_family(tmp_path / "family", ("small_rows",)).variants())
    releases.publish([replace(slow, binary=binary_of(spoilt))])
    search(torch_us=0.5, delays=(100,))
    assert published(store) == ["method=batched"]
