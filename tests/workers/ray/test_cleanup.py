import contextlib
import subprocess

import psutil
import pytest

from tests.support.commands import environment
from tuner.workers.ray import cleanup


@pytest.fixture
def start():
    with contextlib.ExitStack() as stack:

        def started(env):
            process = stack.enter_context(subprocess.Popen(["sleep", "300"], env=env))
            stack.callback(process.kill)
            return process

        yield started


def test_it_ends_only_its_own_rays_processes(start, tmp_path):
    (folder := tmp_path / "ray").mkdir()
    ours, anothers, bare = (
        start(env)
        for env in (environment(**cleanup.marks(str(folder))), environment(**cleanup.marks(f"{folder}2")), {})
    )
    cleanup.clear(str(folder))
    assert [psutil.pid_exists(each.pid) for each in (ours, anothers, bare)] == [False, True, True]
    assert not folder.exists()


def test_it_ends_a_process_that_is_just_starting_a_program(start, tmp_path, monkeypatch):
    """Linux shows no environment during exec. That lasts microseconds, so here it is made to last three reads."""
    process, blanks, environ = (
        start(environment(**cleanup.marks(str(tmp_path)))),
        [{}, {}, {}],
        psutil.Process.environ,
    )
    monkeypatch.setattr(
        psutil.Process, "environ", lambda each: blanks.pop() if each.pid == process.pid and blanks else environ(each)
    )
    cleanup.clear(str(tmp_path))
    assert not psutil.pid_exists(process.pid)
