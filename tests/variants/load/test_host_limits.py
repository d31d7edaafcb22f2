"""The cores and memory that a process has, read from made-up cgroups in the layouts that real machines have."""

import os

import psutil
import pytest
import torch

from tuner.variants.load import cgroups
from tuner.variants.load.host_limits import default_threads, thread_advice, usable_cores, usable_memory
from tuner.workers.building import builds_at_once

GIB = 1 << 30
V1 = "5:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/slurm/job_7\n1:name=systemd:/\n"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """It has 16 cores and 64 GiB."""
    top, memory = tmp_path / "cgroup", psutil.virtual_memory()._replace(total=64 * GIB)
    monkeypatch.setattr(cgroups, "_CGROUP", top)
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path / "self")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)

    def make(memberships, files, mounted="/"):
        (tmp_path / "self").mkdir()
        (tmp_path / "self/cgroup").write_text(memberships)
        (top / "cpu,cpuacct").mkdir(parents=True)
        (top / "cpu").symlink_to("cpu,cpuacct")
        mounts = (f"40 36 0:36 {mounted} {top / name} rw - cgroup cgroup rw\n" for name in ("memory", "cpu,cpuacct"))
        (tmp_path / "self/mountinfo").write_text("".join(mounts))
        for name, text in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(f"{text}\n")

    return make


def v1_quota(cgroup, time_us):
    return {f"cpu/{cgroup}/cpu.cfs_quota_us": time_us, f"cpu/{cgroup}/cpu.cfs_period_us": 100_000}


LAYOUTS = {
    "a container": ("0::/\n", {"cpu.max": "400000 100000", "memory.max": 3 * GIB}, 4, 3),
    "no limit": ("0::/a\n", {"a/cpu.max": "max 100000", "a/memory.max": "max"}, 16, 64),
    "more than the machine": ("0::/\n", {"cpu.max": "9900000 100000", "memory.max": 99 * GIB}, 16, 64),
    "a fraction": ("0::/\n", {"cpu.max": "125000 50000"}, 2, 64),
    "less than a core": ("0::/\n", {"cpu.max": "20000 100000"}, 1, 64),
    "a unit": ("0::/a/b:c\n", {"a/b:c/cpu.max": "200000 100000", "a/b:c/memory.high": 5 * GIB}, 2, 5),
    "tighter ancestors": (
        "0::/a/b/c\n",
        {"a/cpu.max": "3 1", "a/b/c/cpu.max": "8 1", "a/b/memory.max": 2 * GIB, "a/b/c/memory.max": 9 * GIB},
        3,
        2,
    ),
    "siblings and children": ("0::/a/b\n", {"a/c/cpu.max": "1 1", "a/b/d/memory.max": GIB}, 16, 64),
    "a cgroup out of sight": ("0::/../a\n", {"../a/cpu.max": "1 1"}, 16, 64),
    "damaged files": ("0::/a\n", {"cpu.max": "1 0", "a/cpu.max": "100000", "memory.max": ""}, 16, 64),
    "Slurm on version 1": (
        V1,
        {
            **v1_quota(".", -1),
            **v1_quota("slurm/job_7", 600_000),
            "memory/slurm/job_7/memory.limit_in_bytes": 7 * GIB,
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": 9223372036854771712,
        },
        6,
        7,
    ),
    "both versions": (f"{V1}0::/a\n", {**v1_quota("slurm", 500_000), "a/memory.max": 4 * GIB}, 5, 4),
}


@pytest.mark.parametrize(("memberships", "files", "cores", "gibibytes"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_tightest_limit_above_the_process_counts(machine, memberships, files, cores, gibibytes):
    machine(memberships, files)
    assert (usable_cores(), usable_memory()) == (cores, gibibytes * GIB)


def test_a_container_that_sees_only_its_own_part_of_the_tree(machine):
    files = {**v1_quota(".", 200_000), "memory/memory.limit_in_bytes": 8 * GIB}
    machine(V1, files | {"memory/step_0/memory.limit_in_bytes": 6 * GIB}, mounted="/slurm/job_7")
    assert (usable_cores(), usable_memory()) == (2, 6 * GIB)


def test_a_machine_without_cgroups(machine):
    assert (usable_cores(), usable_memory()) == (16, 64 * GIB)


@pytest.mark.parametrize(("torchs", "threads"), [(2, 2), (4, 4), (16, 4)])
def test_the_default_threads_are_torchs_within_the_limits(machine, monkeypatch, torchs, threads):
    machine("0::/\n", {"cpu.max": "400000 100000"})
    monkeypatch.setattr(torch, "get_num_threads", lambda: torchs)
    assert default_threads() == threads
    assert ("OMP_NUM_THREADS=4" in (thread_advice() or "")) == (threads < torchs)


@pytest.mark.parametrize(("memory", "builds"), [(GIB // 2, 1), (3 * GIB, 4), (32 * GIB, 16)])
def test_many_cores_with_little_memory_run_few_builds(machine, memory, builds):
    machine("0::/\n", {"memory.max": memory})
    assert builds_at_once() == builds


def test_the_size_check_and_the_doctor_report_the_limits(machine, monkeypatch, cli):
    machine("0::/job\n", {"job/cpu.max": "100000 100000", "job/memory.max": 3 * GIB // 2})
    assert "has 1.5 GiB" in cli("search", "--device", "cpu", "--shape", "64x2048", status=2)
    torch.set_num_threads(2)
    monkeypatch.setenv("CXX", "no-such-compiler")  # so that it builds nothing
    (cpu,) = (each for each in cli("doctor", "--json", status=1)["checks"] if each["name"] == "CPU")
    assert ", 1 thread, 1.5 GiB; torch starts 2 threads" in cpu["detail"]
