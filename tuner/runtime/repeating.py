"""Hands what Python decided for a call to the native cache, which then repeats it for calls with the same key.

A key holds each tensor's sizes, strides, dtype, device and dispatch keys, which tensors start at one address, the value
of each flag, the type and class of each number, the precision of products, and the thread's state. Nothing else may
have entered a decision that is handed over.

A native route refers to *values* by their index: first the call's arguments, and then the tensors it allocates.
"""

import ctypes
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from tuner.runtime.counting import Counter, GpuCounter
from tuner.runtime.router import Route, Router
from tuner.runtime.tally import FIRST_CALLS, SAMPLED_EVERY
from tuner.variants.load import native
from tuner.variants.load.emulated_buffers import span
from tuner.variants.load.plans import LARGEST_REUSED_WORKSPACE, Launch
from tuner.variants.spec.call import Call, FunctionCall
from tuner.variants.spec.signature import Alarm, Layout

_MOST_VALUES = 32  # as in route.h


class Origin(NamedTuple):
    """A call as the native cache saw it, before it had a route."""

    key: Any
    arguments: tuple[Any, ...]  # one for each value
    function: Callable[..., Any] | None = None  # for a method: torch's own, if it takes the same arguments
    is_hook: bool = False

    def send_to_torch(self, tally: Counter | None = None, flags: int = 0) -> None:
        if self.is_hook or self.function:
            self._remember(tally, flags, None, self.function, None, None, None, None)

    def send_to_kernel(self, route: Route, call: Call, alarm: Alarm | None, resized: Sequence[bool]) -> None:
        """`alarm` is the route's, if this call reads it. `resized` says which `out` tensors it found empty."""
        launch = route.launch
        if launch and type(call) in (Call, FunctionCall) and (kernel := self._kernel(launch, call, alarm, resized)):
            self._remember(route.tally, 0, kernel, None, call.wrap, *launch.turn, launch.on_status)

    def _remember(self, tally: Counter | None, flags: int, kernel: object, *objects: object) -> None:
        counting = hear = None
        if tally and not native.thread.flags.value & native.TIMING:
            sampling = (FIRST_CALLS, SAMPLED_EVERY) if isinstance(tally, GpuCounter) else (0, 0)
            counting = [*map(ctypes.addressof, tally.tallies)], ctypes.addressof(tally.ledger.due_ns), *sampling
            hear, flags = tally.ledger.hear, flags | native.TIMING
        native.routes.remember(self.key, (hear, *objects, tally), flags, counting, kernel)

    def _returned(self, results: Sequence[int]) -> Sequence[int]:
        """The values that the call returns, given those of the op's outputs."""
        return results

    def _kernel(
        self, launch: Launch, call: Call, alarm: Alarm | None, resized: Sequence[bool]
    ) -> tuple[object, ...] | None:
        """The fields that `read_route` in reading.h takes. It is None if the call needs more than they can say."""
        arguments, first = self.arguments, len(self.arguments)
        starts = [x.data_ptr() if isinstance(x, torch.Tensor) else 0 if x is None else None for x in arguments]
        try:
            inputs = [starts.index(x.data_ptr()) for x in call.inputs]
        except ValueError:  # the translation has made a tensor
            return None
        allocated: list[Layout] = []

        def new(layout: Layout) -> int:
            allocated.append(layout)
            return first + len(allocated) - 1

        outputs, results, resizes, copies = [], [], [], []
        written, apart = [inputs[at] for at in launch.mutated], inputs if launch.alignment > 1 else []
        for number, layout in enumerate(launch.outputs):
            layout = layout if call.size is None or number else Layout.contiguous(call.size, layout.dtype)
            size, stride, dtype = layout
            returned = Layout.column_major(size, dtype) if call.by_columns and number == 0 else layout
            is_transposed, target = call.transposes and number == 0, None
            if 0 <= number - call.skipped < len(call.out):
                out = call.out[number - call.skipped]
                target = max(at for at, x in enumerate(arguments) if x is out)
                if target in written:
                    return None
                written.append(target)
                if resized[number - call.skipped]:
                    # torch's own functions pass an empty `info`. Any other might come to overlap an input.
                    if not (out.is_cpu and out.is_contiguous()) or any(x.dtype == out.dtype for x in call.inputs):
                        return None
                    resizes.append((target, target, (size, stride, 0)))
                if not is_transposed and out.stride() == stride and starts.count(starts[target]) == 1:
                    apart.append(target)  # so the kernel can write straight into it
                    outputs.append(target)
                    results.append(target)
                    continue
            outputs.append(new(layout))
            if target is None and (is_transposed or returned is not layout):
                target = new(returned)
            if is_transposed:
                stride = (*stride[:-2], stride[-1], stride[-2])
            if target is not None:
                copies.append((target, outputs[-1], (size, stride, 0)))
            results.append(outputs[-1] if target is None else target)
        gpu, workspace_bytes = launch.gpu, launch.workspace_bytes
        if workspace_bytes and (gpu is not None or workspace_bytes > LARGEST_REUSED_WORKSPACE):
            new(Layout((workspace_bytes,), (1,), torch.uint8))
            workspace_bytes = -1
        if alarm and gpu is not None and native.thread.flags.value & native.CHECKING and not call.out:
            # torch's function reads `info` next, and then drops it. The copy on the host saves it a second wait.
            results[-1] = first + len(allocated)
        buffers = [*(inputs[at] for at in launch.order), *outputs]
        reals = [len(buffers) + at for at, kind in enumerate(launch.scalar_types) if kind == "float"]
        if len(call.scalar_places) != len(call.scalars) or first + len(allocated) >= _MOST_VALUES:
            return None
        return (
            *(launch.run, launch.dims, launch.strides, launch.threads, workspace_bytes),
            *(call.inputs[0].is_cuda, -1 if gpu is None else gpu, launch.alignment),
            [(size, stride, _code_of(dtype)) for size, stride, dtype in allocated],
            *([*buffers, *call.scalar_places], reals, [outputs[at] for at in launch.zeroed], written, apart),
            [span(x.shape, x.stride(), x.dtype) if torch.is_tensor(x) else 0 for x in arguments if apart],
            *(resizes, copies, self._returned(results[call.skipped : call.returned])),
            alarm and _alarm(alarm, outputs[alarm.output]),
        )


def origin_of_call(
    method: Callable[..., Any],
    router: Router,
    arguments: tuple[Any, ...],
    options: Mapping[str, Any],
    function: Callable[..., Any] | None = None,
) -> Origin | None:
    """For a method that `repeat` has called."""
    if native.WHY_ABSENT or torch.compiler.is_compiling():
        return None
    key = native.routes.key_of_call(method, router, *arguments, **options)
    values = [y for x in (*arguments, *options.values()) for y in (x if type(x) is tuple else (x,))]
    return Origin(key, tuple(values), function) if key else None


def _alarm(alarm: Alarm, value: int) -> tuple[int, ...]:
    _, dtype, problems, stride, _ = alarm
    if dtype.is_floating_point:
        return value, problems, stride, _code_of(dtype), dtype.itemsize
    return value, problems * stride, 1, _code_of(dtype), 0


@functools.cache
def _code_of(dtype: torch.dtype) -> int:
    return native.routes.dtype_code(torch.empty(0, dtype=dtype, device="cpu"))
