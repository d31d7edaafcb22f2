"""Clusters of CPU nodes."""

import json
import socket
import sys
from dataclasses import replace

import pytest

from tests.cli.test_tune import PROGRAM
from tests.support.commands import Running, tuner, wait_until
from tests.support.daemon import Daemon
from tests.support.emulated_gpu import EmulatedGpu
from tests.workers.ray.loopback import Joined
from tuner.search import whole_program
from tuner.store.releases import Releases
from tuner.store.trials import TrialLog
from tuner.variants.load.devices import Device
from tuner.workers.device_kind import DeviceKind
from tuner.workers.errors import WorkError
from tuner.workers.ray.asking import ClusterLimits
from tuner.workers.ray.opening import ray_pool


@pytest.mark.full
def test_a_search_finishes_while_one_of_two_nodes_is_killed(cluster, store, tmp_path):
    caches = [tmp_path / "first", tmp_path / "second"]
    for cache in caches:
        cluster.add(cache.name, TUNER_CACHE=cache)
    arguments = ("search", "--ray-address", cluster.address, "--shape", "8x96", "--trials", "12", "--json")
    with Running(*arguments, TUNER_CACHE=tmp_path / "driver", **cluster.variables) as search:
        wait_until(lambda: len(TrialLog(store).find()) >= 3 or search.process.poll() is not None)
        wait_until(lambda: any(caches[1].glob("*.so")) or search.process.poll() is not None)
        assert len(TrialLog(store).find()) < 12
        cluster.do("kill", "second")
        output, said = search.finish()
    (result,), (remark,) = json.loads(output)["results"], json.loads(output)["remarks"]
    trials = TrialLog(store).find()
    assert len({trial.variant for trial in trials if trial.finding.ok}) == result["trials_run"] == 12
    first, second = (len(list(cache.glob("*.so"))) for cache in caches)
    assert 1 <= second < first
    assert not (tmp_path / "driver").exists()
    assert [row.threads for row in Releases(store).current().rows] == [1]
    assert cluster.process.poll() is None
    assert ("has no GPU now, so its CPUs are tuned" in remark, remark in said) == (True, True)


@pytest.mark.full
def test_a_job_shows_its_wait_for_cores_that_another_job_holds_and_keeps_to_the_cap(cluster, store):
    cluster.add("first", cpus=1)
    cluster.add("second", cpus=1)
    cluster.hold(1, 0)
    cluster.hold(1, 0)
    config = f'schedule = false\nray_address = "{cluster.address}"\nmax_devices = 1'
    with Daemon(store, config=config, **cluster.variables) as daemon:
        number = daemon.submit(shapes=["2x4", "2x5"], trials=1, device="cpu")
        wait_until(lambda: "none of its nodes has 1 CPU free" in daemon.job(number)["progress"].get("doing", ""))
        cluster.do("release")
        most = 0
        while daemon.job(number)["state"] == "running":
            most = max(most, len(cluster.do("reservations")))
        job = daemon.job(number)
    assert (job["state"], len(job["result"]["results"]), most) == ("done", 2, 1), job


@pytest.mark.full
def test_a_program_is_tuned_on_a_cluster_and_a_node_with_no_compiler_is_left_out(cluster, tmp_path):
    cluster.add("good")
    cluster.add("broken", CXX="/no/such/compiler")
    options = ("--json", "--ray-address", cluster.address, "--budget", "1ms")
    with Joined(cluster, tmp_path, "tune", *options, "--", sys.executable, "-c", PROGRAM) as tune:
        document = tune.finish()
    (result,) = document["results"]
    assert (result["dtype"], result["threads"], document["remarks"]) == ("float64", 1, [])
    assert (tune.said.count("took up"), tune.said.count("is left out: no C++ compiler")) == (1, 1)


@pytest.mark.full
def test_the_cap_holds_on_one_machine(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with ray_pool(EmulatedGpu, None, limits=ClusterLimits(max_devices=1)) as pool:
        assert len(pool.all_workers()) == 1


def test_a_program_that_ran_on_another_model_than_the_clusters_is_told():
    here = DeviceKind(Device().fingerprint(), "g++", "torch", 1 << 30)
    other = replace(here, fingerprint=replace(here.fingerprint, name="Another CPU"))
    assert whole_program._like_this_machine([other, here], "cpu") == (here, None)
    kind, remark = whole_program._like_this_machine([other], "cpu")
    assert (kind, "but the cluster granted Another CPU" in remark) == (other, True)


@pytest.mark.full
def test_a_night_and_a_program_pass_on_their_caps(cli, store, tmp_path, monkeypatch):
    caps = []

    def refuse(device_type, threads, address, progress, limits):
        caps.append(limits.max_devices)
        raise WorkError("no pool")

    monkeypatch.setattr("tuner.search.run.ray_pool", refuse)
    (tmp_path / "tuner.toml").write_text('shapes = ["2x4"]\nmax_devices = 3')
    cli("nightly", "--config", tmp_path / "tuner.toml", status=1)
    cli("tune", "--max-devices", 5, "--", sys.executable, "-c", PROGRAM, status=1)
    assert caps == [3, 5]


def test_an_address_where_nothing_listens_fails_at_once():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        done = tuner("search", "--shape", "2x4", "--ray-address", f"127.0.0.1:{reserved.getsockname()[1]}", status=1)
    assert "no Ray cluster answers" in done.stderr


def test_tune_finds_that_out_before_it_runs_the_command(tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        done = tuner("tune", "--ray-address", address, "--", "touch", tmp_path / "ran", status=1)
    assert ("no Ray cluster answers" in done.stderr, (tmp_path / "ran").exists()) == (True, False)
