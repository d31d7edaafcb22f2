"""What tests of whole searches look at."""

import contextlib
import subprocess
import sys

from tests.support.commands import environment
from tuner.measure.preflight import one_of_each_kind
from tuner.store.releases import Releases
from tuner.workers.local import local_pool
from tuner.workers.progress import Progress

# For the environment of a command whose test is not about Ray, which takes seconds to start. See quiet_machine/.
WITHOUT_RAY = {"TUNER_TEST_WITHOUT_RAY": 1}
_HOLD = """
import os, sys
from tuner.measure.device_lock import lock_device
if os.fork():
    os._exit(0)
with lock_device(sys.argv[1], shared=sys.argv[2] == "True"):
    print(os.getpid(), flush=True)
    sys.stdin.read()
"""


class Told(Progress):
    def __init__(self):
        self.notes, self.warnings = [], []

    def note(self, text):
        self.notes.append(text)

    def warn(self, text):
        if not text.startswith("waiting for"):  # as when another test has the CPU's lock
            self.warnings.append(text)


@contextlib.contextmanager
def pool_without_ray(device_type, threads, address, progress, limits):
    """Takes the place of `ray_pool` in tuner.search.run."""
    with local_pool(one_of_each_kind(device_type), threads, progress) as pool:
        for worker in pool.all_workers():
            if limits.needs_compiler and worker.description.no_compiler:
                raise worker.description.no_compiler
        yield pool


def published(store):
    return [row.variant.rpartition("/")[2] for row in Releases(store).current().rows]


@contextlib.contextmanager
def asking_for(device, shared=False):
    """A process that is no child of this one. It prints its id once it has the lock, which it holds to the end."""
    command = [sys.executable, "-c", _HOLD, device, str(shared)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment()) as process:
        yield process
