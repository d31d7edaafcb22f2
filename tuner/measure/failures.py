"""The kinds of failure that callers must tell apart, and how a kernel's exception becomes one."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

import torch

from tuner.measure.checking import Misconduct
from tuner.store.trials import Finding, Outcome
from tuner.variants import faults
from tuner.variants.errors import KernelError, MachineError
from tuner.variants.load.devices import Device

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Fatal(Finding):
    """A failure after which the process cannot be trusted, so its device worker must be replaced."""


@dataclass(frozen=True)
class Disqualified(Fatal):
    """One contender failed the checks that follow a race."""

    index: int = 0  # in the list of binaries that raced


class Unloadable(Fatal):
    """The binary, or a module that it needs, did not load. Nothing is known about what it computes."""


class Unsupported(Finding):
    """The kernel says that it cannot take the shape."""


class LoadError(KernelError):
    """Raised when a binary does not load."""


def faults_as_findings(function: Callable[P, R]) -> Callable[P, R | Finding]:
    """Makes the function return a kernel's fault instead of raising it. The machine's fault raises MachineError."""

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R | Finding:
        try:
            return function(*args, **kwargs)
        except Misconduct as misconduct:
            return Fatal(Outcome.WRONG, str(misconduct), error=misconduct.error)
        except KernelError as error:
            if faults.does_not_compile(str(error)):
                return Unsupported(Outcome.LAUNCH_ERROR, str(error))
            # A Python function may import its kernel only when it is first called.
            if isinstance(error, LoadError) or isinstance(error.__cause__, ImportError):
                return Unloadable(Outcome.LAUNCH_ERROR, str(error))
            return Fatal(Outcome.LAUNCH_ERROR, str(error))
        except torch.AcceleratorError as error:  # a fault on the GPU, which ends the CUDA context
            message = str(error).partition("\n")[0]
            if fault := faults.machine_fault(message):
                raise fault from error
            return Fatal(Outcome.CRASH, message)

    return guarded


def out_of_memory(device: Device, error: BaseException) -> MachineError:
    cause = str(error).partition("\n")[0] or type(error).__name__
    return MachineError(f"{device.name} is short of memory, which another program may have taken: {cause}")
