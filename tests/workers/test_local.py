"""The pool of child processes."""

import asyncio
import copy
import shlex
import sys

import psutil
import pytest

from tests.support.clocks import StatedClock
from tests.support.commands import is_alive, wait_until
from tests.support.parts import CHOLESKY, INTERLEAVED, PACKED, binary_of, shape
from tests.support.searches import asking_for
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.variants.build.toolchain import find_cxx
from tuner.variants.load.devices import Device
from tuner.workers import local
from tuner.workers.lease import Lease
from tuner.workers.local import local_pool
from tuner.workers.progress import Progress
from tuner.workers.tasks import side_by_side

# In a variant's build, it leaves a file named after its process, and fails once the folder has two files.
COMPILER = """\
import os, pathlib, sys, time
if sys.argv[-1] == "variant.so":
    folder = pathlib.Path(sys.argv[1])
    (folder / str(os.getpid())).touch()
    while len(list(folder.iterdir())) < 2:
        time.sleep(0.01)
    sys.exit("met another compiler")
os.execv(sys.argv[2], sys.argv[2:])
"""


@pytest.fixture(scope="module")
def pool():
    with local_pool([Device()], 1, Progress()) as started:
        yield started


@pytest.fixture
def lease(pool):
    experiment = Experiment(CHOLESKY, shape("2x9"), "strict", clock_for=StatedClock())
    with Lease(pool, *pool.device_kinds(), experiment) as held:
        yield held


@pytest.fixture
def compilers(tmp_path, monkeypatch):
    """A pool that has no builder yet, and the folder in which its compilers meet."""
    (folder := tmp_path / "compilers").mkdir()
    (tmp_path / "compiler.py").write_text(COMPILER)
    command = [sys.executable, "-S", str(tmp_path / "compiler.py"), str(folder), *find_cxx().command]
    monkeypatch.setenv("CXX", shlex.join(command))
    monkeypatch.setenv("TUNER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(local, "builds_at_once", lambda: 2)
    fresh = local.LocalPool([], Progress())
    yield fresh, folder
    fresh.close()


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


def test_builds_run_side_by_side_and_callers_share_one(pool, compilers):
    (fresh, folder), (kind,) = compilers, pool.device_kinds()
    builds = fresh.complete(side_by_side(fresh.build(kind, each) for each in (PACKED, PACKED, INTERLEAVED)))
    assert [each.failure.message for each in builds] == ["met another compiler"] * 3
    assert len(list(folder.iterdir())) == 2


def test_a_build_ends_with_its_compiler_when_its_last_caller_is_cancelled(pool, compilers):
    (fresh, folder), (kind,) = compilers, pool.device_kinds()

    async def cancel_one_by_one():
        first, second = (asyncio.create_task(fresh.build(kind, PACKED)) for _ in range(2))
        await until(lambda: list(folder.iterdir()))
        (compiler,) = (psutil.Process(int(path.name)) for path in folder.iterdir())
        first.cancel()
        await asyncio.sleep(0.1)
        assert is_alive(compiler)
        second.cancel()
        await until(lambda: not is_alive(compiler))

    fresh.complete(cancel_one_by_one())


def test_only_what_is_timed_waits_for_the_device(pool, lease):
    async def beside_another_search():
        built = await pool.build(*pool.device_kinds(), PACKED)
        assert (await lease.run(Evaluator.gate, built.binary)).ok
        assert (await lease.run(Evaluator.check_range, built.binary, shape("2x12"))).ok
        trial = asyncio.create_task(lease.run(Evaluator.trial, built.binary))
        assert await asyncio.wait([trial], timeout=0.5) == (set(), {trial})
        other.stdin.close()
        assert (await trial).time_us == 10

    with asking_for("cpu") as other:
        other.stdout.readline()
        pool.complete(asyncio.wait_for(beside_another_search(), 300))


def test_a_check_waits_if_another_worker_of_the_pool_has_the_same_device(pool, lease, monkeypatch):
    async def beside_a_timing():
        gate = asyncio.create_task(lease.run(Evaluator.gate, None))
        assert await asyncio.wait([gate], timeout=0.5) == (set(), {gate})
        other.stdin.close()
        assert (await gate).ok

    (worker,) = pool.all_workers()
    monkeypatch.setattr(pool, "all_workers", lambda: [worker, copy.copy(worker)])
    with asking_for("cpu") as other:
        other.stdout.readline()
        pool.complete(beside_a_timing())


def test_a_worker_that_is_killed_is_replaced_and_no_kernel_is_blamed(pool, lease):
    (worker,) = pool.all_workers()
    psutil.Process(before := worker.description.post_mortem.pid).kill()
    assert pool.complete(lease.run(Evaluator.gate, binary_of(PACKED))).ok
    assert worker.description.post_mortem.pid != before
