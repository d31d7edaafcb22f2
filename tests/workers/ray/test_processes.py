"""The real command, watched from outside: its sockets, its processes, and what survives its death."""

import contextlib
import ipaddress
import os
import re
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.commands import TUNER, Running, environment, python, run, tuner, tuner_json, wait_until
from tests.support.own_ops import write_op
from tests.support.parts import row_for
from tests.support.searches import WITHOUT_RAY
from tuner.store.releases import Releases
from tuner.store.trials import TrialLog

SEARCH = ("search", "--device", "cpu", "--threads", "1", "--shape", "8x96")


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_search_names_no_address_but_loopback(tmp_path):
    calls = "trace=bind,connect,sendto,sendmsg,sendmmsg"
    run(
        [
            "strace",
            "-f",
            "--seccomp-bpf",
            "-s0",
            "-e",
            calls,
            "-o",
            tmp_path / "trace",
            *TUNER,
            *SEARCH,
            "--trials",
            "2",
        ]
    )
    named = re.findall(r'(\w+)\(.*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text())
    assert {"bind", "connect"} <= {call for call, _ in named}
    assert {(call, address) for call, address in named if not is_loopback(address)} == set()


@pytest.mark.full
def test_a_search_listens_on_loopback_and_leaves_nothing(tmp_path):
    sockets, folders = set(), set()
    with Running(*SEARCH, "--trials", "3", HOME=tmp_path / "home") as search:
        while search.process.poll() is None:
            for process in search.processes():
                with contextlib.suppress(psutil.Error):
                    folders.add(process.environ().get("RAY_TMPDIR"))
                    sockets |= {
                        (each.status, end.ip)
                        for each in process.net_connections()
                        for end in (each.laddr, each.raddr)
                        if end
                    }
            with contextlib.suppress(subprocess.TimeoutExpired):
                search.process.wait(0.3)
        search.finish()
        assert search.processes() == []
    assert {"LISTEN", "ESTABLISHED"} <= {status for status, _ in sockets}
    assert all(is_loopback(address) for _, address in sockets), sockets
    assert [Path(folder).exists() for folder in folders - {None}] == [False]
    assert not (tmp_path / "home" / ".ray").exists()


def test_ray_imported_too_early_is_refused_before_it_starts():
    code = """
import ray
from tuner.workers.ray.session import WorkError, confine_to_loopback
try:
    confine_to_loopback()
except WorkError as error:
    print(error)
"""
    assert "imported before" in python(code, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1")


def ray_folder(search):
    for process in search.processes():
        with contextlib.suppress(psutil.Error):
            # During exec, a process has a name but no environment.
            if process.name() == "raylet" and (folder := process.environ().get("RAY_TMPDIR")):
                return Path(folder)
    return None


def test_a_search_killed_while_ray_starts_leaves_nothing():
    with Running(*SEARCH) as search:
        folder = wait_until(lambda: ray_folder(search))
        search.process.kill()
        search.wait_for_none(20)
    assert not folder.exists()


def interrupt(process):
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does


def fill_the_disk(process):
    psutil.Process(process.pid).rlimit(resource.RLIMIT_FSIZE, (0, 0))


@pytest.mark.full
@pytest.mark.parametrize(
    ("stop", "status", "words"),
    [
        (interrupt, 130, "interrupted"),
        (lambda process: process.terminate(), 143, "interrupted"),
        (lambda process: process.kill(), -9, ""),
        (fill_the_disk, 1, "cannot use the trial log"),
    ],
    ids=["Ctrl-C", "SIGTERM", "SIGKILL", "full disk"],
)
def test_a_stopped_search_goes_on_from_its_finished_trials(store, stop, status, words):
    Releases(store).publish([row_for("3x5")])
    table, log = (store / "dispatch.parquet").read_bytes(), TrialLog(store)
    with Running(*SEARCH, "--trials", "100") as search:
        wait_until(lambda: len(log.find()) >= 2)
        assert len(tuner_json("trials")["trials"]) >= 2
        folder = ray_folder(search)
        stop(search.process)
        _, errors = search.finish(status)
        search.wait_for_none(20 if status == -9 else 0)
    assert not folder.exists()
    assert words in errors
    assert "Traceback" not in errors
    assert (store / "dispatch.parquet").read_bytes() == table
    finished = log.find()
    assert all(trial.finding.ok for trial in finished)

    (result,) = tuner_json(*SEARCH, "--trials", len(finished) + 1, **WITHOUT_RAY)["results"]
    assert (result["trials_reused"], result["trials_run"]) == (len(finished), 1)
    assert len(Releases(store).current().rows) == 2


@pytest.mark.full
def test_two_searches_on_one_store_lose_nothing(store):
    with Running(*SEARCH, "--trials", "4") as first, Running(*SEARCH[:-1], "4x64", "--trials", "4") as second:
        first.finish()
        second.finish()
    assert len(TrialLog(store).find()) == 8
    assert (len(Releases(store).current().rows), Releases(store).numbers()) == (2, [1, 2])


@pytest.mark.full
def test_a_broken_compiler_is_quoted_with_exit_1(store, tmp_path):
    compiler = tmp_path / "c++"
    compiler.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && echo 1 && exit\necho "[bold]error: out of ideas" >&2; exit 1\n'
    )
    compiler.chmod(0o755)
    said = tuner(*SEARCH, "--trials", "2", status=1, CXX=compiler, **WITHOUT_RAY).stderr
    assert "said:\n[bold]error: out of ideas" in said
    assert "build_error: [bold]error: out of ideas" in tuner("trials", "--failed").stdout
    assert not (store / "dispatch.parquet").exists()


@pytest.mark.full
def test_with_threads_bound_to_cores_a_worker_still_has_them_all(tmp_path):
    witness = (
        f"def at_once(x, s, order):\n    open({str(tmp_path / 'cores')!r}, 'w').write(str(os.sched_getaffinity(0)))\n"
    )
    path = write_op(tmp_path, ("import torch", "import os, torch"), ("def at_once(x, s, order):\n", witness))
    check = ("check", "--op", path, "--device", "cpu", "--shape", "5x3", "--variant", "whole/order=left")
    tuner(*check, OMP_PROC_BIND="true", OMP_PLACES="cores")
    assert (tmp_path / "cores").read_text() == str(os.sched_getaffinity(0))


@pytest.mark.full
def test_a_temporary_folder_that_forbids_code_does_not_stop_a_search(store, tmp_path):
    mount = f'mount -t tmpfs -o noexec none "{tmp_path}/tmp" && exec "$@"'
    (tmp_path / "tmp").mkdir()
    private = ["unshare", "--mount", "--map-root-user", "sh", "-c", mount, "-"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace of its own")
    run([*private, *TUNER, *SEARCH, "--trials", 2], env=environment(TMPDIR=tmp_path / "tmp"))
    assert {trial.finding.ok for trial in TrialLog(store).find() if trial.source_hash} == {True}


@pytest.mark.full
@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_loses_no_finished_shape(store, tmp_path, stop, status):
    """The second shape's inputs are not made until the test allows it."""
    example = f"""def example(rows, width):
    while rows == 2 and not os.path.exists({str(tmp_path / "go on")!r}):
        open({str(tmp_path / "waiting")!r}, "w").close()
        os.sched_yield()
    return torch.randn(rows, width), torch.randn(width)

FAMILIES = {{"""
    path = write_op(tmp_path, ("import torch", "import os, torch"), ("FAMILIES = {", example))
    arguments = ("search", "--op", path, "--device", "cpu", "--threads", 1, "--trials", 1, "--shape", "500x8", "2x8")
    with Running(*arguments) as search:
        wait_until((tmp_path / "waiting").exists)
        os.killpg(search.process.pid, stop)
        search.finish(status)
    assert len(Releases(store).current().rows) == (stop != signal.SIGKILL)
    (tmp_path / "go on").touch()
    said = tuner(*arguments, **WITHOUT_RAY).stderr
    assert ("500x8 racing" in said, len(Releases(store).current().rows)) == (False, 2)
