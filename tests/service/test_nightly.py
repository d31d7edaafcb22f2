import json
import os

from tests.support.parts import row_for
from tests.support.searches import pool_without_ray
from tuner.service import nightly
from tuner.service.pages.overview import Overview
from tuner.store.releases import Releases
from tuner.store.workloads import Use, write_workload
from tuner.variants.build.ninja import prune_cache


def test_improved_unchanged_and_failed_can_be_told_apart(cli, store, tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.search.run.ray_pool", pool_without_ray)
    (config := tmp_path / "night.toml").write_text(
        'shapes = "256x32, 99999x99999"\ndevices = "cpu"\nthreads = 1\nbudget = 1'
    )

    def night(status):
        return cli("nightly", "--config", config, "--json", status=status)

    first = night(0)
    assert (first["status"], first["release"], [each["shape"] for each in first["results"]]) == (
        "improved",
        1,
        [{"batch": 256, "n": 32}],
    )
    (skipped,) = first["skipped"]
    assert "too big" in skipped["why"]
    assert [(each["op"], each["dtype"]) for each in (first, skipped)] == [("cholesky", "float32")] * 2
    assert "256x32" in (store / "report.html").read_text()
    assert "cholesky in float32 at 99999x99999" in (store / "report.html").read_text()

    config.write_text('devices = "cpu"\nthreads = 1')
    second = night(3)
    assert (second["status"], second["release"]) == ("unchanged", None)
    assert second == json.loads((store / "night.json").read_text())
    monkeypatch.setenv("CXX", "no-such-compiler")
    failed = night(1)
    assert (failed["status"], "no C++ compiler" in failed["errors"][0], Releases(store).numbers()) == (
        "failed",
        True,
        [1],
    )


def test_the_report_has_the_time_in_saved_workloads(cli, store, tmp_path, monkeypatch):
    monkeypatch.setattr(nightly, "tune", lambda *_: None)
    uses = [
        Use("cholesky", "float64", "cpu", "2x8", "nearest", 1, 1e6),
        Use("cholesky", "float64", "cpu", "2x9", "fallback", 1, 3e6),
    ]
    write_workload(tmp_path / "calls.csv", uses)
    (config := tmp_path / "night.toml").write_text('workloads = "calls.csv"')
    cli("nightly", "--config", config, status=3)
    (total,) = Overview(store, live=False).ops
    assert (total.op, total.dtype, total.recorded_us, total.served_us) == ("cholesky", "float64", 4e6, 1e6)
    assert "4.00 s" in (store / "report.html").read_text()
    (store / "night-workloads.json").write_text("[7]")
    assert Overview(store, live=False).ops == []


def test_a_night_with_nothing_to_do_starts_no_ray_and_prunes(cli, store):
    assert cli("nightly", "--json", status=3)["remarks"][0].startswith("there is nothing to tune")
    releases = Releases(store)
    for n in range(1, 6):
        releases.publish([row_for(f"1x{n}")])
    releases.rollback(2)
    releases.rollback(0)
    (store / "tuner.toml").write_text("keep_releases = 2")
    assert (cli("nightly", "--json", status=3)["pruned"]["releases"], releases.numbers()) == (5, [6, 7])


def test_pruning_keeps_what_a_rollback_needs_and_builds_in_use(store, tmp_path, monkeypatch):
    releases = Releases(store)
    for n in range(1, 5):
        releases.publish([row_for(f"1x{n}")])
    releases.rollback(2)
    assert (releases.prune(1), releases.rollback()) == ([2, 3, 4], 6)

    monkeypatch.setenv("TUNER_CACHE", str(cache := tmp_path / "cache"))
    row_for()
    (used,) = cache.glob("*.so")
    for path in (used, cache / f"{'0' * 40}.so", cache / "not-ours.so"):
        path.touch()
        os.utime(path, (0, 0))
    row_for()
    assert (prune_cache(30), sorted(cache.glob("*.so"))) == (1, [used, cache / "not-ours.so"])
