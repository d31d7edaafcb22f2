"""Finds the kernel for a call's tensors, and remembers it for later calls with the same sizes and strides."""

import ctypes
import itertools
import math
import os
import warnings
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from tuner.runtime.counting import Counter, counter_for
from tuner.runtime.lookup import Choice, Found, Lookup, fallback
from tuner.runtime.table_ops import TableOps
from tuner.runtime.tally import Ledger
from tuner.runtime.workload import Workload
from tuner.store.rows import Row
from tuner.variants.errors import Declined, InputError, MachineError
from tuner.variants.load import native
from tuner.variants.load.devices import Device, open_device
from tuner.variants.load.kernel import Kernel
from tuner.variants.load.openmp import can_start_threads
from tuner.variants.load.plans import Launch, Plan
from tuner.variants.spec.call import Call, OpKey
from tuner.variants.spec.op import Op
from tuner.variants.spec.private_torch import UNSUPPORTED, is_unusual, likeness
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Alarm, Tensors

# Our derivatives beat torch's compiled ones only for calls that read and write at least this many bytes.
LEAST_DIFFERENTIATED_BYTES = 1 << 18
AUTOGRAD_US = 40  # about what an autograd function in Python adds to a forward and a backward pass
MOST_CACHED = 4096  # the most routes that a router caches, and also the most choices
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)

ROUTERS: "weakref.WeakValueDictionary[int, Router]" = weakref.WeakValueDictionary()
BY_COMPILE_KEY: "weakref.WeakValueDictionary[str, Router]" = weakref.WeakValueDictionary()
_numbers, _cache_numbers = itertools.count(), itertools.count(1)

_process_ledger: Ledger | None = None  # set while `tuner run` records the calls of every router


_threads, _CURRENT_GPU = torch.get_num_threads, torch.device("cuda")
_forget = (lambda cache: None) if native.WHY_ABSENT else native.routes.forget


class Route(NamedTuple):
    """How to run every call of an op whose inputs have certain sizes, strides, dtypes and devices."""

    op: Op
    tally: Counter | None = None  # counts and times the calls while a workload is being recorded
    kernel: Kernel | None = None
    plan: Plan | None = None  # None if the calls go to torch
    alarm: Alarm | None = None
    gave_up: Callable[[Tensors], bool] = bool  # reads the alarm in the outputs, if there is one
    has_faster_backward: bool = False  # whether our backward pass gains more than its Python costs
    pays_for_autograd: bool = False  # whether the kernel alone does, or torch's own result would differ
    launch: Launch | None = None  # what the plan does, if native code can do the same


# A route, its threads and number of inputs, and a test of whether tensors are like those that it was made for.
_Kept = tuple[Route, tuple[int, int], Callable[..., bool] | None]


class Router:
    # Then any op may gain a kernel at a moment when it is not safe to replace torch's operators.
    reloads_in_background = False
    cache = 0  # the number under which the native cache keeps its routes

    def __init__(
        self,
        ops: TableOps,
        lookup: Lookup,
        opener: Callable[[torch.device], Device] = open_device,
        *,
        number: int | None = None,
    ) -> None:
        self.ops, self._lookup, self._open = ops, lookup, opener
        self._workload: Workload | None = None
        self._devices: dict[torch.device, Device] = {}
        self.warn: Callable[[str], None] = partial(warnings.warn, stacklevel=2)
        self.clear_caches()
        # Compiled and exported graphs hold these two.
        self.number, self.accuracy = next(_numbers) if number is None else number, lookup.accuracy
        ROUTERS[self.number] = self
        self._expire_traces()

    def _expire_traces(self) -> None:
        """torch.compile traces again when the key changes. It is text, because a number would be made symbolic."""
        key = os.urandom(8).hex()
        BY_COMPILE_KEY[key] = self
        self.compile_key = key

    def clear_caches(self) -> None:
        """Makes new caches, so that a thread that is still planning writes to the old ones."""
        self._routes: dict[tuple[object, ...], _Kept] = {}
        self._seen: dict[int, None] = {}
        self._latest: dict[OpKey, _Kept] = {}
        self.choices: dict[tuple[object, ...], Choice] = {}
        old, self.cache = self.cache, next(_cache_numbers)
        if old:
            _forget(old)

    def __del__(self, forget: Callable[[int], None] = _forget) -> None:  # at exit, the module's names may be gone
        forget(self.cache)

    def switch(self, ops: TableOps, lookup: Lookup) -> None:
        """Starts to use a new table."""
        redefined = ops.redefines(self.ops)
        self.ops, self._lookup = ops, lookup
        self.clear_caches()
        if redefined:
            self._expire_traces()

    def has_use_for(self, op: Op) -> bool:
        """Whether calls of the op are being recorded, or may find a kernel for it or for its backward pass."""
        if UNSUPPORTED or (native.WHY_ABSENT and op.binding.is_product):  # programs make too many for Python to pass on
            return False
        if self._is_recorded or self.reloads_in_background or (op.binding.stand_in and self._lookup.has_rows(op.name)):
            return True
        return any(map(self._lookup.has_kernels, (op.name, op.binding.backward_op)))

    def may_serve(self, name: str) -> bool:
        """The same for a user's op."""
        return not UNSUPPORTED and (self._is_recorded or self.reloads_in_background or self._lookup.has_kernels(name))

    @property
    def may_use_gpus(self) -> bool:
        return self._is_recorded or self.reloads_in_background or self._lookup.has_gpu_rows

    @property
    def _is_recorded(self) -> bool:
        return self._workload is not None or _process_ledger is not None

    @property
    def ledgers(self) -> list[Ledger]:
        return [each for each in (_process_ledger, self._workload and self._workload.ledger) if each]

    @property
    def triton_rows(self) -> dict[tuple[object, ...], list[Row]]:
        return self._lookup.triton_rows

    def record(self) -> Workload:
        if self._workload is not None:
            raise RuntimeError("this dispatch is recording already: stop that workload first")
        self._workload = Workload(self._stop, self.clear_caches)
        self.clear_caches()
        return self._workload

    def _stop(self, workload: Workload) -> None:
        if self._workload is workload:
            self._workload = None
            self.clear_caches()

    def route(self, call: Call) -> Route:
        """It does least if the tensors are like those of the op's last call."""
        latest, routes, inputs = self._latest, self._routes, call.inputs
        counts = _threads(), len(inputs)
        for x in inputs:
            if x.is_nested or x.layout is not torch.strided:  # `are_alike` would end the process if it had no strides
                return Route(self.ops[call.op][0])
        route, its_counts, are_alike = latest.get(call.op) or (None, None, None)
        if route and are_alike and its_counts == counts and are_alike(*inputs):
            return route
        key: tuple[object, ...] = (call.op, counts)
        for x in inputs:
            if is_unusual(x):
                return Route(self.ops[call.op][0])
            key += (x.shape, x.stride(), x.dtype, x.device)
        if kept := routes.get(key):
            latest[call.op] = routes[key] = kept if kept[2] else (kept[0], counts, likeness(*inputs))
            return kept[0]
        route = self._new_route(call)
        # The native cache usually takes all later calls, and kept plans would only slow the garbage collector.
        if route.launch and not native.WHY_ABSENT and hash(key) not in self._seen:
            add_bounded(self._seen, hash(key), None)
        else:
            add_bounded(routes, key, (route, counts, None))
        return route

    def route_to_torch(self, call: Call) -> Route:
        op = self.ops[call.op][0]
        return Route(op, self._tally(op, call.inputs, "fallback"))

    def retire(self, route: Route, error: Exception) -> None:
        """Takes a row out of use if this machine cannot run its kernel. Any other error is raised again.

        A kernel that only declines one call stays in use.
        """
        if self._lookup.may_fall_back and isinstance(error, Declined):
            return
        if not (self._lookup.may_fall_back and _cannot_run_here(error)):
            raise error
        assert route.kernel is not None
        self._lookup.retire(route.kernel, error)
        self.clear_caches()
        self._warn()

    def find(
        self, ops: tuple[Op, ...], shape: Shape, torch_device: torch.device, dtype: torch.dtype, order: int = 0
    ) -> Found:
        """Finds the kernel for a shape, device and dtype. `ops` holds the same op in each of its dtypes."""
        op = next((each for each in ops if each.precision.dtype == dtype), None)
        if op is None:
            return fallback(ops[0], f"there are no kernels for {dtype}")
        if 0 in shape.sizes:
            return fallback(op, "there is nothing to compute")
        try:
            device = self._devices.get(torch_device) or self._open(torch_device)
        except InputError as error:
            return fallback(op, str(error))
        if torch_device != _CURRENT_GPU:
            self._devices[torch_device] = device
        if self._lookup.may_fall_back and device.kind == "cpu" and _threads() > 1 and not can_start_threads():
            return fallback(op, "our kernels cannot start threads in a process that was forked before it loaded them")
        return self._lookup(op, shape, device, order)

    def _new_route(self, call: Call) -> Route:
        ops, inputs, may_fall_back = self.ops[call.op], call.inputs, self._lookup.may_fall_back
        try:
            shape, order = ops[0].signature.shape_of(*inputs), ops[0].signature.storage_order(*inputs)
            torch_device, dtype = inputs[0].device, ops[0].signature.dtype_of(*inputs)
            choice, kernel = self.find(ops, shape, torch_device, dtype, order)
            faster_backward = may_fall_back and self._has_faster_backward(ops[0], shape, torch_device, dtype)
            self._warn()
            if kernel is None:
                if not may_fall_back:
                    raise InputError(choice.reason)
                tally = self._tally(ops[0], inputs, choice.match)
                if stand_in := self._stand_in(ops, shape, torch_device, dtype):
                    return Route(ops[0], tally, plan=stand_in, pays_for_autograd=True)
                return Route(ops[0], tally, has_faster_backward=faster_backward)
            plan = kernel.plan(*inputs, shape=shape)
        except InputError:  # for example, the inputs have mixed dtypes, or sizes that torch has its own error for
            if not may_fall_back:
                raise
            return self.route_to_torch(call)
        op, on_host = kernel.op, kernel.device.kind != "cuda"
        launch: Launch | None = getattr(plan, "launch", None)
        layouts = launch.outputs if launch else op.signature.outputs(*inputs)
        alarm = op.signature.alarm(layouts, on_host) if may_fall_back else None
        gave_up = _reader_of(alarm, on_host) if alarm else bool
        pays = op.binding.stand_in is not None or self._lookup.saved_us(kernel, shape) > AUTOGRAD_US
        return Route(
            op, self._tally(op, inputs, choice.match), kernel, plan, alarm, gave_up, faster_backward, pays, launch
        )

    def _stand_in(
        self, ops: tuple[Op, ...], shape: Shape, torch_device: torch.device, dtype: torch.dtype
    ) -> Plan | None:
        op, device = (
            next((each for each in ops if each.precision.dtype == dtype), None),
            self._devices.get(torch_device),
        )
        if not (op and op.binding.stand_in and device and self._lookup.covers(op, shape, device)):
            return None
        plan = op.binding.stand_in(op.binding.baseline, shape, **op.signature.flags)
        return plan and partial(native.with_flags, native.BYPASS, plan)

    def _has_faster_backward(self, op: Op, shape: Shape, torch_device: torch.device, dtype: torch.dtype) -> bool:
        """A recording must see the backward pass too, or it would never be tuned."""
        if op.binding.backward_op:
            if self._is_recorded or not self._lookup.has_kernels(op.binding.backward_op):
                return self._is_recorded
            return self.find(self.ops[OpKey(op.binding.backward_op)], shape, torch_device, dtype)[1] is not None
        is_large = op.costs.traffic(shape) >= LEAST_DIFFERENTIATED_BYTES
        return op.binding.replaces_torchs_gradients and is_large

    def _tally(self, op: Op, inputs: Tensors, match: str) -> Counter | None:
        ledgers = self.ledgers
        # A subclass may be a tracer's tensor, for which nothing runs.
        if not ledgers or any(type(x) not in PLAIN_TYPES or x.is_nested or x.is_meta for x in inputs):
            return None
        try:
            shape = op.signature.shape_of(*inputs)
        except InputError:
            return None
        if 0 in shape.sizes:
            return None
        like, dtype = inputs[0], op.signature.dtype_of(*inputs)
        if like.dtype != dtype:  # a user's op may begin with an input that has a dtype of its own
            like = like.new_empty(0, dtype=dtype)
        return counter_for(ledgers, op, like, shape, match)

    def _warn(self) -> None:
        if fault := self._lookup.unreported_fault():
            self.warn(
                f"{fault}. Calls fall back to another row or to torch. "
                "This warning is given once for a table: dispatch.select gives the reason at any shape"
            )


def add_bounded(cache: dict[Any, Any], key: object, value: object) -> None:
    if len(cache) >= MOST_CACHED:
        cache.clear()
    cache[key] = value


def _cannot_run_here(error: Exception) -> bool:
    """Whether the machine is at fault. That includes a failed import when a user's function is first called."""
    return isinstance(error, MachineError) or isinstance(error.__cause__, ImportError | MachineError)


def _reader_of(alarm: Alarm, on_host: bool) -> Callable[[Tensors], bool]:
    index, dtype, problems, stride, _ = alarm
    if dtype.is_floating_point:
        return lambda outputs: not math.isfinite(outputs[index].as_strided((problems,), (stride,)).sum())
    if not on_host:
        return lambda outputs: bool(outputs[index].any())
    # Its bytes are compared directly, because any operator of torch's would take over a microsecond.
    size = problems * stride * dtype.itemsize
    return lambda outputs: ctypes.string_at(outputs[index].data_ptr(), size) != bytes(size)


def record_all(ledger: Ledger | None) -> None:
    """Counts the calls of every router in the process, besides any workload of its own. None stops that."""
    global _process_ledger
    _process_ledger = ledger
    clear_all_caches()


def clear_all_caches() -> None:
    for router in list(ROUTERS.values()):
        router.clear_caches()


os.register_at_fork(after_in_child=clear_all_caches)  # routes hold the parent's tallies
