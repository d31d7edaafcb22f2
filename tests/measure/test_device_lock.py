import fcntl
import os
import secrets
import signal

import pytest

from tests.support.commands import python, wait_until
from tests.support.searches import asking_for
from tuner.measure.device_lock import lock_folder, lock_holder

FORK = """
import os, signal, sys
from tuner.measure.device_lock import lock_device
with lock_device(sys.argv[1]):
    if child := os.fork():
        print(child, flush=True)
        os._exit(0)
    os.closerange(0, 3)
    signal.pause()
"""


@pytest.fixture
def device():
    name = f"test-{secrets.token_hex(8)}"
    yield name
    for path in lock_folder().glob(f"{name}.*"):
        path.unlink()


def has_a_queue(device):
    with (lock_folder() / f"{device}.queue").open("a") as queue:
        try:
            fcntl.lockf(queue, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return True
    return False


def test_timing_waits_for_builds_and_builds_share(device):
    with asking_for(device, shared=True) as first, asking_for(device, shared=True) as second:
        builds = [int(each.stdout.readline()) for each in (first, second)]
        with asking_for(device) as timer:
            wait_until(lambda: has_a_queue(device))
            assert lock_holder(device) in builds
            first.stdin.close()
            second.stdin.close()
            assert int(timer.stdout.readline()) == lock_holder(device)


def test_a_forked_child_does_not_keep_the_lock_of_a_process_that_died(device):
    child = int(python(FORK, device))
    try:
        assert lock_holder(device) is None
        with asking_for(device) as next_one:
            assert int(next_one.stdout.readline()) == lock_holder(device)
    finally:
        os.kill(child, signal.SIGKILL)


def test_all_of_a_users_processes_share_one_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("TUNER_TEST_LOCKS", raising=False)
    code = "from tuner.measure.device_lock import lock_folder; print(lock_folder())"
    assert python(code, TMPDIR=tmp_path) == f"/tmp/variant-tuner-{os.getuid()}"
