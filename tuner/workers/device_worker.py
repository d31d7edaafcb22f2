"""The process that owns one device. All code under test runs here, and may crash it."""

import contextlib
import ctypes
import resource
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from tuner.measure.cores import ReservedCore, on_spare_cores
from tuner.measure.device_lock import lock_device
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.measure.failures import out_of_memory
from tuner.measure.post_mortem import PostMortem
from tuner.measure.replay import Replay
from tuner.measure.watchdog import ExitingWatchdog
from tuner.variants import faults
from tuner.variants.build.toolchain import compiler_for
from tuner.variants.errors import BuildError, InputError, MachineError, OpFileWarning
from tuner.variants.load.devices import Device, Gpu
from tuner.variants.ops.custom.launch_op import LaunchOp
from tuner.workers.device_kind import DeviceKind
from tuner.workers.errors import WorkError


class Description(NamedTuple):
    """What a worker reports about itself once it has started."""

    device_kind: DeviceKind
    identity: str  # names the physical device, and so its lock
    post_mortem: PostMortem
    no_compiler: BuildError | None  # why nothing can be built for the device, which may still run published kernels


class Order(NamedTuple):
    """Asks for a method of the experiment's Evaluator to be called."""

    experiment: Experiment
    method: Callable[..., object]
    arguments: tuple[object, ...]
    options: dict[str, object]
    takes_lock: bool  # whether the device's lock is held meanwhile


class Reply(NamedTuple):
    result: Any
    warnings: list[str]  # about the op's file


def make_inputs(evaluator: Evaluator) -> None:
    """Nothing is left to do, because an Evaluator makes its inputs when it is created."""


class DeviceWorker:
    def __init__(self, device_type: type[Device], threads: int) -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are routine here, so they leave no core dumps
        self._watchdog = ExitingWatchdog()
        _keep_freed_memory()
        self._device = device_type()  # a worker sees its own GPU as number 0
        self._core = ReservedCore() if isinstance(self._device, Gpu) else None
        torch.set_num_threads(1 if self._core else threads)  # a GPU is timed from one core
        self._evaluator: Evaluator | None = None

    def describe(self) -> Description:
        device = self._device
        try:
            toolchain, no_compiler = compiler_for(device.target).version, None
        except BuildError as error:
            toolchain, no_compiler = "", error
        device_kind = DeviceKind(device.fingerprint(), toolchain, f"torch {torch.__version__}", device.memory())
        return Description(device_kind, device.identity(), self._watchdog.post_mortem, no_compiler)

    def answer(self, order: Order) -> Reply:
        """A GPU's checks keep off the cores that time other GPUs."""
        lock = lock_device(self._device.identity()) if order.takes_lock else contextlib.nullcontext()
        try:
            with lock, on_spare_cores() if self._core else contextlib.nullcontext():
                evaluator, op_file_warnings = self._evaluator_for(order.experiment)
                method = getattr(type(evaluator), order.method.__name__, order.method)  # a subclass may have its own
                return Reply(method(evaluator, *order.arguments, **order.options), op_file_warnings)
        except (InputError, MachineError):
            raise
        except Exception as error:
            # A kernel's own fault comes back as a finding, so this one arose in making inputs or judging results.
            if faults.lacks_memory(repr(error)):
                raise out_of_memory(self._device, error) from error
            raise faults.machine_fault(str(error)) or WorkError(f"a device worker failed: {error!r}") from error

    def _evaluator_for(self, experiment: Experiment) -> tuple[Evaluator, list[str]]:
        """Keeps the latest experiment's evaluator. Making a new one may give warnings about the op's file."""
        if self._evaluator and self._evaluator.experiment == experiment:
            return self._evaluator, []
        self._evaluator = None  # frees the previous inputs first
        with warnings.catch_warnings(record=True, action="always", category=OpFileWarning) as caught:
            kind = Replay if isinstance(experiment.op, LaunchOp) else Evaluator
            self._evaluator = kind(experiment, self._device, self._watchdog, self._core)
        return self._evaluator, [str(each.message) for each in caught or () if each.category is OpFileWarning]


def _keep_freed_memory() -> None:
    """Stops glibc from returning freed memory, so that page faults do not depend on what ran before.

    Blocks of 32 MiB and more are still mapped afresh, as they are in any program.
    """
    trim_threshold, mmap_threshold = -1, -3  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD in malloc.h
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 1 << 30)
