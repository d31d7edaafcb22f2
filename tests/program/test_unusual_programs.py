"""Programs that work on torch alone, and do unusual things under `tuner run` and `tuner tune`."""

import sys

import pytest

from tests.program.test_run import counts
from tests.support.commands import environment, tuner
from tuner.cli import parser
from tuner.cli.run import command_of
from tuner.program.recording import record_command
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
    calls |= {"matmul 256x16x16x16": 4, "matmul 256x16x16x8": 1}  # those of our derivatives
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
from tuner.runtime import tally
tally.MOST_KINDS = 2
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
import itertools, torch
from tuner.runtime import counting, tally
tally.MOST_KINDS, counting.perf_counter_ns = 4, itertools.count(step=10**9).__next__  # 1 s a call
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
