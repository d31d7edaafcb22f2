"""A device worker in a child process of this one, for work that must need neither Ray nor a compiler."""

import os
import subprocess
import sys
import tempfile
from multiprocessing import Pipe, reduction
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Self, TypeVar

from tuner.measure.experiment import Experiment
from tuner.measure.failures import Fatal
from tuner.measure.post_mortem import PostMortem, oom_kills
from tuner.store.trials import Finding, Outcome
from tuner.variants.errors import InputError, MachineError
from tuner.variants.load.devices import Device
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.op import Op
from tuner.workers.calls import WorkerCall
from tuner.workers.device_worker import DeviceWorker, Reply

R = TypeVar("R")

_POLL_S = 0.5

# A built-in op holds functions that cannot be pickled, so it travels by name. A user's op travels as its source.
reduction.register(Op, lambda op: (get_op, (op.name, op.precision.name)))


class LocalWorker:
    """A context manager. The process starts with the first call, and is replaced after a crash or a fatal finding."""

    def __init__(self, device: Device, threads: int) -> None:
        self._device, self._threads = device, threads
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def run(self, experiment: Experiment, call: WorkerCall[R]) -> R | Finding:
        """If the process died, this returns a Finding that says why."""
        process = self._process or self._start()
        try:
            self._connection.send((experiment, call))
            # A child that a kernel forked would keep the connection open after the worker's death.
            while not self._connection.poll(_POLL_S):
                if process.poll() is not None:
                    raise EOFError
            reply: Reply[R] | InputError | MachineError = self._connection.recv()
        except (EOFError, ConnectionError):
            process.wait()
            cause = self._post_mortem.cause_of_death()
            if cause.outcome is Outcome.LOST:
                cause = Finding(Outcome.LOST, f"its process ended with status {process.returncode} {self._last_line()}")
            self._stop()
            return cause
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply.result, Fatal):
            self._stop()
        return reply.result

    def _start(self) -> "subprocess.Popen[bytes]":
        self._folder = tempfile.TemporaryDirectory(prefix="tuner-")
        log = Path(self._folder.name, "worker-0.err")  # the watchdog limits the size of a log with such a name
        self._connection, theirs = Pipe()
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        if (index := self._device.index) is not None:  # a worker takes the first GPU that it can see
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[index] if visible else str(index)
        with theirs, log.open("ab") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                env=environment,
            )
        self._post_mortem = PostMortem(log, oom_kills(), self._process.pid)
        try:
            self._connection.send((type(self._device), self._threads))
            self._connection.recv()
        except (EOFError, ConnectionError):
            raise MachineError(f"a device worker did not start: {self._last_line()}") from None
        return self._process

    def _last_line(self) -> str:
        return self._post_mortem.log.read_text(errors="replace").strip().rpartition("\n")[2][:500]

    def _stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._connection.close()
            self._folder.cleanup()
            self._process = None


def _answer_calls(connection: Connection) -> None:
    """Ends with EOFError once the parent has gone."""
    worker = DeviceWorker(*connection.recv())
    connection.send("ready")
    while True:
        experiment, call = connection.recv()
        try:
            connection.send(worker.answer(experiment, call))
        except (InputError, MachineError) as error:
            connection.send(error)


if __name__ == "__main__":
    _answer_calls(Connection(int(sys.argv[1])))
