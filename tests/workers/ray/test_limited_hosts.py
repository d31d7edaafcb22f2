"""Whole searches under `taskset`, and among made-up cgroup files."""

import json
import os
from pathlib import Path

import pytest

from tests.support.commands import TUNER, environment, run
from tests.support.namespaces import replacing
from tests.support.own_ops import write_op
from tuner.store.releases import Releases
from tuner.variants.load import cgroups

pytestmark = [pytest.mark.full, pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")]


def seen_by_a_worker(confinement, folder, store):
    """Searches with torch set to two threads, of which the confinement must leave one."""
    witness = f"""def reference(x, s):
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        seen = dict(ray.cluster_resources(), threads=torch.get_num_threads(), cpus=list(os.sched_getaffinity(0)))
        pathlib.Path({str(folder / "seen")!r}).write_text(json.dumps(seen))
"""
    imports = ("import torch", "import json, os, pathlib, sys, torch")
    search = ("search", "--op", write_op(folder, imports, ("def reference(x, s):\n", witness)), "--device", "cpu")
    done = run([*confinement, *TUNER, *search, "--shape", "5x3", "--trials", 1], env=environment(OMP_NUM_THREADS=2))
    assert ", 1 thread\n" in done.stdout
    assert "run your programs with OMP_NUM_THREADS=1" in done.stderr
    assert [row.threads for row in Releases(store).current().rows] == [1]
    return json.loads((folder / "seen").read_text())


def test_under_taskset_a_search_has_one_core(tmp_path, store):
    cpu = max(os.sched_getaffinity(0))
    seen = seen_by_a_worker(["taskset", "-c", cpu], tmp_path, store)
    assert (seen["CPU"], seen["threads"], seen["cpus"]) == (1, 1, [cpu])


def test_a_search_keeps_to_the_quota_and_the_memory_of_its_cgroup(tmp_path, store):
    own = max(cgroups._folders("memory"), key=lambda folder: len(folder.parts))
    made_up = tmp_path / "cgroup" / own.relative_to(Path("/sys/fs/cgroup"))
    made_up.mkdir(parents=True)
    (made_up / "memory.max").write_text(f"{3 << 30}\n")
    (tmp_path / "cgroup/cpu.max").write_text("150000 100000\n")
    confinement = replacing("/sys/fs/cgroup", tmp_path / "cgroup")

    seen = seen_by_a_worker(confinement, tmp_path, store)
    assert (seen["CPU"], seen["threads"], seen["memory"]) == (1, 1, 3 << 30)
    refused = run([*confinement, *TUNER, "search", "--device", "cpu", "--shape", "256x2048"], status=2)
    assert "has 3.0 GiB" in refused.stderr
