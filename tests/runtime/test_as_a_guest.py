"""Programs that work on torch alone, and do unusual things with threads, signals, forks and imports."""

import multiprocessing
import queue
import signal
import sys
import threading

import pytest

from tests.cli.test_run import counts
from tests.support.commands import environment, python, run, tuner
from tuner.cli import parser
from tuner.cli.run import command_of
from tuner.program.recording import record_command
from tuner.runtime import guest
from tuner.runtime.guest import in_background
from tuner.runtime.operators import patch
from tuner.variants.errors import MachineError

LAUNCHER = ["sh", "-c", 'PYTHONPATH="$PWD/agent:$PYTHONPATH" exec "$@"', "launcher"]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", environment()["PYTHONPATH"])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own").mkdir()
    (tmp_path / "agent").mkdir()
    (tmp_path / "agent/sitecustomize.py").write_text("print('agent', flush=True)")


def recorded(tmp_path, code, *launcher):
    """The program's output, our warnings, and the calls at each shape."""
    (tmp_path / "own/program.py").write_text(code)
    done = tuner("run", "--record", "shapes.csv", "--", *launcher, sys.executable, "own/program.py")
    calls = {f"{op} {shape}": count for (op, shape, _), count in counts(tmp_path / "shapes.csv").items()}
    return done.stdout.split(), done.stderr.splitlines()[1:], calls


OUTLIVES_THE_MAIN_THREAD = """
import threading, torch
def refuse(*_):
    raise RuntimeError("can't start new thread")
def train():
    threading.main_thread().join()
    threading.Thread.start = refuse
    factor = torch.eye(16).repeat(256, 1, 1).requires_grad_()
    torch.cholesky_solve(torch.ones(256, 16, 8), factor).sum().backward()
    loss = torch.cholesky_inverse(factor).sum()
    with torch.autograd.graph.save_on_cpu():
        loss.backward()
    print("trained")
threading.Thread(target=train).start()
"""


def test_behind_another_sitecustomize_a_backward_pass_outlives_the_main_thread(tmp_path):
    calls = {"cholesky_solve 256x16x8": 2, "cholesky_inverse 256x16": 1}
    assert recorded(tmp_path, OUTLIVES_THE_MAIN_THREAD, *LAUNCHER) == (["agent", "trained"], [], calls)


@pytest.mark.full
def test_behind_another_sitecustomize_our_modules_may_import_torch_and_workers_may_be_spawned(tmp_path):
    code = """
import multiprocessing
def factor(n):
    import torch
    torch.linalg.cholesky(torch.eye(n))
if __name__ == "__main__":
    from tuner import load_dispatch
    factor(3)
    (worker := multiprocessing.get_context("spawn").Process(target=factor, args=(4,))).start()
    worker.join()
"""
    output, *rest = recorded(tmp_path, code, *LAUNCHER)
    assert (set(output), *rest) == ({"agent"}, [], {"cholesky 1x3": 1, "cholesky 1x4": 1})


DISTURBS_THE_RECORDER = """
import csv, os, signal, torch
print("imported")
import secrets
from tuner.program import journal
journal.MOST_KEYS = 2
factor = lambda n: torch.linalg.cholesky(torch.eye(n))
for n in (1, 2, 3, 4, 5, 1):
    factor(n)

def time_out(*_):
    raise TimeoutError
signal.signal(signal.SIGALRM, time_out)
write, os.pwrite = os.pwrite, lambda *_: signal.raise_signal(signal.SIGALRM)
try:
    factor(6)
except TimeoutError:
    print("timed-out")
os.pwrite = lambda *_: 1 / 0
print(factor(7).sum().item(), csv.OWN, secrets.OWN)
os.pwrite = write
"""


def test_own_modules_many_shapes_a_signal_and_a_fault_of_the_recorder(tmp_path):
    for name in ("csv", "secrets"):
        (tmp_path / f"own/{name}.py").write_text(f"print(OWN := {name!r})")
    output, (warning,), calls = recorded(tmp_path, DISTURBS_THE_RECORDER)
    assert output == ["csv", "imported", "secrets", "timed-out", "7.0", "csv", "secrets"]
    assert ("no longer recorded" in warning, "ZeroDivisionError" in warning) == (True, True)
    assert calls == {f"cholesky 1x{n}": 1 + (n == 1) for n in range(1, 6)}


def test_tune_keeps_the_costliest_shapes_and_the_time_of_the_rest(store, capfd):
    code = """
import itertools, time, types, torch
from tuner.runtime import workload
from tuner.program import journal
journal.MOST_KEYS, workload.time = 4, types.SimpleNamespace(perf_counter=itertools.count().__next__)  # 1 s a call
for n in (1, 2, 2, 2, *range(3, 9), *[9] * 5, *range(10, 15), *[1] * 4, 2, 2, 2):
    torch.linalg.cholesky(torch.eye(n))
"""
    found = record_command([sys.executable, "-c", code], store, output_to_stderr=False)
    assert [(use.shape, use.calls) for use in found.uses] == [("1x2", 6), ("1x9", 5), ("1x1", 4)]
    assert (found.dropped_us, found.processes) == (12e6, 1)
    assert capfd.readouterr().err.count("only the costliest are recorded") == 1


def test_tune_names_what_kept_a_process_from_recording(store):
    code = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
import torch
torch.linalg.cholesky(torch.eye(3))
"""
    with pytest.raises(MachineError, match=r"could not be recorded.*File too large"):
        record_command([sys.executable, "-c", code], store, output_to_stderr=False)
    with pytest.raises(MachineError, match="its files were removed"):
        record_command(["sh", "-c", 'rm "$_TUNER_RUN_JOURNALS"/*'], store, output_to_stderr=False)


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("python3.12 -u -I x.py", "python3.12 -u -I"),
        ("/bin/python -Es x.py", "python -Es"),
        ("env PYTHONPATH=src python x.py", "PYTHONPATH=src"),
        ("env -i python x.py", "env -i"),
        ("sh -c PYTHONPATH=src:$PYTHONPATH", None),
        ("python -u x.py -I -E", None),
        ("python -m tool -I", None),
    ],
)
def test_a_command_that_shuts_the_run_out_is_named(capsys, command, named):
    command_of(parser().parse_args(["run", "--", *command.split()]))
    said = capsys.readouterr().err
    assert f"{named!r} hides the table" in said if named else not said


def test_our_thread_takes_no_signal_and_blocks_none_of_the_programs(monkeypatch):
    def blocked():
        return signal.pthread_sigmask(signal.SIG_BLOCK, ())

    seen, before, listed = queue.SimpleQueue(), blocked(), threading.enumerate()
    in_background(lambda: seen.put((signal.SIGTERM in blocked(), threading.enumerate())))
    assert seen.get(timeout=120) == (True, listed)
    monkeypatch.setattr(guest, "start_new_thread", lambda function, _: seen.put(function))  # as gevent's does
    in_background(blocked)
    assert seen.get_nowait()() == before


FORKS = """
import ctypes, os, signal, numpy
matrices = numpy.tile(4 * numpy.eye(60, dtype="f"), (8, 1, 1))

def in_child(work, fork=os.fork):
    if not (child := fork()):
        signal.alarm(120)
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def factor(threads=2):
    import torch, tuner
    torch.set_num_threads(threads)
    dispatch, before = tuner.load_dispatch(), len(os.listdir("/proc/self/task"))
    match = dispatch.select("cholesky", batch=8, n=60).match
    if match != "fallback":
        assert dispatch.cholesky_ex(torch.from_numpy(matrices)).L.numpy().sum() == 960
    print(match, len(os.listdir("/proc/self/task")) - before, flush=True)
"""


def test_forked_children_have_all_their_threads_after_ours_have_run(dispatch):
    """The outermost child imports torch itself, so it has nothing to inherit either."""
    code = """
def parent():
    factor()
    in_child(factor)
    factor()
    in_child(factor, ctypes.PyDLL(None).fork)
    factor()
    import torch
    in_child(lambda: print(torch.ones(1 << 20).sum().item(), flush=True))
in_child(parent)
"""
    assert python(FORKS + code).splitlines() == ["nearest 1"] * 5 + ["1048576.0"]


def test_a_child_that_inherits_torchs_threads_and_then_loads_a_table_never_starts_any(dispatch):
    code = """
import torch
torch.set_num_threads(2)
torch.ones(1 << 20).sum()
in_child(lambda: (factor(), in_child(factor), factor(1)))
"""
    assert python(FORKS + code).splitlines() == ["fallback 0", "fallback 0", "nearest 0"]


def test_a_child_can_patch_although_another_thread_was_patching_at_the_fork(dispatch):
    holding, forked = threading.Event(), threading.Event()

    def hold():
        with patch._lock:
            holding.set()
            forked.wait()

    (thread := threading.Thread(target=hold)).start()
    holding.wait()
    (child := multiprocessing.get_context("fork").Process(target=dispatch.patch_torch().__enter__)).start()
    forked.set()
    thread.join()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.full
@pytest.mark.parametrize("step", ["node.Node.start_raylet", "worker.connect"])
def test_sigterm_while_ray_starts_is_as_at_any_other_moment(step):
    code = """
import os, pkgutil, signal, sys
from tuner import cli
from tuner.workers import ray_session
confine = ray_session.confine_to_loopback
def confine_and_arm():
    confine()
    owner, _, name = f"ray._private.{sys.argv[1]}".rpartition(".")
    step = getattr(owner := pkgutil.resolve_name(owner), name)
    setattr(owner, name, lambda *given, **named: (step(*given, **named), signal.raise_signal(signal.SIGTERM))[0])
ray_session.confine_to_loopback = confine_and_arm
sys.exit(cli.main(["search", "--shape", "8x16", "--trials", "1"]))
"""
    done = run([sys.executable, "-c", code, step], status=128 + signal.SIGTERM)
    assert done.stderr == "tuner: interrupted; the work that had finished is kept\n"
