"""Reservations and locks between real processes, on machines that are made up: only affinity is replaced."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import environment, wait_until

pytestmark = pytest.mark.skipif(not os.access("/proc/locks", os.R_OK), reason="needs /proc/locks")
PROCESS = """
import contextlib, json, os, sys
from pathlib import Path
from tuner.measure import cores, device_lock
from tuner.variants.load import cgroups

folder, mask = Path(sys.argv[1]), set(json.loads(sys.argv[2]))
cores._TOPOLOGY = cgroups._CGROUP = folder
cores.lock_folder = device_lock.lock_folder = lambda: folder
os.sched_getaffinity = lambda pid: set(mask)
os.sched_setaffinity = lambda pid, cpus: globals().update(mask=set(cpus))
held = contextlib.ExitStack()
for line in sys.stdin:
    exec(line)
    print(sorted(mask), flush=True)
"""
RESERVE, RELEASE = "core = cores.ReservedCore()", "held.close()"
TIME, BUILD = "held.enter_context(core.alone())", "held.enter_context(cores.building())"


class Process:
    def __init__(self, popen):
        self.popen = popen

    def ask(self, line):
        print(line, file=self.popen.stdin, flush=True)

    def cpus(self):
        """Waits for the oldest request to be carried out, and returns where the process then runs."""
        return set(json.loads(self.popen.stdout.readline()))

    def do(self, line):
        self.ask(line)
        return self.cpus()

    def waits_for(self, line):
        """Linux lists each request for a lock that is blocked."""
        self.ask(line)
        wait_until(lambda: any("->" in each and str(self.popen.pid) in each for each in _locks()))


def _locks():
    return [line.split() for line in Path("/proc/locks").read_text().splitlines()]


@pytest.fixture
def machine(tmp_path):
    with contextlib.ExitStack() as stack:

        def make(cores, threads=1, files=()):
            for cpu in range(cores * threads):
                (folder := tmp_path / f"cpu{cpu}/topology").mkdir(parents=True)
                siblings = range(cpu % cores, cores * threads, cores)
                (folder / "thread_siblings_list").write_text(",".join(map(str, siblings)) + "\n")
            for name, text in dict(files).items():
                (tmp_path / name).parent.mkdir(exist_ok=True)
                (tmp_path / name).write_text(text)

            def start(*lines):
                command = [sys.executable, "-c", PROCESS, tmp_path, str(list(range(cores * threads)))]
                popen = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment()
                )
                stack.enter_context(popen)
                stack.callback(popen.kill)
                process = Process(popen)
                for line in lines:
                    process.do(line)
                return process

            return start

        yield make


def test_eight_gpus_are_timed_at_once_while_the_other_eight_cores_build(machine):
    start = machine(16)
    workers = [start(RESERVE) for _ in range(8)]
    building = start().do(BUILD)
    timing = [worker.do(TIME) for worker in workers]
    assert [len(each) for each in timing] == [1] * 8
    assert building == set(range(16)).difference(*timing) == start().do(BUILD)
    assert len(building) == 8
    assert workers[0].do(RELEASE) == set(range(16))


def test_a_cores_other_thread_builds_nothing_and_extra_gpus_take_turns(machine):
    start = machine(2, threads=2)
    first, second = start(RESERVE), start(RESERVE)
    timing = first.do(TIME)
    assert sorted(map(sorted, [timing, start().do(BUILD)])) == [[0, 2], [1, 3]]
    second.waits_for(TIME)
    first.do(RELEASE)
    assert second.cpus() == timing


def test_checks_use_the_spare_cores_and_their_own(machine):
    start = machine(4)
    first, second = start(RESERVE), start(RESERVE)
    assert first.do("held.enter_context(cores.on_spare_cores())") == set(range(4)) - second.do(TIME)


@pytest.mark.parametrize(("cores", "files"), [(1, {}), (8, {"cpu.max": "150000 100000\n"})])
def test_with_no_core_to_spare_builds_and_timings_take_turns(machine, cores, files):
    start = machine(cores, files=files)
    worker, build = start(RESERVE, TIME), start()
    build.waits_for(BUILD)
    worker.do(RELEASE)
    assert build.cpus() == set(range(cores))
    worker.waits_for(TIME)
    build.do(RELEASE)
    assert len(worker.cpus()) == 1


def test_a_timing_waits_for_a_build_that_is_older_than_its_reservation(machine):
    start = machine(4)
    build, worker = start(), start()
    assert build.do(BUILD) == set(range(4))
    worker.do(RESERVE)
    worker.waits_for(TIME)
    later = start().do(BUILD)
    build.do(RELEASE)
    assert later == set(range(4)) - worker.cpus()


def test_a_gpu_is_not_timed_beside_a_cpu_kernel(machine):
    start = machine(4)
    on_the_cpu, worker = start("held.enter_context(device_lock.lock_device('cpu'))"), start(RESERVE)
    worker.waits_for(TIME)
    on_the_cpu.do(RELEASE)
    assert len(worker.cpus()) == 1


def test_a_worker_that_dies_frees_its_core(machine):
    start = machine(4)
    worker = start(RESERVE, TIME)
    worker.popen.kill()
    worker.popen.wait()
    assert start().do(BUILD) == set(range(4))


@pytest.mark.parametrize(
    ("files", "building"),
    [
        ({"cpu.max": "400000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, 15),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 15),
    ],
)
def test_builds_leave_a_timing_its_share_of_a_containers_quota(machine, files, building):
    start = machine(16, files=files)
    timing = start(RESERVE).do(TIME)
    cpus = start().do(BUILD)
    assert (len(cpus), cpus & timing) == (building, set())
