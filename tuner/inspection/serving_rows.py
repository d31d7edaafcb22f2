"""Finds the rows of a table that would serve calls on this machine, and a shape at which each of them would."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.runtime.lookup import Lookup
from tuner.runtime.table_ops import TableOps
from tuner.store.rows import Serves
from tuner.store.table import Row
from tuner.variants.errors import InputError
from tuner.variants.load import launches
from tuner.variants.load.archive import has_op_file
from tuner.variants.load.devices import Device
from tuner.variants.load.host_limits import usable_cores
from tuner.variants.ops.custom.launch_op import ARGUMENTS_GONE
from tuner.variants.ops.registry import in_dtype
from tuner.variants.spec.call import OpKey
from tuner.variants.spec.family import ACCURACIES, Accuracy
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape


@dataclass(frozen=True)
class Service:
    """A row as it would serve on one device, with one number of threads."""

    row: Row
    op: Op
    device: Device
    threads: int
    shape: Shape  # its own if it would serve there, and otherwise an end of its range
    ends: tuple[Shape, ...]  # the ends of its range, other than `shape`
    why_unused: str = ""  # why no call here would reach it, though it can run here and may serve elsewhere

    @property
    def accuracy(self) -> Accuracy:
        return "strict" if self.row.accuracy == "strict" else "relaxed"


class Unused(Exception):
    """The row has no kernel that could be run."""


class CannotRun(Exception):
    """The row's kernel cannot run here. The message says why."""


class ServingRows:
    def __init__(self, rows: Sequence[Row], devices: Sequence[Device], threads: int | None) -> None:
        """Without `threads`, a CPU row is tried with torch's default and, if the cores allow, with its own number."""
        self._ops, self._devices, self._threads = TableOps(rows), devices, threads
        self._lookups: dict[str, Lookup] = {accuracy: Lookup(rows, accuracy) for accuracy in ACCURACIES}

    def services_of(self, row: Row) -> list[Service]:
        """Raises Unused or CannotRun if there is none, and KernelError if the row's op file does not load."""
        if row.binary is None:
            raise Unused("torch won, so it has no kernel")
        if row.kind == launches.KIND:
            raise Unused(ARGUMENTS_GONE if self.is_for_triton_here(row) else "it is for another device or Triton")
        try:
            op = in_dtype(self._ops[OpKey(row.op, not has_op_file(row.binary))], row.dtype)
            tuned = Shape.of(op.axes, row.shape)
        except InputError as error:
            raise CannotRun(str(error)) from None
        if row.variant == op.baseline_variant.id:
            raise Unused("torch won, so it has no kernel")
        devices = [device for device in self._devices if device.kind == row.device]
        if not devices:
            raise CannotRun(f"this machine has no {row.device} device")
        shapes = list(dict.fromkeys([tuned, *(_within(row.serves, end) for end in op.costs.range_ends(tuned))]))

        def service(device: Device, threads: int, shape: Shape, why_unused: str = "") -> Service:
            return Service(row, op, device, threads, shape, tuple(end for end in shapes if end != shape), why_unused)

        places = [(device, threads) for device in devices for threads in self._thread_counts(row, device)]
        services = []
        for device, threads in places:
            if served := [shape for shape in shapes if not self._why_not(row, op, shape, device, threads)]:
                services.append(service(device, threads, served[0]))
        if services:
            return services
        why = self._why_not(row, op, tuned, *places[0])
        for device in devices:
            if device.target.runs(row.target) and op.accepts(row.binary):
                return [service(device, self._thread_counts(row, device)[-1], tuned, why)]
        raise CannotRun(why)

    def is_for_triton_here(self, row: Row) -> bool:
        """Whether it would serve a program's Triton kernel, as long as that has not been edited."""
        if row.kind != launches.KIND or all(device.name != row.device_name for device in self._devices):
            return False
        installed = importlib.util.find_spec("triton") and importlib.import_module("triton").__version__
        return bool(row.toolchain.split()[1:2] == [installed])

    def _thread_counts(self, row: Row, device: Device) -> list[int]:
        default = device.threads()  # 0 on a GPU
        if default and self._threads:
            return [self._threads]
        has_own = default and default != row.threads and 1 <= row.threads <= usable_cores()
        return [default, row.threads] if has_own else [default]

    def _why_not(self, row: Row, op: Op, shape: Shape, device: Device, threads: int) -> str:
        """Why a call at this shape would not reach the row, or nothing if it would."""
        lookup = self._lookups.get(row.accuracy, self._lookups["strict"])
        found = list(
            lookup.candidates(op, shape, device.kind, device.name, device.target, threads, device.cuda_version())
        )
        own = next((each for each in found if each.row.key == row.key), None)
        if own is None or own.why_unusable:
            return f"it {own.why_unusable if own else 'covers no call of the op'}"
        first = next(each for each in found if each.why_unusable is None)
        return "" if first is own else f"{first.name} serves its shape here"


def _within(ranges: Serves, shape: Shape) -> Shape:
    """The nearest shape that the ranges cover."""
    bounds = (ranges.get(axis, (1, 1)) for axis in shape.axes)
    return Shape(
        shape.axes, tuple(min(max(size, each[0]), each[1]) for size, each in zip(shape.sizes, bounds, strict=True))
    )
