import json
import os
from dataclasses import replace

import pytest

from tests.support.commands import tuner
from tests.support.parts import PACKED, row_for, shape
from tuner.search.device_kind import DeviceKind
from tuner.service.config import Config
from tuner.service.planning import Demand, demand_of, plan
from tuner.store.releases import Releases
from tuner.store.uploads import Uploads
from tuner.store.workloads import Use
from tuner.variants.build.ninja import prune_cache
from tuner.variants.load.devices import Device

RIG = DeviceKind(Device().fingerprint(), "a compiler", "torch", 1 << 30)


def fresh_row(text, **changes):
    return replace(row_for(text, source_hash=RIG.provenance(PACKED)[1], threads=RIG.fingerprint.threads), **changes)


def test_the_budget_follows_recorded_time(store, tmp_path):
    Uploads(store).create()
    uses = [("cpu", "float32", "2x2", 600), ("cuda:0", "float32", "5x5", 9999), ("cpu", "float64", "6x6", 9999)]
    Uploads(store).replace(
        "a", [Use("cholesky", dtype, device, shape(text).key, "fallback", 1, us) for device, dtype, text, us in uses]
    )
    (tmp_path / "a.csv").write_text("shape,time_us\n3x3,100\n2x2,300\n")
    (tmp_path / "b.csv").write_text("shape,time_us\n3x,100\n")
    config, remarks = Config(shapes=("4x4",), workloads=(tmp_path / "*.csv", tmp_path / "none")), []
    tasks = plan(config, demand_of(config, store, remarks.append), RIG, [])
    assert [(str(task.shape), round(task.weight, 3)) for task in tasks] == [
        ("2x2", 0.675),
        ("4x4", 0.25),
        ("3x3", 0.075),
    ]
    assert ["b.csv, line 2" in remarks[0], "no workload matches" in remarks[1]] == [True, True]


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({}, None),
        ({"driver": "older"}, "the driver changed"),
        ({"toolchain": "older"}, "the compiler changed"),
        ({"source_hash": "older"}, "the source changed"),
        ({"variant": "cholesky/gone/x=1"}, "the source changed"),
        ({"driver": "older", "device_name": "another machine's"}, None),
    ],
)
def test_stale_incumbents_are_rechecked_first(changes, why):
    tasks = plan(Config(), Demand([], [(shape("9x9"), "", 1e9)]), RIG, [fresh_row("4x48", **changes)])
    assert [task.why for task in tasks] == [*filter(None, [why]), "recorded"]


def test_improved_unchanged_and_failed_can_be_told_apart(store, tmp_path):
    (config := tmp_path / "night.toml").write_text(
        'shapes = "256x32, 99999x99999"\ndevices = "cpu"\nthreads = 1\nbudget = 1'
    )

    def night(status, **changes):
        return json.loads(tuner("nightly", "--config", config, "--json", status=status, **changes).stdout)

    first = night(0)
    assert (first["status"], first["release"], [each["shape"] for each in first["results"]]) == (
        "improved",
        1,
        [{"batch": 256, "n": 32}],
    )
    assert "too big" in first["skipped"][0]["why"]
    assert "256x32" in (store / "report.html").read_text()

    config.write_text('devices = "cpu"\nthreads = 1')
    second = night(3)
    assert (second["status"], second["release"]) == ("unchanged", None)
    assert second == json.loads((store / "night.json").read_text())
    failed = night(1, CXX="no-such-compiler")
    assert (failed["status"], "no C++ compiler" in failed["errors"][0], Releases(store).numbers()) == (
        "failed",
        True,
        [1],
    )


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
