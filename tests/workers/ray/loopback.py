"""A real Ray cluster on loopback, and commands that join it. Each runs in a process of its own."""

import contextlib
import itertools
import json
import os
import secrets
import subprocess
import sys
import tempfile

from tests.support.commands import environment, wait_until
from tests.support.emulated_gpu import EmulatedGpu

_gpu_numbers = itertools.count(100 * os.getpid())  # a GPU's number names its lock, which the whole machine shares


class NamedGpu(EmulatedGpu):
    """Its node's environment says which model it is."""

    def __init__(self, index=0):
        super().__init__(index)
        self.name = os.environ["GPU_MODEL"]


class Cluster:
    def __init__(self, process, variables):
        self.process, self.variables = process, variables
        self.address = self.do("address")

    def do(self, *command):
        """Calls a method of Commands in cluster_main.py."""
        print(json.dumps(command), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def add(self, name, cpus=1, gpus=0, model="Emulated", **variables):
        """Returns the numbers of the node's GPUs."""
        numbers = [str(next(_gpu_numbers)) for _ in range(gpus)]
        variables |= {"NODE": name, "GPU_MODEL": model, "CUDA_VISIBLE_DEVICES": ",".join(numbers)}
        labels = {"ray.io/accelerator-type": model} if gpus else {}
        self.do("add", name, cpus, gpus, labels, {key: str(value) for key, value in variables.items()})
        return numbers

    def hold(self, cpus, gpus):
        """Another job takes these. It returns the numbers of the GPUs, as one text."""
        before = len(self.do("granted"))
        self.do("ask", cpus, gpus)
        return wait_until(lambda: self.do("granted")[before:])[0]


@contextlib.contextmanager
def cluster_on_loopback():
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        variables = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16), "RAY_TMPDIR": folder}
        command, pipe = [sys.executable, "-m", "tests.workers.ray.cluster_main"], subprocess.PIPE
        with subprocess.Popen(command, env=environment(**variables), stdin=pipe, stdout=pipe, text=True) as process:
            yield Cluster(process, variables)


class Joined:
    """A command on the cluster's declared GPUs. What it has said can be read while it runs."""

    def __init__(self, cluster, folder, *arguments):
        self._log = folder / f"said-{secrets.token_hex(4)}"
        command = [sys.executable, "-m", "tests.workers.ray.declared_main", *map(str, arguments)]
        with self._log.open("w") as log:
            variables = environment(**cluster.variables)
            self.process = subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=log, text=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    @property
    def said(self):
        return self._log.read_text()

    def until(self, condition):
        wait_until(lambda: condition() or self.process.poll() is not None)
        assert condition(), self.said

    def until_it_says(self, words, times=1):
        self.until(lambda: self.said.count(words) >= times)

    def finish(self, status=0):
        """Returns its JSON document, if it printed one."""
        output, _ = self.process.communicate(timeout=300)
        assert self.process.returncode == status, self.said
        return output and json.loads(output)
