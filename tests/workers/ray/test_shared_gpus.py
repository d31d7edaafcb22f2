"""The real commands on a Ray cluster that another job shares. Its GPUs are declared, and any variant may win."""

import re

import pytest

from tests.support.commands import wait_until
from tests.support.own_ops import write_op
from tests.workers.ray.loopback import Joined
from tuner.store.releases import Releases
from tuner.store.trials import TrialLog

WAITING = "waiting for the cluster to grant one "
# Making a shape's inputs leaves a file named after the shape and the device. It waits while the shape is held up.
EXAMPLE = """def example(rows, width):
    folder = pathlib.Path({folder!r})
    (folder / f"{{rows}} on {{os.environ.get('NODE')}} {{os.environ.get('CUDA_VISIBLE_DEVICES')}}").touch()
    while "NODE" in os.environ and (folder / f"hold up {{rows}}").exists():
        time.sleep(0.05)
    return torch.randn(rows, width), torch.randn(width)

FAMILIES = {{"""
NOTHING_TO_BUILD = ("(32, 128, 2048)", "(2048,)")


class Op:
    """An op file that shows where each of its shapes is tuned. A shape is known by its rows."""

    def __init__(self, folder, *changes):
        self.folder = folder
        example = ("FAMILIES = {", EXAMPLE.format(folder=str(folder)))
        self.path = write_op(folder, ("import torch", "import os, pathlib, time, torch"), example, *changes)

    def hold_up(self, rows):
        (self.folder / f"hold up {rows}").touch()

    def let_go(self, rows):
        (self.folder / f"hold up {rows}").unlink()

    def places(self, rows="*"):
        """Each as a node and the number of a GPU."""
        places = {tuple(path.name.split()[2:]) for path in self.folder.glob(f"{rows} on *")}
        return {place for place in places if place[0] != "None"}


@pytest.fixture
def search(cluster, tmp_path):
    def start(op, rows, *options):
        shapes = [word for each in rows for word in ("--shape", f"{each}x8")]
        arguments = ("--json", "--ray-address", cluster.address, "--op", op.path, *shapes, *options)
        return Joined(cluster, tmp_path, "search", *arguments)

    return start


def test_a_search_finishes_while_another_job_holds_a_gpu_and_all_cpus_but_one(cluster, search, store, tmp_path):
    gpus, op = cluster.add("only", cpus=2, gpus=2), Op(tmp_path / "op")
    gpus.remove(cluster.hold(1, 1))
    with search(op, [101], "--trials", 9) as searching:
        (result,) = searching.finish()["results"]
    built = [trial for trial in TrialLog(store).find() if "/grid/" in trial.variant]
    assert ([trial.finding.ok for trial in built], result["device_name"]) == ([True, True], "Emulated")
    assert op.places() == {("only", *gpus)}
    assert len(cluster.do("granted")) == 1
    wait_until(lambda: cluster.do("reservations") == [])


@pytest.mark.full
def test_a_search_waits_for_its_first_node_uses_one_that_joins_and_gives_back_the_idle_one(cluster, search, tmp_path):
    op = Op(tmp_path / "op", NOTHING_TO_BUILD)
    op.hold_up(101)
    with search(op, [101, 102], "--trials", 1) as searching:
        searching.until_it_says(WAITING + "GPU")
        assert cluster.do("reservations") == ["PENDING"]  # which is what an autoscaler acts on
        (first,) = cluster.add("first", gpus=1)
        searching.until(lambda: op.places(101) and cluster.do("reservations") == ["CREATED", "PENDING"])
        (second,) = cluster.add("second", gpus=1)
        searching.until_it_says("gave back Emulated")
        assert cluster.hold(1, 1) == second
        op.let_go(101)
        document = searching.finish()
    assert (op.places(101), op.places(102)) == ({("first", first)}, {("second", second)})
    assert (len(document["results"]), document["errors"], document["remarks"]) == (2, [], [])


@pytest.mark.full
def test_a_search_and_a_night_end_with_their_budgets_if_no_gpu_comes(cluster, search, store, tmp_path):
    """The cluster has CPUs, but `auto` knows that it has had a GPU."""
    cluster.add("gone", gpus=1)
    cluster.do("clear")
    cluster.add("cpus", cpus=1)
    (config := tmp_path / "tuner.toml").write_text(
        f'shapes = ["2x4"]\nray_address = "{cluster.address}"\nbudget = "8s"'
    )
    with (
        search(Op(tmp_path / "op"), [101, 102], "--budget", "8s") as searching,
        Joined(cluster, tmp_path, "nightly", "--json", "--config", config) as night,
    ):
        searching.finish(1)
        assert "the cluster granted no GPU" in night.finish(1)["errors"][0]
    for said in (searching.said, night.said):
        assert 5 <= int(re.search(r"at most (\d+) s", said)[1]) <= 8
        assert re.search(r"granted no GPU in \d+ s: it has no node with a GPU and a CPU; to tune CPUs, set", said)
    assert (TrialLog(store).find(), Releases(store).numbers()) == ([], [])
    wait_until(lambda: cluster.do("reservations") == [])


@pytest.mark.full
def test_the_cap_holds_and_a_model_that_was_not_tuned_is_named(cluster, search, tmp_path):
    cluster.add("first", gpus=1, model="A1")
    cluster.add("second", gpus=1, model="B2")
    op, most = Op(tmp_path / "op", NOTHING_TO_BUILD), 0
    with search(op, [101, 102], "--trials", 2, "--max-devices", 1) as searching:
        while searching.process.poll() is None:
            most = max(most, len(cluster.do("reservations")))
        document = searching.finish()
    (tuned,), (remark,) = {result["device_name"] for result in document["results"]}, document["remarks"]
    assert (most, len(op.places()), len(document["results"])) == (1, 1, 2)
    assert f"also has {'A1' if tuned == 'B2' else 'B2'} GPUs" in remark


@pytest.mark.full
def test_a_kind_that_comes_later_is_tuned_too_and_builds_for_itself(cluster, search, store, tmp_path):
    op = Op(tmp_path / "op", ("(32, 128, 2048)", "(32,)"))
    op.hold_up(101)
    cluster.add("cpus", cpus=1, TUNER_CACHE=tmp_path / "cpus")
    cluster.add("first", gpus=1, model="A1", TUNER_CACHE=tmp_path / "first")
    with search(op, [101], "--trials", 9) as searching:
        searching.until(lambda: op.places(101))
        (tmp_path / "c++").write_text('#!/bin/sh\n[ "$1" = --version ] && echo another && exit\nexec g++ "$@"\n')
        (tmp_path / "c++").chmod(0o755)
        cluster.add("second", gpus=1, model="B2", TUNER_CACHE=tmp_path / "second", CXX=tmp_path / "c++")
        searching.until(lambda: len(op.places(101)) == 2)
        op.let_go(101)
        searching.finish()
    assert sorted(row.device_name for row in Releases(store).current().rows) == ["A1", "B2"]
    assert [len(list((tmp_path / name).glob("*.so"))) for name in ("first", "second", "cpus")] == [1, 1, 0]


@pytest.mark.full
def test_a_crash_does_not_cost_the_gpu_and_a_lost_node_is_waited_for(cluster, search, store, tmp_path):
    crash = ("def at_once(x, s, order):\n", "def at_once(x, s, order):\n    if order == 'left': os.abort()\n")
    op = Op(tmp_path / "op", NOTHING_TO_BUILD, crash)
    op.hold_up(101)
    op.hold_up(102)
    cluster.add("first", gpus=1)
    with search(op, [101, 102], "--trials", 9) as searching:
        searching.until(lambda: op.places(101))
        cluster.do("ask", 0, 1)
        op.let_go(101)
        searching.until(lambda: op.places(102))
        assert ("crash" in [trial.finding.outcome for trial in TrialLog(store).find()], cluster.do("granted")) == (
            True,
            [],
        )
        cluster.do("release")
        cluster.do("kill", "first")
        searching.until_it_says(WAITING + "Emulated")
        op.let_go(102)
        cluster.add("second", gpus=1)
        document = searching.finish()
    assert (len(document["results"]), {node for node, _ in op.places(102)}) == (2, {"first", "second"})


@pytest.mark.full
def test_finished_shapes_are_published_if_the_last_gpu_goes_for_good(cluster, search, store, tmp_path):
    op = Op(tmp_path / "op", NOTHING_TO_BUILD)
    op.hold_up(102)
    cluster.add("first", gpus=1)
    with search(op, [101, 102, 103], "--trials", 1, "--budget", "6s") as searching:
        searching.until(lambda: op.places(102))
        cluster.do("kill", "first")
        errors = searching.finish(1)["errors"]
    assert [error.partition(" in ")[0] for error in errors] == [
        f"{rows}x8 on Emulated: the cluster granted no Emulated" for rows in (102, 103)
    ]
    assert len(Releases(store).current().rows) == 1
