"""`tuner run`, with real processes. Importing torch takes seconds, so each program checks many things."""

import csv
import json
import os
import signal
import socket
import sys
import venv

import pytest

from tests.support.commands import TUNER, Running, environment, run, tuner, wait_until
from tests.support.daemon import TOKEN, idle_daemon
from tests.support.parts import row_for
from tuner.cli import parser
from tuner.cli.run import command_of
from tuner.runtime.guest import PERIOD_VARIABLE
from tuner.store.releases import Releases
from tuner.store.rows import Serves
from tuner.store.uploads import Uploads

ROW = {"serves": Serves({"batch": (1, 1000), "n": (1, 64)}), "threads": 1}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """The temporary folder of the commands."""
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.chdir(tmp_path)
    return folder


def counts(path):
    with path.open() as file:
        return {(row["op"], row["shape"], row["match"]): int(row["calls"]) for row in csv.DictReader(file)}


@pytest.mark.parametrize("words", ["-- x --help --json", "x --table y -- z", "-- x -- --store", "-- --help"])
def test_the_commands_flags_are_its_own(words):
    options = parser().parse_args(["run", "--record", "a", *words.split()])
    assert (command_of(options), options.table, options.store) == (words.removeprefix("-- ").split(), None, None)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "name a command"),
        ("--", "name a command"),
        ("--table missing.parquet -- false", "no such file"),
        ("--table damaged.parquet -- false", "not a whole Parquet file"),
        ("--table tmp -- false", "no such file"),
        ("--table= -- false", "needs a path"),
        ("--record missing/shapes.csv -- false", "cannot write"),
        ("--record tmp -- false", "needs a file"),
        ("--record store/dispatch.parquet -- false", "is the table"),
        ("--record store/trials.sqlite -- false", "belongs to the store"),
        ("--record ftp://127.0.0.1 -- false", "only over HTTPS"),
    ],
)
def test_bad_input_is_refused_before_the_command_starts(cli, store, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.setattr(os, "execve", lambda *_: pytest.fail("the command was started"))
    Releases(store).publish([row_for("1x8", binary=None, kind="builtin")])
    (tmp_path / "damaged.parquet").write_bytes(b"PAR1")
    assert cause in cli("run", *arguments.split(), status=2)


@pytest.mark.parametrize(("name", "status"), [("no-such-program", 127), ("./text", 126), ("./tmp", 126)])
def test_a_command_that_cannot_run_has_a_shells_status_and_replaces_no_recording(cli, tmp_path, name, status):
    (tmp_path / "text").write_text("kept")
    cli("run", "--record", "text", "--", name, status=status)
    assert (tmp_path / "text").read_text() == "kept"


def test_the_process_becomes_the_command(tmp_path):
    (script := tmp_path / "script").write_text(  # it has no #! line
        'echo $PPID "$@" $OMP_PROC_BIND ${LC_CTYPE-unset}; cat; grep SigIgn /proc/self/status; kill -USR1 $$'
    )
    script.chmod(0o755)
    variables = {name: value for name, value in environment(OMP_PROC_BIND="true").items() if name[:3] != "LC_"}
    options = {
        "status": -signal.SIGUSR1,
        "env": variables | {"LANG": "C"},
        "input": "typed\n",
        "preexec_fn": lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN),
    }
    ours = run([*TUNER, "run", "--", "./script", "--help", "a b", ""], **options)
    assert ours.stdout == run(["sh", "./script", "--help", "a b", ""], **options).stdout
    assert (ours.stderr.count("\n"), "nothing is published" in ours.stderr) == (1, True)


def test_a_python_without_torch_loads_nothing_and_keeps_its_own_sitecustomize(tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("print('own')")
    code = "import sys; print(sys.path, sorted({*sys.modules} - {'atexit'}), sys.modules.get('sitecustomize'))"
    script = '"$0" -c "$1"; PYTHONPATH="$PYTHONPATH:own" "$0" -c "$1"'
    command = ["sh", "-c", script, sys.executable, code]
    assert tuner("run", "--record", "shapes.csv", "--", *command).stdout == run(command).stdout
    assert counts(tmp_path / "shapes.csv") == {}


def test_another_environment_runs_unharmed_with_one_warning(tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    (tmp_path / "torch.py").write_text("answer = 42")
    code = "import sys; print('before', file=sys.stderr); import torch; print(torch.answer)"
    script = 'PYTHONPATH="${PYTHONPATH%%:*}" other/bin/python -W error -c "$0"'
    done = tuner("run", "--", "sh", "-c", script, code)
    _, before, warning = done.stderr.splitlines()
    assert (done.stdout, before, "variant-tuner is not installed there" in warning) == ("42\n", "before", True)


PROGRAM = """
import json, multiprocessing, os, sys, threading, time
os.chdir("/")
from tuner import load_dispatch  # so that a module of ours is what imports torch
import torch

def factor(n):
    return float(torch.linalg.cholesky(torch.eye(n)).sum())

def killed():
    factor(5)
    os.kill(os.getpid(), 9)

factor(8)
dispatch = load_dispatch()
with dispatch.record() as own:
    dispatch.cholesky(torch.eye(8))
    with dispatch.patch_torch():
        factor(8)
    dispatch.tridiagonal(1.0, 4.0, 1.0, torch.ones(2, 9))
factor(8)
fork = multiprocessing.get_context("fork")
with fork.Pool(2) as pool:
    pool.map(factor, [7] * 20)
for child in (fork.Process(target=factor, args=(8,)), fork.Process(target=killed)):
    child.start()
    child.join()
left_open = fork.Pool(1)
left_open.apply(factor, (6,))
print(json.dumps([dispatch.release, dispatch._router.number, sum(use.calls for use in own.uses)]))
"""


def test_every_call_of_every_process_is_recorded_once(tmp_path, scratch):
    Releases(tmp_path / "other").publish([row_for("1x8", **ROW)])
    python = [sys.executable, "-W", "error::UserWarning", "-c", PROGRAM]
    done = tuner("run", "--table", "other", "--record", "shapes.csv", "--", *python, **{PERIOD_VARIABLE: 0.1})
    assert (json.loads(done.stdout), done.stderr) == ([1, 0, 3], "")
    found = counts(tmp_path / "shapes.csv")
    assert {key[:2]: calls for key, calls in found.items()} == {
        ("cholesky", "1x8"): 5,
        ("cholesky", "1x7"): 20,
        ("cholesky", "1x6"): 1,
        ("cholesky", "1x5"): 1,
        ("tridiagonal", "1x9x2"): 1,
    }
    assert ("cholesky", "1x8", "exact") in found
    assert list(scratch.iterdir()) == []


def test_a_program_that_never_ends_is_saved_and_our_own_commands_leave_the_run(tmp_path):
    code = """
import os, threading, time, torch
is_patched = lambda: "tuner" in torch._C._dispatch_dump("aten::linalg_cholesky_ex")
torch.linalg.cholesky(torch.eye(3))
before = is_patched(), threading.active_count(), "_TUNER_RUN_TABLE" in os.environ
while "1x3" not in open("shapes.csv").read():
    time.sleep(0.05)
import tuner.measure
print(*before, "_TUNER_RUN_TABLE" in os.environ, tuner.runtime.operators.patch._routers, flush=True)
time.sleep(600)
"""
    with Running("run", "--record", "shapes.csv", "--", sys.executable, "-c", code) as running:
        assert running.process.stdout.readline() == "True 1 True False []\n"
        running.process.terminate()
        running.finish(-signal.SIGTERM)
    assert counts(tmp_path / "shapes.csv") == {("cholesky", "1x3", "fallback"): 1}


@pytest.mark.full
def test_spawned_workers_data_loaders_and_nested_runs(tmp_path, scratch):
    (tmp_path / "tuner.py").write_text("""
import multiprocessing

def factor(n):
    import torch
    return torch.linalg.cholesky(torch.eye(n)).sum().item()

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.map(factor, [3] * 10)
""")
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/loader.py").write_text("""
import torch
factor = lambda _: torch.linalg.cholesky(torch.eye(4))
list(torch.utils.data.DataLoader(range(6), num_workers=2, collate_fn=factor))
""")
    script = '"$0" -P -m tuner run -- "$0" sub/loader.py && "$0" tuner.py'
    run([sys.executable, "-P", "-m", "tuner", "run", "--record", "shapes.csv", "sh", "-c", script, sys.executable])
    assert counts(tmp_path / "shapes.csv") == {("cholesky", "1x3", "fallback"): 10, ("cholesky", "1x4", "fallback"): 6}
    assert list(scratch.glob("tuner-*")) == []


@pytest.mark.full
def test_the_program_keeps_its_state(store):
    Releases(store).publish([row_for("1x8", **ROW)])
    code = """
import random, sys, warnings
random.seed(0)
import torch
torch.set_num_interop_threads(1)
print(random.random(), torch.get_num_threads(), sys.path, warnings.filters)
torch.manual_seed(0)
print(torch.linalg.cholesky(torch.eye(8)).sum(), torch.rand(1))
"""
    command = [sys.executable, "-W", "error", "-c", code]
    ours, plain = tuner("run", "--record", "shapes.csv", "--", *command), run(command)
    assert (ours.stdout, ours.stderr) == (plain.stdout, plain.stderr)


@pytest.mark.full
def test_a_daemon_is_followed_and_gets_the_workload(tmp_path):
    code = """
import sys, time, torch, tuner.runtime.loading as loading
torch.linalg.cholesky(torch.eye(3))
while loading._run.dispatch.release is None:
    time.sleep(0.05)
print(loading.load_dispatch().release, flush=True)
torch.linalg.cholesky(torch.eye(8))
"""
    served = tmp_path / "served"
    with idle_daemon(served) as daemon:
        assert "401" in tuner("run", "--record", daemon.url, "--", "true", status=2, TUNER_TOKEN="wrong").stderr
        arguments = ("run", "--table", daemon.url, "--record", daemon.url, "--", sys.executable, "-c", code)
        with Running(*arguments, TUNER_TOKEN=TOKEN, **{PERIOD_VARIABLE: 0.1}) as running:
            wait_until(Uploads(served).totals)
            Releases(served).publish([row_for("1x8", **ROW)])
            assert running.finish()[0] == "1\n"
    assert len({each.shape for each in Uploads(served).totals() if each[:2] == ("cholesky", "float32")}) == 2


@pytest.mark.full
def test_a_daemon_that_is_down_does_no_harm(scratch):
    code = "import time, torch; torch.linalg.cholesky(torch.eye(3)); time.sleep(0.5); print('done')"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        done = tuner("run", "--record", url, "--", sys.executable, "-W", "error", "-c", code, **{PERIOD_VARIABLE: 0.1})
    assert (done.stdout, done.stderr.count("was not saved"), "Traceback" in done.stderr) == ("done\n", 1, False)
    assert list(scratch.iterdir()) == []
