"""The hot path: from real tensors to a cached plan."""

import ctypes
import itertools
import math
import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch

from tuner.runtime.lookup import Choice, Found, Lookup, fallback
from tuner.runtime.workload import Tally, Workload
from tuner.variants.errors import InputError, KernelError, MachineError
from tuner.variants.load.devices import Device, open_device
from tuner.variants.load.host import state
from tuner.variants.load.kernel import Kernel, Plan
from tuner.variants.ops.registry import OPS
from tuner.variants.spec.op import Op, Tensors
from tuner.variants.spec.shape import Shape

MOST_CACHED = 4096  # plans, and likewise choices
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
T = TypeVar("T")

ROUTERS: "weakref.WeakValueDictionary[int, Router]" = weakref.WeakValueDictionary()
_numbers = itertools.count()
_PATCHABLE = frozenset(name for name, op in OPS.items() if op.overrides())


class _Caller(threading.local):
    checks = False  # whether this thread is inside an operator of torch's that is about to read `info`


caller = _Caller()


def _ordinary_keys() -> int:
    """The dispatch keys of a dense tensor with memory of its own: not sparse, nested, negated, fake or wrapped."""
    names = ("CPU", "CUDA", "ADInplaceOrView", "AutogradCPU", "AutogradCUDA", "AutocastCPU", "AutocastCUDA")
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    for name in names:
        keys = keys | torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name))
    return keys.raw_repr()


_ODD_KEYS = ~_ordinary_keys()
_keys_of, _bits_of, _threads = torch._C._dispatch_keys, torch._C.DispatchKeySet.raw_repr, torch.get_num_threads


class Route(NamedTuple):
    op: Op
    tally: Tally | None
    kernel: Kernel | None = None
    plan: Plan | None = None  # None: the library
    gave_up: Callable[[torch.Tensor], bool] | None = None  # reads `info`, if the op has one
    on_host: bool = True  # if not, reading `info` waits for the device


class Router:
    def __init__(
        self,
        lookup: Lookup,
        opener: Callable[[torch.device], Device] = open_device,
        *,
        relaxed: bool = False,
        number: int | None = None,
    ) -> None:
        self._lookup, self._open = lookup, opener
        self._workload: Workload | None = None
        self.forget()
        # Graphs hold this number. It is odd for a relaxed table, so that it tells another process the accuracy.
        self.number = 2 * next(_numbers) + relaxed if number is None else number
        ROUTERS[self.number] = self
        # The number, and a mark for each reload that changed a user's op. torch.compile traces anew when it changes.
        self.edition = str(self.number)

    def forget(self) -> None:
        """New dictionaries, so that a thread that is still planning writes to the old ones."""
        self._routes: dict[tuple[object, ...], Route] = {}
        self.choices: dict[tuple[object, ...], Choice] = {}

    def switch(self, lookup: Lookup) -> None:
        redefined = lookup.redefines(self._lookup)
        self._lookup = lookup
        self.forget()
        if redefined:
            self.edition += "+"

    def op(self, name: str) -> Op:
        return self._lookup.op(name)

    def record(self) -> Workload:
        if self._workload is not None:
            raise RuntimeError("this dispatch is recording already: stop that workload first")
        self._workload = Workload(self._stop)
        self.forget()
        return self._workload

    def _stop(self, workload: Workload) -> None:
        if self._workload is workload:
            self._workload = None
            self.forget()

    def run(
        self,
        op: str,
        inputs: Tensors,
        library: Callable[[], Tensors] | None = None,
        adapt: Callable[..., Tensors] | None = None,
        transposed: bool = False,
        checked_as: str = "",
    ) -> Tensors:
        """With no regard for autograd. See `Run` for the arguments."""
        key: tuple[object, ...] = (op, _threads())
        for x in inputs:
            if _bits_of(_keys_of(x)) & _ODD_KEYS:
                return library() if library else self.op(op).baseline(*inputs)
            key += (x.shape, x.stride(), x.dtype, x.device)
        routes = self._routes
        route = routes.get(key)
        if route is None:
            if len(routes) >= MOST_CACHED:
                routes.clear()
            route = routes[key] = self._route(self.op(op), inputs)
        found, tally, kernel, plan, gave_up, on_host = route
        if plan is None:
            return _ask(found, inputs, library) if tally is None else tally.time(_ask, (found, inputs, library))
        try:
            outputs = plan(*inputs) if tally is None else tally.time(plan, inputs)
        except (KernelError, MachineError) as error:
            if not (self._lookup.forgives and _cannot_run_here(error)):
                raise
            assert kernel is not None
            self._lookup.retire(kernel, error)
            self.forget()
            self._warn()
            return self.pass_on(op, inputs, library)
        if gave_up and (on_host or checked_as or caller.checks) and gave_up(outputs[-1]) and self._lookup.forgives:
            start = time.perf_counter()
            try:
                if not _unpatched(found.rescue, inputs, outputs, transposed):
                    return _ask(found, inputs, library)
            finally:
                if tally is not None:
                    tally.rescues_us += (time.perf_counter() - start) * 1e6
        return outputs if adapt is None else adapt(*outputs)

    def pass_on(self, op: str, inputs: Tensors, library: Callable[[], Tensors] | None = None) -> Tensors:
        """Gives the library a call that no row may serve, and counts it."""
        found = self.op(op)
        tally = self._tally(found, inputs, "fallback")
        return _ask(found, inputs, library) if tally is None else tally.time(_ask, (found, inputs, library))

    def find(self, op: Op, shape: Shape, place: torch.device, dtype: torch.dtype) -> Found:
        if dtype != op.dtype:
            return fallback(op, f"there are no kernels for {dtype}")
        if 0 in shape.sizes:
            return fallback(op, "there is nothing to compute")
        try:
            device = self._open(place)
        except InputError as error:
            return fallback(op, str(error))
        return self._lookup(op, shape, device)

    def _route(self, op: Op, inputs: Tensors) -> Route:
        try:
            shape, first = op.shape_of(*inputs), inputs[0]
            choice, kernel = self.find(op, shape, first.device, first.dtype)
            self._warn()
            if kernel is None:
                if not self._lookup.forgives:
                    raise InputError(choice.reason)
                return Route(op, self._tally(op, inputs, choice.match))
            plan = kernel.plan(*inputs)
        except InputError:  # as for inputs of mixed dtypes, or of sizes that torch has the words for
            if not self._lookup.forgives:
                raise
            return Route(op, self._tally(op, inputs, "fallback"))
        on_host = kernel.device.kind != "cuda"
        gave_up = _reader(math.prod(op.outputs(*inputs)[-1].size), on_host) if op.has_info else None
        return Route(op, self._tally(op, inputs, choice.match), kernel, plan, gave_up, on_host)

    def _tally(self, op: Op, inputs: Tensors, match: str) -> Tally | None:
        workload = self._workload
        # A subclass may be a tracer's tensor, for which nothing runs.
        if workload is None or any(type(x) not in PLAIN_TYPES or x.is_nested or x.is_meta for x in inputs):
            return None
        try:
            shape = op.shape_of(*inputs)
        except InputError:
            return None
        return None if 0 in shape.sizes else workload._tally(op.name, inputs[0], shape, match)

    def _warn(self) -> None:
        if fault := self._lookup.unreported_fault():
            warnings.warn(
                f"{fault}. Calls fall back to another row or to torch. "
                "This warning is given once for a table: dispatch.select gives the reason at any shape",
                stacklevel=2,
            )


def _ask(op: Op, inputs: Tensors, library: Callable[[], Tensors] | None) -> Tensors:
    """The library's answer. A patch would count the call again, and might run the kernel that has just failed."""
    if op.name in _PATCHABLE:
        return _unpatched(library) if library else _unpatched(op.baseline, *inputs)
    return library() if library else op.baseline(*inputs)


def _unpatched(function: Callable[..., T], *arguments: object) -> T:
    outer, state.driving = state.driving, True
    try:
        return function(*arguments)
    finally:
        state.driving = outer


def _cannot_run_here(error: Exception) -> bool:
    """A user's function may import or load its kernel only when it is first called."""
    return isinstance(error, MachineError) or isinstance(error.__cause__, ImportError | MachineError)


def _reader(count: int, on_host: bool) -> Callable[[torch.Tensor], bool]:
    """Tells whether any of `count` contiguous int32 values is not zero."""
    if not on_host:
        return lambda info: bool(info.any())
    # Any operator of torch's would take over a microsecond.
    at, zeros = (ctypes.c_char * (4 * count)).from_address, bytes(4 * count)
    return lambda info: at(info.data_ptr()).raw != zeros


def _forget_all() -> None:
    for router in list(ROUTERS.values()):
        router.forget()


os.register_at_fork(after_in_child=_forget_all)  # a plan holds a thread count
