"""Programs that work on torch alone, and do unusual things with threads, signals and forks."""

import multiprocessing
import queue
import signal
import sys
import threading

import pytest

from tests.support.commands import python, run
from tuner.runtime import guest
from tuner.runtime.guest import in_background
from tuner.runtime.operators import patch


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
from tuner.workers.ray import session
confine = session.confine_to_loopback
def confine_and_arm():
    confine()
    owner, _, name = f"ray._private.{sys.argv[1]}".rpartition(".")
    step = getattr(owner := pkgutil.resolve_name(owner), name)
    setattr(owner, name, lambda *given, **named: (step(*given, **named), signal.raise_signal(signal.SIGTERM))[0])
session.confine_to_loopback = confine_and_arm
sys.exit(cli.main(["search", "--shape", "8x16", "--trials", "1"]))
"""
    done = run([sys.executable, "-c", code, step], status=128 + signal.SIGTERM)
    assert done.stderr == "tuner: interrupted; the work that had finished is kept\n"
