"""Refuses work that cannot succeed, before anything slow has started."""

import warnings
from collections.abc import Collection, Iterable

from tuner.variants.build.toolchain import compiler_for, find_ninja
from tuner.variants.errors import InputError, OpFileWarning
from tuner.variants.load.devices import Device, Gpu
from tuner.variants.spec.family import Variant, why_illegal
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape


def one_of_each_kind(device_type: type[Device]) -> list[Device]:
    """This machine's devices of the type, but only the first of any that are interchangeable."""
    if not issubclass(device_type, Gpu):
        return [device_type()]
    return list({gpu.fingerprint(): gpu for gpu in map(device_type, reversed(range(device_type.gpu_count())))}.values())


def require_fit_here(op: Op, shapes: Collection[Shape], device_type: type[Device]) -> None:
    """Refuses a shape that is too big for a device of this machine, a mistake in an op file, or a missing compiler."""
    devices = one_of_each_kind(device_type)
    for device in devices:
        require_fit(op, shapes, device.name, device.memory())
    _dry_run(op, shapes)
    for device in devices:
        compiler_for(device.target)
    find_ninja()


def require_fit(op: Op, shapes: Iterable[Shape], device_name: str, memory: int) -> None:
    """Refuses a shape that cannot be checked in `memory` bytes."""
    for shape in shapes:
        if op.costs.memory(shape) > memory:
            raise InputError(
                f"shape {shape} is too big: checking it needs {op.costs.memory(shape) / 2**30:,.1f} GiB of memory, "
                f"and {device_name} has {memory / 2**30:,.1f} GiB"
            )


def require_legal(variant: Variant, shapes: Iterable[Shape], device: Device) -> None:
    for shape in shapes:
        if reason := why_illegal(variant, shape, device.target):
            raise InputError(f"{variant} is not legal at {shape} on {device.name}: {reason}")


def _dry_run(op: Op, shapes: Collection[Shape]) -> None:
    """Raises if the op can make inputs at none of the shapes. If only some shapes fail, the others are still tuned."""
    mistakes = []
    for shape in shapes:
        try:
            with warnings.catch_warnings(action="ignore", category=OpFileWarning):  # a device worker reports them
                op.gate.dry_run(shape)
            return
        except InputError as error:
            mistakes.append(error)
    if mistakes:
        raise mistakes[0]
