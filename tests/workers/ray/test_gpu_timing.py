"""`tuner bench` and builds, with real Ray and a declared GPU whose times are stated."""

import json
import os
import shlex
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.own_ops import own_op
from tests.support.queued_gpu import QueuedEvent, QueuedGpu
from tuner.cli.comparing import print_benchmark
from tuner.inspection.bench import bench_on
from tuner.inspection.contenders import plan_comparisons
from tuner.measure import cores
from tuner.variants.build.toolchain import find_cxx
from tuner.variants.spec.shape import Shape
from tuner.workers.ray.opening import ray_pool
from tuner.workers.ray.session import environment

AT_ONCE = "def at_once(x, s, order):\n"
STATED = """\
    from tests.support.queued_gpu import QueuedGpu

    QueuedGpu.cuda.launch(300, 40)
    if order == "right":
        QueuedGpu.cuda.synchronize()
"""
COMPILER = """\
import os, sys
if "-shared" in sys.argv:
    open(sys.argv[1], "w").write(str(sorted(os.sched_getaffinity(0))))
os.execv(sys.argv[2], sys.argv[2:])
"""


class Witnessed(QueuedGpu):
    """Whenever a clock reads its events, this leaves a file named after the CPUs that its process's threads may use."""

    def __init__(self, index=0):
        super().__init__(index)
        self.cuda.Event = lambda enable_timing: WitnessedEvent(self.cuda)


class WitnessedEvent(QueuedEvent):
    def elapsed_time(self, end):
        cpus = set().union(*(os.sched_getaffinity(thread.id) for thread in psutil.Process().threads()))
        (Path(os.environ["WITNESS"]) / str(sorted(cpus))).touch()
        return super().elapsed_time(end)


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """A benchmark, and the CPUs of its timings, of a build and of this process meanwhile."""
    folder, witness = (tmp_path_factory.mktemp(name) for name in ("op", "witness"))
    op, before = own_op(folder, (AT_ONCE, AT_ONCE + STATED)), os.sched_getaffinity(0)
    named = ["whole/order=left", "whole/order=right"]
    (comparison,) = plan_comparisons(op, [Shape.parse(op.axes, "3x5")], "strict", named, [], QueuedGpu())
    (folder / "compiler.py").write_text(COMPILER)
    compiler = [sys.executable, "-S", str(folder / "compiler.py"), str(folder / "build"), *find_cxx().command]
    variables = {"CXX": shlex.join(compiler), "WITNESS": str(witness), "TUNER_CACHE": str(folder / "cache")}
    with environment(variables), ray_pool(Witnessed, None) as pool:
        (device_kind,) = pool.device_kinds()
        built = pool.complete(pool.build(device_kind, op.variant("grid/threads=128")))
        benchmark, searching = pool.complete(bench_on(pool, device_kind, comparison)), os.sched_getaffinity(0)
    assert (built.failure, os.sched_getaffinity(0)) == (None, before)
    timing = [set(json.loads(path.name)) for path in witness.iterdir()]
    return benchmark, timing, set(json.loads((folder / "build").read_text())), searching


@pytest.mark.full
def test_no_compiler_and_no_sampler_may_run_where_a_gpu_is_timed(seen):
    _, (timing,), building, searching = seen
    assert any(timing <= set(core) for core in cores._cores())
    if len(cores._cores()) < 2 or cores.cpu_quota() == 1:
        pytest.skip("needs two cores")
    assert (building & timing, searching & timing) == (set(), set())


@pytest.mark.full
def test_bench_shows_device_time_beside_the_calls(seen, capsys):
    benchmark, *_ = seen
    _, left, right = json.loads(json.dumps(benchmark.document()))["contenders"]
    assert (left["time_us"], left["device_time_us"]) == pytest.approx((340, 41))
    assert (right["time_us"], right["device_time_us"]) == (pytest.approx(340), None)
    print_benchmark(benchmark)
    heading, _, _, left, right, *rest = capsys.readouterr().out.splitlines()
    assert "device time" in heading
    assert (left.count("µs"), right.count("µs")) == (2, 1)
    assert "A call has no device time if the host waits for the GPU during it." in rest
