"""A fault of the machine stops a search with its cause. It is stored as no variant's result, and removes no row."""

import errno
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.own_ops import LOOP, own_op, planted_op
from tests.support.parts import CHOLESKY, PACKED, binary_of, shape
from tests.support.searches import Told, asking_for, published
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.measure.post_mortem import PostMortem, oom_kills
from tuner.store.releases import Releases
from tuner.store.trials import Finding, Outcome, TrialLog
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.errors import MachineError
from tuner.variants.load import shared_library
from tuner.variants.load.devices import Device
from tuner.variants.spec.shape import Shape
from tuner.workers.errors import WorkError
from tuner.workers.lease import Lease
from tuner.workers.local import local_pool
from tuner.workers.progress import Progress

AT_ONCE = "def at_once(x, s, order):\n"
SHORTAGES = {
    "raise torch.OutOfMemoryError('CUDA out of memory. Tried to allocate 20.00 MiB.')": "short of memory",
    "raise MemoryError": "short of memory",
    "raise torch.AcceleratorError('CUDA error: out of memory')": "short of memory",
    "raise torch.AcceleratorError('CUDA error: uncorrectable ECC error encountered')": "nvidia-smi",
    "open('/dev/full', 'wb', buffering=0).write(b'a compiled kernel')": "free some disk space",
    "raise OSError('/tmp/k.so: failed to map segment from shared object')": "TMPDIR",
}


def trial(op, variant):
    evaluator = Evaluator(Experiment(op, Shape.parse(op.axes, "5x3"), "strict"), Device())
    return evaluator.trial(build(recipe_for(op.variant(variant), Device().target)))


@pytest.mark.parametrize("statement", SHORTAGES)
def test_a_function_that_meets_a_shortage_is_not_blamed(tmp_path, statement):
    with pytest.raises(MachineError, match=SHORTAGES[statement]):
        trial(own_op(tmp_path, (AT_ONCE, f"{AT_ONCE}    {statement}\n")), "whole/order=left")


@pytest.mark.parametrize("module", ["torch", "__import__('numpy')"])
def test_a_function_that_asks_for_more_than_any_machine_has_is_blamed(tmp_path, module):
    finding = trial(own_op(tmp_path, (AT_ONCE, f"{AT_ONCE}    {module}.empty(1 << 50)\n")), "whole/order=left")
    assert (finding.outcome, "more than its limit" in finding.message) == ("launch_error", True)


def test_a_template_that_lacks_a_function_is_blamed(tmp_path):
    op = own_op(tmp_path)
    (tmp_path / "scaled.hpp").write_text("int lost();\n" + LOOP.replace("return tuner::kOk", "return lost()"))
    finding = trial(op, "loop/unroll=1")
    assert (finding.outcome, "undefined symbol" in finding.message) == ("launch_error", True)


def test_a_binary_that_cannot_be_unpacked_is_the_machines_fault(monkeypatch):
    def full(path, content):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    binary = binary_of(PACKED)
    monkeypatch.setattr(shared_library, "_loaded", {})
    monkeypatch.setattr(Path, "write_bytes", full)
    monkeypatch.setattr(shared_library, "_CLOSE_ON_EXEC", -1)  # Linux then refuses to make a file in memory
    with pytest.raises(MachineError, match=r"does not load: .*No space left"):
        Evaluator(Experiment(CHOLESKY, shape("2x8"), "strict"), Device()).gate(binary)
    monkeypatch.setattr(tempfile, "tempdir", "/no/such/folder")
    with pytest.raises(MachineError, match=r"does not load: .*/no/such/folder"):
        shared_library.load_shared_library(binary)


@pytest.mark.parametrize(
    "said", ["ld: final link failed: No space left on device", "g++: Killed signal terminated program cc1plus"]
)
def test_a_compiler_that_runs_out_of_room_is_the_machines_fault(tmp_path, monkeypatch, said):
    (compiler := tmp_path / "c++").write_text(f'#!/bin/sh\n[ "$1" = --version ] && exit\necho "{said}"; exit 1\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    with pytest.raises(MachineError, match=f"{said[-20:]}; free some"):
        binary_of(PACKED)


def test_a_worker_that_linux_killed_for_memory_is_the_machines_fault(tmp_path):
    now = oom_kills()
    assert PostMortem(tmp_path / "log", now + 1000).cause_of_death().outcome == "lost"
    with pytest.raises(MachineError, match="lack of memory"):
        PostMortem(tmp_path / "log", now - 1).cause_of_death()


def test_an_old_driver_stops_the_search_and_spoils_nothing(search, store):
    search()
    table, trials = (store / "dispatch.parquet").read_bytes(), TrialLog(store).find()
    with pytest.raises(MachineError, match=r"status 35: CUDA driver version is insufficient.*update NVIDIA's driver"):
        search(faults=("old_driver",))
    assert ((store / "dispatch.parquet").read_bytes(), TrialLog(store).find()) == (table, trials)


def test_an_incumbent_that_does_not_load_keeps_its_row(search, store):
    search()
    (row,) = Releases(store).current().rows
    Releases(store).publish([row := replace(row, binary=b"\x7fELF of another system")])
    with pytest.raises(WorkError, match="its row stays: the binary does not load"):
        search(delays=(100,))
    assert Releases(store).current().rows == (row,)


@pytest.mark.parametrize(
    ("outcome", "message", "reused"),
    [
        ("launch_error", "the binary does not load: /tmp/a.so: failed to map segment from shared object", False),
        ("launch_error", "the binary does not load: [Errno 28] No space left on device", False),
        ("launch_error", "it ran out of memory: CUDA out of memory. Tried to allocate 2.00 GiB", False),
        ("launch_error", "the launch failed with status 35: CUDA driver version is insufficient for CUDA", False),
        ("launch_error", "the function failed: OSError(28, 'No space left on device')", False),
        ("crash", "CUDA error: out of memory", False),
        ("launch_error", "the launch failed with status 1: invalid argument", True),
        ("launch_error", "it asked for more than its limit of 6.0 GiB", True),
        ("crash", "its process died: Segmentation fault", True),
    ],
)
def test_the_machines_faults_in_an_older_log_are_not_reused(study_of, request_for, outcome, message, reused):
    def study():
        return study_of(request_for())

    study().record(study().candidates[0], Finding(Outcome(outcome), message), 1.0)
    assert study().reused == reused


@pytest.mark.full
def test_floods_and_leaks_are_the_kernels_fault_and_forked_children_stall_nothing(search, store, pool, tmp_path):
    causes = {
        "prints_in_each_call": ("wrong", "printed more than the limit of 4 MiB"),
        "prints_for_ever": ("wrong", "printed more than the limit of 4 MiB"),
        "leaks": ("wrong", "leaks about"),
        "forks_and_crashes": ("crash", "Segmentation fault"),
        "forks": ("ok", ""),
    }
    op = planted_op(tmp_path, *causes)
    search(op=op, shapes=(Shape.parse(op.axes, "8x16"),))
    findings = {trial.params.get("way"): trial.finding for trial in TrialLog(store).find()}
    for way, (outcome, words) in causes.items():
        assert (findings[way].outcome, words in findings[way].message) == (outcome, True), findings[way]
    assert published(store) == ["way=forks"]
    logs = pool.workers(pool.device_kinds()[0])[0].description.post_mortem.log.parent
    assert sum(path.stat().st_blocks for path in logs.glob("worker-*")) * 512 < 64 << 20


class SmallMachine(Device):
    def memory(self):
        return 1 << 29


def test_a_kernel_that_allocates_without_end_is_stopped(tmp_path):
    hoard = "    hoard = []\n    while True:\n        hoard.append(torch.ones(1 << 20 if len(hoard) < 250 else 0))\n"
    op = own_op(tmp_path, (AT_ONCE, AT_ONCE + hoard))
    binary = build(recipe_for(op.variant("whole/order=left"), Device().target))
    experiment = Experiment(op, Shape.parse(op.axes, "5x3"), "strict")
    with local_pool([SmallMachine()], 1, Progress()) as pool, Lease(pool, *pool.device_kinds(), experiment) as lease:
        finding = pool.complete(lease.run(Evaluator.trial, binary))
    assert (finding.outcome, finding.message) == ("wrong", "the kernel took more memory than its limit of 0.1 GiB")


def test_nothing_is_timed_while_another_search_has_the_device_and_the_wait_says_so(search, store, monkeypatch):
    class Impatient(Told):
        def warn(self, text):
            if f"the lock on cpu, which process {pid} holds" in text:
                self.warnings.append(TrialLog(store).find())
                other.stdin.close()

    monkeypatch.setattr("tuner.workers.pool.POLL_S", 0.05)
    with asking_for("cpu") as other:
        pid = int(other.stdout.readline())
        assert search(progress=(told := Impatient())).release == 1
    assert told.warnings[0] == []
