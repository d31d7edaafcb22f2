"""The Ray actor that owns one device. All code under test runs here, and may take the process with it."""

import ctypes
import resource
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from tuner.measure.device_lock import turn
from tuner.measure.evaluator import Evaluator, Job, out_of_memory
from tuner.measure.watchdog import ExitingWatchdog, Remains
from tuner.search.device_kind import DeviceKind
from tuner.variants import faults
from tuner.variants.build.toolchain import compiler_for
from tuner.variants.errors import BuildError, MachineError, OpFileWarning
from tuner.variants.load.devices import Device


class Description(NamedTuple):
    rig: DeviceKind
    identity: str  # of the physical device
    remains: Remains


class DeviceWorker:
    def __init__(self, device_type: type[Device], threads: int | None) -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are routine here
        self._watchdog = ExitingWatchdog()
        _steady_heap()
        if threads:
            torch.set_num_threads(threads)
        self._device = device_type()  # Ray shows an actor its own GPU as number 0
        self._examiner: Evaluator | None = None

    def describe(self) -> Description | BuildError:
        device = self._device
        try:
            toolchain = compiler_for(device.target).version
        except BuildError as error:
            return error
        rig = DeviceKind(device.fingerprint(), toolchain, f"torch {torch.__version__}", device.memory())
        return Description(rig, device.identity(), self._watchdog.remains)

    def work(self, job: Job, step: Callable[..., Any] | None, *arguments: object) -> tuple[Any, list[str]]:
        """Runs a method of the job's Evaluator, with the device to itself. No step only prepares.

        It returns the step's result, and any warnings about the op's file.
        """
        try:
            with turn(self._device.identity()):
                remarks = self._prepare(job)
                return step and step(self._examiner, *arguments), remarks
        except (RuntimeError, MemoryError) as error:  # in making inputs or judging, since a kernel's is a finding
            if isinstance(error, MachineError):
                raise
            if faults.lacks_memory(repr(error)):
                raise out_of_memory(self._device, error) from error
            if fault := faults.machine_fault(str(error)):
                raise fault from error
            raise

    def _prepare(self, job: Job) -> list[str]:
        if self._examiner and self._examiner.job == job:
            return []
        self._examiner = None  # frees the last shape's inputs first
        with warnings.catch_warnings(record=True, action="always", category=OpFileWarning) as caught:
            self._examiner = Evaluator(job, self._device, self._watchdog)
        return [str(each.message) for each in caught or () if each.category is OpFileWarning]


def _steady_heap() -> None:
    """Stops glibc from returning freed memory, so that page faults do not depend on what ran before.

    Blocks of 32 MiB and more are still mapped afresh, as they are in any program.
    """
    trim_threshold, mmap_threshold = -1, -3
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 1 << 30)
