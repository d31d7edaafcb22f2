"""`record_command`, with real processes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.support.commands import environment, is_alive, wait_until
from tuner.program import process_tree, saving
from tuner.program.journal import Journal, read_journals
from tuner.program.recording import record_command
from tuner.program.saving import save
from tuner.program.settings import Settings
from tuner.runtime.tally import CallKind
from tuner.store.workloads import locked_workload
from tuner.variants.errors import InputError


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", environment()["PYTHONPATH"])
    monkeypatch.chdir(tmp_path)


def test_the_calls_and_the_seconds_after_imports(store, tmp_path, capfd):
    """The program moves its own clock, so that the seconds do not depend on the machine."""
    (tmp_path / "slow.py").write_text("import __main__; __main__.skip(100_000)")
    (tmp_path / "work.py").write_text("""
import __main__, slow, torch
__main__.skip(2000)
torch.set_num_threads(2)
torch.linalg.cholesky(torch.eye(4).requires_grad_()).sum().backward()
torch.set_num_threads(1)
torch.linalg.cholesky(torch.eye(4))
""")
    code = """
import os, sys, time
def skip(seconds, clock=[time.perf_counter]):
    clock.append(lambda before=clock[-1]: before() + seconds)
    time.perf_counter = clock[-1]
skip(1000)
import work, torch, tuner
tuner.load_dispatch()
if os.fork() == 0:
    skip(4000)
    torch.linalg.cholesky(torch.eye(4))
    os.kill(os.getpid(), 9)
os.wait()
print("output")
sys.exit(3)
"""
    found = record_command([sys.executable, "-c", code], store, output_to_stderr=True)
    assert capfd.readouterr() == ("", "output\n")
    assert sorted((use.op, use.threads, use.calls) for use in found.uses) == [
        ("cholesky", 1, 2),
        ("cholesky", 2, 1),
        ("cholesky_backward", 2, 1),
    ]
    assert {(use.dtype, use.device, use.shape, use.match, use.is_built_in) for use in found.uses} == {
        ("float32", "cpu", "1x4", "fallback", True)
    }
    assert 7000 < found.seconds < 7500
    assert (found.status, found.processes, found.interrupted) == (3, 2, False)


def test_a_missing_command(store):
    with pytest.raises(InputError, match="no such command"):
        record_command(["no-such-program"], store, output_to_stderr=False)


def test_nothing_is_left_running(store, tmp_path):
    script = "setsid sleep 600 & echo $! > pid"
    found = record_command(["sh", "-c", script], store, output_to_stderr=False)
    assert (found.status, found.uses, found.seconds, found.processes) == (0, [], 0, 0)
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or not is_alive(psutil.Process(pid))


def test_a_program_that_ignores_ctrl_c_is_ended(store, monkeypatch):
    monkeypatch.setattr(process_tree, "GRACE_S", 0.1)
    monkeypatch.setattr(process_tree, "TERMINATION_S", 0.1)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    try:
        found = record_command(
            ["sh", "-c", "trap '' INT TERM; kill -INT $PPID; sleep 600"], store, output_to_stderr=False
        )
    finally:
        signal.signal(signal.SIGINT, before)
    assert (found.interrupted, found.status < 0) == (True, True)


CALLER = """
import json, pathlib, signal, sys
from tuner.program import process_tree, recording
process_tree.GRACE_S = 600
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, lambda *_: sys.exit(77))
found = recording.record_command(sys.argv[1:], pathlib.Path("store"), output_to_stderr=True)
print(json.dumps([found.interrupted, found.status]))
"""
COUNTS_INTERRUPTS = """
import os, pathlib, signal, sys, time
got = []
signal.signal(signal.SIGINT, lambda *_: (got.append(1), pathlib.Path("got").touch()))
pathlib.Path("pid").write_text(str(os.getpid()))
while not got or sys.argv[1] == "twice":
    time.sleep(0.02)
time.sleep(0.7)
sys.exit(len(got))
"""


@pytest.mark.parametrize("how", ["group", "alone", "twice", "terminated"])
def test_signals(tmp_path, how):
    command = [sys.executable, "-c", CALLER, sys.executable, "-c", COUNTS_INTERRUPTS, how]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as caller:
        try:
            program = psutil.Process(
                int(wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
            )
            (os.kill if how in ("alone", "terminated") else os.killpg)(
                caller.pid, signal.SIGTERM if how == "terminated" else signal.SIGINT
            )
            if how == "twice":
                wait_until((tmp_path / "got").exists)
                while caller.poll() is None and is_alive(program):  # two signals that are pending at once count as one
                    caller.send_signal(signal.SIGINT)
                    time.sleep(0.5)
            output, _ = caller.communicate(timeout=120)
        except BaseException:
            os.killpg(caller.pid, signal.SIGKILL)
            raise
    assert not is_alive(program)
    if how == "terminated":
        assert (caller.returncode, output) == (77, b"")
    else:
        assert json.loads(output) == [True, -signal.SIGKILL if how == "twice" else 1]


def test_each_count_reaches_the_file_once_and_an_ended_journal_is_removed(tmp_path, monkeypatch):
    settings = Settings("", journals=str(tmp_path / "journals"), record=str(tmp_path / "shapes.csv"))
    journals = [Journal(tmp_path / "journals") for _ in range(2)]
    tallies = [each.add(CallKind("cholesky", "float32", "cpu", "1x4", "exact", 1, True)) for each in journals]
    for calls in (1, 5, 5, 9):
        for tally in reversed(tallies):
            tally.python_calls, tally.timed_ns = calls, calls * 10_400
        with monkeypatch.context() as patch, contextlib.suppress(SystemExit):  # a writer that is killed halfway
            patch.setattr(saving, "write_workload", lambda *_: sys.exit())
            save(settings, None)
        save(settings, None)
    del journals[0], tallies[0], tally
    save(settings, None)
    with locked_workload(tmp_path / "shapes.csv") as uses:
        assert [(use.calls, use.time_us) for use in uses] == [(18, 188)]
    assert [each.path for each in read_journals(tmp_path / "journals")] == [journals[0].path]


def test_a_lazy_import_in_a_call_is_no_part_of_its_time(store, tmp_path):
    (tmp_path / "slow.py").write_text("import __main__; __main__.now[0] += 5000")
    code = """
import time, torch, tuner
from tuner.runtime import counting
now, factor = [time.perf_counter()], torch.linalg.cholesky_ex
time.perf_counter, counting.perf_counter_ns = lambda: now[0], lambda: round(now[0] * 1e9)
def slowly(*given, **named):
    import slow
    now[0] += 2
    return factor(*given, **named)
dispatch = tuner.load_dispatch()
torch.linalg.cholesky_ex = slowly
dispatch.call("cholesky", torch.eye(4))
"""
    (use,) = record_command([sys.executable, "-c", code], store, output_to_stderr=False).uses
    assert (use.calls, use.time_us) == (1, pytest.approx(2e6))
