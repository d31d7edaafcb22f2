"""The Ray actor that owns one device. All of a search's code under test runs here, and may crash the process."""

import contextlib
import ctypes
import resource
import warnings
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch

from tuner.measure.cores import ReservedCore, on_spare_cores
from tuner.measure.device_lock import lock_device
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.measure.failures import out_of_memory
from tuner.measure.post_mortem import PostMortem
from tuner.measure.watchdog import ExitingWatchdog
from tuner.search.device_kind import DeviceKind
from tuner.variants import faults
from tuner.variants.build.toolchain import compiler_for
from tuner.variants.errors import BuildError, MachineError, OpFileWarning
from tuner.variants.load.devices import Device, Gpu
from tuner.workers.calls import WorkerCall

R = TypeVar("R")


@dataclass(frozen=True)
class Description:
    """What a worker reports about itself once it has started."""

    device_kind: DeviceKind
    identity: str  # names the physical device, and so its lock
    post_mortem: PostMortem


@dataclass(frozen=True)
class Reply(Generic[R]):
    result: R
    warnings: list[str]  # about the op's file


class DeviceWorker:
    def __init__(self, device_type: type[Device], threads: int) -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are routine here, so they leave no core dumps
        self._watchdog = ExitingWatchdog()
        _keep_freed_memory()
        torch.set_num_threads(threads)
        self._device = device_type()  # Ray shows an actor its own GPU as number 0
        self._core = ReservedCore() if isinstance(self._device, Gpu) else None
        self._evaluator: Evaluator | None = None

    def describe(self) -> Description | BuildError:
        device = self._device
        try:
            toolchain = compiler_for(device.target).version
        except BuildError as error:
            return error
        device_kind = DeviceKind(device.fingerprint(), toolchain, f"torch {torch.__version__}", device.memory())
        return Description(device_kind, device.identity(), self._watchdog.post_mortem)

    def answer(self, experiment: Experiment, call: WorkerCall[R]) -> Reply[R]:
        """Runs the call with the device to itself. A GPU's checks keep off the cores that time other GPUs."""
        try:
            with lock_device(self._device.identity()), on_spare_cores() if self._core else contextlib.nullcontext():
                evaluator, op_file_warnings = self._evaluator_for(experiment)
                return Reply(call.run(evaluator), op_file_warnings)
        except (RuntimeError, MemoryError) as error:
            # A kernel's own fault comes back as a finding, so this one arose in making inputs or judging results.
            if isinstance(error, MachineError):
                raise
            if faults.lacks_memory(repr(error)):
                raise out_of_memory(self._device, error) from error
            if fault := faults.machine_fault(str(error)):
                raise fault from error
            raise

    def _evaluator_for(self, experiment: Experiment) -> tuple[Evaluator, list[str]]:
        """Keeps the latest experiment's evaluator. Making a new one may give warnings about the op's file."""
        if self._evaluator and self._evaluator.experiment == experiment:
            return self._evaluator, []
        self._evaluator = None  # frees the previous inputs first
        with warnings.catch_warnings(record=True, action="always", category=OpFileWarning) as caught:
            self._evaluator = Evaluator(experiment, self._device, self._watchdog, self._core)
        return self._evaluator, [str(each.message) for each in caught or () if each.category is OpFileWarning]


def _keep_freed_memory() -> None:
    """Stops glibc from returning freed memory, so that page faults do not depend on what ran before.

    Blocks of 32 MiB and more are still mapped afresh, as they are in any program.
    """
    trim_threshold, mmap_threshold = -1, -3  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD in malloc.h
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 1 << 30)
