"""The object that a program calls."""

import contextlib
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._C import (
    _are_functorch_transforms_active,
    _has_torch_function_unary,
    _is_any_autocast_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad

from tuner.runtime import torch_op
from tuner.runtime.lookup import Choice, Lookup, Only
from tuner.runtime.patch import patched
from tuner.runtime.router import MOST_CACHED, PLAIN_TYPES, Router
from tuner.runtime.source import Loaded, Source
from tuner.runtime.workload import Workload
from tuner.store.errors import TableError
from tuner.variants.errors import InputError
from tuner.variants.load.kernel import Kernel, alone_if_one
from tuner.variants.ops.cholesky import parity
from tuner.variants.ops.registry import OPS
from tuner.variants.ops.tridiagonal import arguments
from tuner.variants.ops.tridiagonal.arguments import Coefficient
from tuner.variants.spec.op import Tensors
from tuner.variants.spec.shape import Shape

_NAMED: Callable[[Tensors], Tensors] = vars(torch.return_types)["linalg_cholesky_ex"]
_NAMED_OUT: Callable[[Tensors], Tensors] = vars(torch.return_types)["linalg_cholesky_ex_out"]


class Dispatch:
    """Runs each call on the table's winner for its shape and device, or else on torch. Made by `load_dispatch`."""

    def __init__(self, router: Router, source: Source | None = None, loaded: Loaded | None = None) -> None:
        self._router, self._number, self._source, self._loaded = router, router.number, source, loaded

    def cholesky(self, input: torch.Tensor, *, upper: bool = False, out: torch.Tensor | None = None) -> torch.Tensor:
        """As `torch.linalg.cholesky`."""
        return parity.cholesky(partial(self._run, "cholesky"), input, upper=upper, out=out)

    def cholesky_ex(
        self, input: torch.Tensor, *, upper: bool = False, check_errors: bool = False, out: Tensors | None = None
    ) -> Tensors:
        """As `torch.linalg.cholesky_ex`: `(L, info)`, with no host synchronisation unless errors are checked."""
        if upper is False and check_errors is False and out is None:
            return _NAMED(self._run("cholesky", (input,)))
        outputs = parity.cholesky_ex_as_called(partial(self._run, "cholesky"), input, upper, check_errors, out)
        return (_NAMED if out is None else _NAMED_OUT)(outputs)

    def tridiagonal(
        self, lower: Coefficient, diagonal: Coefficient, upper: Coefficient, rhs: torch.Tensor
    ) -> torch.Tensor:
        """Solves diagonally dominant systems. All broadcast to (..., n); lower[..., 0], upper[..., -1] are unused."""
        return arguments.solve(partial(self._run, "tridiagonal"), (lower, diagonal, upper), rhs)

    def call(self, op: str, *inputs: torch.Tensor) -> Any:
        """Any op by name, a user's own too. It returns a tuple if the op has several outputs."""
        return alone_if_one(self._run(op, inputs))

    def select(
        self, op: str, *, device: str | torch.device = "cpu", dtype: torch.dtype = torch.float32, **axes: int
    ) -> Choice:
        """What a call at this shape would run, and why. It reads nothing back from the device."""
        choices, key = self._router.choices, (op, device, dtype, torch.get_num_threads(), *axes, *axes.values())
        choice = choices.get(key)
        if choice is None:
            found = self._router.op(op)
            try:
                place = torch.device(device)
            except RuntimeError:
                raise InputError(f"unknown device {device!r}: name one as torch does, such as cpu or cuda:0") from None
            if len(choices) >= MOST_CACHED:
                choices.clear()
            choice = choices[key] = self._router.find(found, Shape.of(found.axes, axes, smallest=0), place, dtype)[0]
        return choice

    def patch_torch(self) -> contextlib.AbstractContextManager[None]:
        """Inside, torch's own functions use this table, in every library and thread of the process."""
        return patched(self._router)

    def record(self) -> Workload:
        """Counts and times every call from now until the workload is stopped or its `with` block ends."""
        return self._router.record()

    @property
    def release(self) -> int | None:
        """The number of the table in use."""
        return self._loaded.table.release if self._loaded else None

    def reload(self) -> bool:
        """Reads the source again, and says whether the table changed. A bad one is warned of, and the old one kept."""
        if self._source is None:
            return False
        try:
            loaded = self._source.read(self._loaded)
        except TableError as error:
            warnings.warn(f"the old table stays in use: {error}", stacklevel=2)
            return False
        if loaded is None or loaded is self._loaded:
            return False
        self._router.switch(Lookup(loaded.table.rows, self._source.accuracy))
        self._loaded = loaded
        return True

    def __reduce__(self) -> tuple[object, ...]:
        """A spawned worker gets the very table that is in use, without reading the source."""
        return opened, (self._source, self._loaded)

    def _run(
        self,
        op: str,
        inputs: Tensors,
        library: Callable[[], Tensors] | None = None,
        adapt: Callable[..., Tensors] | None = None,
        transposed: bool = False,
        checked_as: str = "",
    ) -> Tensors:
        compiling = torch.compiler.is_compiling()
        if not compiling:
            for x in inputs:
                # A subclass may know torch's operator and cannot know ours. A trace must load without us.
                if type(x) not in PLAIN_TYPES or _is_tracing():
                    return library() if library else self._router.op(op).baseline(*inputs)
                if (x.requires_grad and torch.is_grad_enabled()) or _has_torch_function_unary(x):
                    break
            else:
                if not (
                    forward_ad._current_level >= 0
                    or _are_functorch_transforms_active()
                    or _len_torch_dispatch_stack()
                    or (op not in OPS and _is_any_autocast_enabled())
                ):
                    return self._router.run(op, inputs, library, adapt, transposed, checked_as)
        version = "" if op in OPS else torch_op.version_of(op, self._router.edition)
        if not all(x.dtype in (torch.float32, torch.float64) and x.layout == torch.strided for x in inputs):
            if not compiling:
                return self._router.pass_on(op, inputs, library)
            return library() if library else self._router.op(op).baseline(*inputs)
        outputs = tuple(torch_op.call(op, self._number, list(inputs), version, transposed, checked_as))
        result = outputs if adapt is None else adapt(*outputs)
        if checked_as:  # last, because torch fills `out` before it raises
            parity.check(outputs[-1], checked_as)
        return result


def opened(source: Source, loaded: Loaded | None) -> Dispatch:
    lookup = Lookup(loaded.table.rows if loaded else (), source.accuracy)
    dispatch = Dispatch(Router(lookup, relaxed=source.accuracy == "relaxed"), source, loaded)
    torch_op.offer(dispatch._router)
    if source.refresh_s:
        threading.Thread(
            target=_follow, args=(weakref.ref(dispatch), source.refresh_s), name="tuner", daemon=True
        ).start()
    return dispatch


def call_of(kernel: Kernel, inputs: Tensors) -> Callable[[], object]:
    """Ours are called through the runtime, so that its cost counts. The baseline is called directly.

    torch never stands in for the kernel: its own `info` and its errors reach the caller.
    """
    if kernel.is_baseline:
        return partial(kernel.op.baseline, *inputs)
    return partial(Dispatch(Router(Only(kernel), lambda _: kernel.device)).call, kernel.op.name, *inputs)


def _follow(reference: "weakref.ref[Dispatch]", seconds: float) -> None:
    """Ends with the dispatch. No call ever waits for it."""
    while True:
        time.sleep(seconds)
        if (dispatch := reference()) is None:
            return
        dispatch.reload()
        del dispatch
