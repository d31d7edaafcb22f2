"""Which row of a table serves a call, and why."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from tuner.runtime.expected_gain import expected_gain
from tuner.store.rows import ORDER_GAINS, STORAGE_ORDERS, Row
from tuner.variants.errors import KernelError, MachineError
from tuner.variants.load.archive import has_op_file, has_shared_library, needed_torch
from tuner.variants.load.devices import Device
from tuner.variants.load.kernel import Kernel
from tuner.variants.load.nvidia_driver import CudaVersion, cuda_of, why_too_new
from tuner.variants.load.reach import may_use_threads
from tuner.variants.load.teams import checked_threads, thread_limit
from tuner.variants.load.torch_install import why_other_torch
from tuner.variants.spec.family import Accuracy
from tuner.variants.spec.gate import Standing
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

Match = Literal["exact", "nearest", "fallback"]
# Another such key, in a user's row: the thread counts that it was checked with. No axis can have this name.
# A row without it is from a release whose gate varied no conditions.
CHECKED_THREADS = "checked threads"
LEAST_EXPECTED_GAIN = 1.2  # the speed-up over torch that a row needs, to serve a call that it was not timed on
_ENDS = (0, 1), (1, -1)
_OUTDATED = "has a kernel from an earlier release, which is wrong for some inputs (tune this shape again)"


@dataclass(frozen=True)
class Choice:
    variant: str
    match: Match
    reason: str


class Candidate(NamedTuple):
    """A row whose range covers a call."""

    row: Row
    tuned: Shape
    name: str  # for messages
    exact: bool  # whether it was tuned at this very shape, device and thread count
    why_unusable: str | None  # why it may not serve the call; None if it may


class _Rows(NamedTuple):
    """An op's rows on one kind of device."""

    each: list[tuple[Row, Shape, str]]  # with the shape that it was tuned at, and its name
    ends: "np.ndarray[Any, Any]"  # for each row, its least size on each axis, and then minus its greatest


Found = tuple[Choice, Kernel | None]  # the kernel is None if the call goes to torch


def fallback(op: Op, reason: str) -> Found:
    return Choice(op.baseline_variant.id, "fallback", reason), None


class Lookup:
    may_fall_back = True  # whether torch stands in for a kernel that gives up or cannot run

    def __init__(self, rows: Iterable[Row], accuracy: Accuracy) -> None:
        self._rows: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
        self.accuracy = accuracy
        self._parsed: dict[tuple[str, str, str, bool], _Rows] = {}
        self._kernels: dict[tuple[int, Op, Device, int], Kernel] = {}  # by the row's id, and its use
        self._candidate_of: dict[Kernel, Candidate] = {}
        self._faults: dict[Row, str] = {}  # why each row that cannot run on this machine is out of use
        self._reported = False
        for row in rows:
            self._rows[row.op, row.dtype, row.device].append(row)
        self._with_kernels = {row.op for each in self._rows.values() for row in each if row.binary}
        self.has_gpu_rows = any(device != "cpu" for _, _, device in self._rows)
        self.triton_rows: dict[tuple[object, ...], list[Row]] = {}  # by op, dtype and shape: see autotuners.py
        for row in (row for each in self._rows.values() for row in each if row.kind == "triton"):
            self.triton_rows.setdefault((row.op, row.dtype, row.shape), []).append(row)

    def has_kernels(self, name: str) -> bool:
        """Whether any row of an op of this name has a kernel, in any dtype and for any device."""
        return name in self._with_kernels

    def has_rows(self, name: str) -> bool:
        return any(op == name for op, _, _ in self._rows)

    def covers(self, op: Op, shape: Shape, device: Device) -> bool:
        """Whether the shape is in the range of any row, even one that torch won or that cannot be used."""
        return any(self.candidates(op, shape, device.kind, device.name, device.target, device.threads(), None))

    def retire(self, kernel: Kernel, error: Exception) -> None:
        """Takes the row behind a kernel out of use."""
        if candidate := self._candidate_of.get(kernel):
            self._faults[candidate.row] = f"{candidate.name} is unusable: {error}"

    def unreported_fault(self) -> str | None:
        """Returns the table's first fault, only once. One cause, such as an old NVIDIA driver, often hits every row."""
        if self._reported or not self._faults:
            return None
        self._reported = True
        return next(iter(self._faults.values()))

    def __call__(self, op: Op, shape: Shape, device: Device, order: int = 0) -> Found:
        """Picks the nearest usable row. If none is usable, the reason given is that of the nearest row."""
        reasons, cuda, threads = [], device.cuda_version(), device.threads()
        for candidate in self.candidates(op, shape, device.kind, device.name, device.target, threads, cuda):
            row, tuned, name, exact, why_unusable = candidate
            if self._faults and (fault := self._faults.get(row)):
                reasons.append(fault)
                continue
            if why_unusable:
                reasons.append(f"{name} {why_unusable}")
                # Their owner can mend these, so they are reported.
                if why_unusable in (_OUTDATED, _why_driver_cannot_run(row, cuda)):
                    self._faults[row] = reasons[-1]
                continue
            if row.binary is None or row.variant == op.baseline_variant.id:
                if exact:
                    return Choice(row.variant, "exact", f"torch won in {name}"), None
                return fallback(op, f"torch won in {name}, the nearest")
            if order not in orders_of(row, op):
                return fallback(op, f"torch won in {name}, for matrices that are stored in this order")
            share = dict(enumerate(row.serves.get(ORDER_GAINS, ()))).get(order, 100) / 100
            if share < 1 and not exact and share * expected_gain(op, row, tuned, shape, threads) < LEAST_EXPECTED_GAIN:
                return fallback(op, f"{name} gains too little to serve {shape} in this storage order")
            if not op.is_built_in and thread_limit() < threads:
                reasons.append(
                    f"{name} was not checked with fewer threads than torch reports, as OMP_THREAD_LIMIT gives"
                )
                continue
            try:
                kernel = self._load(candidate, op, device, threads)
            except (KernelError, MachineError) as error:
                reasons.append(self._faults.setdefault(row, f"{name} is unusable: {error}"))
                continue
            if kernel.supports(shape):
                reason = f"{name} was {row.baseline_us / row.time_us:.2f}× torch"
                if exact:
                    return Choice(row.variant, "exact", reason), kernel
                return Choice(row.variant, "nearest", f"{reason}, and covers {shape}"), kernel
            reasons.append(f"{name} does not support {shape}")
        if reasons:
            return fallback(op, reasons[0])
        return fallback(op, f"no {device.kind} row for {op.name} covers {shape} in {op.precision}")

    def _load(self, candidate: Candidate, op: Op, device: Device, threads: int) -> Kernel:
        row, key = candidate.row, (id(candidate.row), op, device, threads)
        if key not in self._kernels:
            standing = Standing.CHECKED if CHECKED_THREADS in row.serves else Standing.EARLIER
            # With any other number, only a kernel that starts no threads gets here. It is told its row's own number.
            told = 0 if threads in _threads_of(row) else row.threads
            kernel = Kernel(op, row.binary, device, standing, told)
            self._candidate_of[kernel], self._kernels[key] = candidate, kernel
        return self._kernels[key]

    def saved_us(self, kernel: Kernel, shape: Shape) -> float:
        """At most how much quicker than torch a call is, going by its row's race."""
        if not (candidate := self._candidate_of.get(kernel)):
            return math.inf
        flops, row = kernel.op.costs.flops, candidate.row
        return (row.baseline_us - row.time_us) * max(1, flops(shape) / flops(candidate.tuned))

    def candidates(
        self, op: Op, shape: Shape, kind: str, device_name: str, target: Target, threads: int, cuda: CudaVersion | None
    ) -> Iterator[Candidate]:
        """The rows whose ranges cover the shape, nearest first. It loads no kernel, so a search can ask too."""
        rows, ends = self._rows_of(op, kind)
        bounds = *shape.sizes, *[-size for size in shape.sizes]
        covering = [rows[at] for at in np.logical_and.reduce(ends <= bounds, 1).nonzero()[0].tolist()] if rows else []
        if len(covering) > 1:
            covering.sort(
                key=lambda each: (
                    each[0].device_name != device_name,
                    op.costs.distance(each[1], shape) + abs(math.log2(max(each[0].threads, 1) / max(threads, 1))),
                    each[0].time_us,
                )
            )
        for row, tuned, name in covering:
            exact = (tuned.sizes, row.device_name, row.threads) == (shape.sizes, device_name, threads)
            why_unusable = None
            if row.accuracy not in ("strict", self.accuracy):
                why_unusable = f"has {row.accuracy} accuracy, which was not asked for"
            elif not op.accepts(row.binary):
                why_unusable = _OUTDATED if op.is_built_in else "was tuned for another version of the op's file"
            elif row.binary is None or row.variant == op.baseline_variant.id:
                pass  # the baseline runs on any target, and needs no expected gain
            elif not target.runs(row.target):
                why_unusable = f"is built for {row.target}, and this device is {target.name}"
            elif not op.is_built_in and (other_torch := why_other_torch(needed_torch(row.binary))):
                why_unusable = other_torch
            elif not op.is_built_in and (unchecked := _why_unchecked(op, row, device_name, threads)):
                why_unusable = unchecked
            elif not exact and (gain := expected_gain(op, row, tuned, shape, threads)) < LEAST_EXPECTED_GAIN:
                why_unusable = (
                    f"is not used at {shape}: its estimated speed-up is {gain:.2f}×, "
                    f"and {LEAST_EXPECTED_GAIN}× is needed"
                )
            else:
                why_unusable = _why_driver_cannot_run(row, cuda)
            yield Candidate(row, tuned, name, exact, why_unusable)

    def _rows_of(self, op: Op, kind: str) -> _Rows:
        # A user's op and a built-in op may share a name, and neither is ever served by the other's rows.
        key = (op.name, op.precision.name, kind, op.is_built_in)
        if key not in self._parsed:
            rows, ends = [], []
            for row in self._rows.get(key[:3], ()):
                sizes, serves = row.shape, row.serves
                if has_op_file(row.binary) != op.is_built_in and set(op.axes.required) <= set(sizes) <= set(op.axes):
                    tuned = Shape(op.axes, tuple(sizes.get(axis, 1) for axis in op.axes))
                    threads = f" with threads={row.threads}" if row.threads else ""
                    rows.append((row, tuned, f"the row for {tuned} on {row.device_name}{threads}"))
                    ends.append([sign * serves.get(axis, (1, 1))[end] for end, sign in _ENDS for axis in op.axes])
            self._parsed[key] = _Rows(rows, np.array(ends, dtype=float, order="F"))
        return self._parsed[key]


def orders_of(row: Row, op: Op) -> tuple[int, ...]:
    orders = op.signature.storage_orders  # a user's op has only one, and may have an axis with the key's name
    return tuple(sorted(set(row.serves.get(STORAGE_ORDERS, orders)))) if len(orders) > 1 else orders


def checked_conditions(op: Op, threads: int) -> dict[str, tuple[int, ...]]:
    """What the `serves` of a row says, besides its ranges, once its kernel has passed the gate with these threads."""
    return {} if op.is_built_in else {CHECKED_THREADS: tuple(checked_threads(threads))}


def _threads_of(row: Row) -> list[int]:
    return list(row.serves.get(CHECKED_THREADS, [row.threads]))


def _why_unchecked(op: Op, row: Row, device_name: str, threads: int) -> str | None:
    """A user's kernel may count on its number of threads, or on a GPU's number of multiprocessors."""
    counts = _threads_of(row)
    try:
        is_unchecked = threads not in counts and may_use_threads(op, row.binary or b"")
    except KernelError as error:
        return f"is unusable: {error}"
    if is_unchecked:
        return f"was checked only with threads={','.join(map(str, counts))}, and torch has {threads}"
    if row.device == "cuda" and row.device_name != device_name:
        return f"was not checked on {device_name}"
    return None


def _why_driver_cannot_run(row: Row, cuda: CudaVersion | None) -> str | None:
    """A row whose toolchain does not name its CUDA passes, and is found out by the status of its first launch."""
    cause = why_too_new(cuda_of(row.toolchain), cuda)
    if cause and has_shared_library(row.binary):  # a row of Python alone records the compiler too
        return f"was built with {cause} (update the driver, or search again on this machine)"
    return None


class OneKernel(Lookup):
    """One kernel for every call of its op, so that it can be measured as a program would call it."""

    def __init__(self, kernel: Kernel, *, may_fall_back: bool = False) -> None:
        super().__init__((), "strict")
        self._kernel, self.may_fall_back = kernel, may_fall_back
        self.has_gpu_rows = kernel.device.kind != "cpu"

    def has_kernels(self, name: str) -> bool:
        return name == self._kernel.op.name

    def __call__(self, op: Op, shape: Shape, device: Device, order: int = 0) -> Found:
        if op.name != self._kernel.op.name:
            return fallback(op, "another op is being measured")
        return Choice("", "exact", "it is being measured"), self._kernel
