"""The one way from tensors to a kernel. Every decision to fall back to torch is carried out here."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeVar

import torch
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.overrides import has_torch_function

from tuner.runtime.operators import schema
from tuner.runtime.router import PLAIN_TYPES, Route, Router
from tuner.runtime.table_ops import BUILT_IN
from tuner.runtime.workload import Counter
from tuner.variants.errors import KernelError, MachineError
from tuner.variants.load.host import bypass
from tuner.variants.ops.catalog import built_in
from tuner.variants.spec.binding import Derivatives
from tuner.variants.spec.call import Call
from tuner.variants.spec.op import Op
from tuner.variants.spec.precision import PRECISIONS
from tuner.variants.spec.private_torch import (
    check_info,
    dispatch_modes,
    in_forward_mode,
    in_transform,
    is_autocast_enabled,
    is_jit_tracing,
    may_be_view,
)
from tuner.variants.spec.signature import Tensors

# The ways in which a call can be served:
# kernel:   run the kernel of the row that serves the call, if there is one.
# autograd: the same, but note the call for the backward pass.
# operator: go through one of our operators, so that torch.func or a compiler sees the call. It comes back as "kernel".
# torch:    no row may serve the call, but a recording counts it.
# traced:   the same, while a tracer is watching, so that nothing of ours may run.
Way = Literal["kernel", "autograd", "operator", "torch", "traced"]
OnTorch = Callable[[], Any]
T = TypeVar("T")

DIFFERENTIABLE = tuple(precision.dtype for precision in PRECISIONS)


class _ThreadFlag(threading.local):
    active = False


class _Checking(_ThreadFlag):
    clean: object = None  # the latest `info` that has been read, and is all zeros


_checking = _Checking()  # whether this thread is inside `checked`
_timing = _ThreadFlag()  # whether this thread is inside a call that is being recorded


def serve(router: Router, call: Call | None, on_torch: OnTorch | None = None, way: Way | None = None) -> Any:
    """Returns the call's result, from one of our kernels or else from torch.

    `on_torch` makes the same call to torch, with the program's own arguments. Without it, the op's baseline is used.
    `call` is None if those arguments are unusual. A caller that knows the `way` already may pass it.
    """
    if call is None:
        assert on_torch is not None
        return on_torch()
    way = way or _way(call)
    if way == "kernel":
        route = router.route(call)
    elif way == "torch":
        route = router.route_to_torch(call)
    elif way == "autograd":
        differentiable = partial(_ReverseMode.apply, router, call, *call.inputs)
        return call.result(checked(differentiable, call.checked_as) if call.checked_as else differentiable())
    elif way == "operator":
        outputs = _through_operator(router, call)
        result = call.result(outputs)
        if call.checked_as:  # last, because torch fills `out` before it raises
            check_info(outputs[-1], call.checked_as)
        return result
    else:
        return _ask_torch(router.ops[call.op][0], call, on_torch)

    op, tally, _, plan, gave_up, always_checked, _ = route
    if plan is not None:
        try:
            given: tuple[Any, ...] = call.inputs + call.scalars
            outputs = plan(*given) if tally is None else _recorded(tally, plan, given)
        except (KernelError, MachineError) as error:
            router.retire(route, error)
            tally = router.route_to_torch(call).tally
        else:
            # Reading `info` on a GPU waits for it, so that is done only if the program is going to wait anyway.
            if not (gave_up and (always_checked or call.checked_as or _checking.active)):
                return call.result(outputs)
            if gave_up(outputs):
                return _rescued(route, call, on_torch, outputs)
            result = call.result(outputs)
            if _checking.active:
                _checking.clean = result[-1]
            return result
    return _fall_back(op, call, on_torch) if tally is None else _recorded(tally, _fall_back, (op, call, on_torch))


def checked(call: Callable[[], Tensors], function: str) -> Tensors:
    """Makes a call whose last output is `info`, and raises the error that torch's `function` has for a failure.

    On a GPU each read of `info` is a reduction and a wait, so one read serves both the rescue and the error.
    """
    outer, _checking.active = _checking.active, True
    try:
        outputs = call()
        is_clean = outputs[-1] is _checking.clean
    finally:
        _checking.active, _checking.clean = outer, None
    if not is_clean:
        check_info(outputs[-1], function)
    return outputs


def _recorded(tally: Counter, function: Callable[..., Any], inputs: tuple[object, ...]) -> Any:
    """A call inside a recorded one, such as a solve in torch's formula for a gradient, is part of that one's time."""
    if _timing.active:
        return function(*inputs)
    _timing.active = True
    try:
        return tally.time(function, inputs)
    finally:
        _timing.active = False


def _way(call: Call) -> Way:
    """Picks the way for a call. It is `watched` if a compiler, a transform or a mode must see it as an operator."""
    compiling = watched = is_compiling()
    if not compiling:
        needs_gradient = False
        for x in call.inputs:
            if type(x) not in PLAIN_TYPES:  # a tensor subclass may support torch's operator, but not ours
                return "traced"
            if x.requires_grad and torch.is_grad_enabled():
                needs_gradient = True
        if is_jit_tracing():  # a torch.jit trace must load without us
            return "traced"
        if in_forward_mode() or in_transform() or has_torch_function(call.inputs) or dispatch_modes():
            watched = True
        elif call.op not in BUILT_IN and (needs_gradient or is_autocast_enabled()):
            watched = True  # the operator knows what autocast and autograd must do with a user's reference
        if not (watched or needs_gradient):
            return "torch" if call.has_unusual_scalar else "kernel"
    has_dtypes = call.form is not None or all(x.dtype in DIFFERENTIABLE for x in call.inputs)
    if has_dtypes and not call.has_unusual_scalar and all(x.layout == torch.strided for x in call.inputs):
        return "operator" if watched else "autograd"
    return "traced" if compiling else "torch"


class _ReverseMode(torch.autograd.Function):
    """A built-in op under plain reverse-mode autograd. It costs a fraction of what the operator does."""

    @staticmethod
    def forward(ctx: Any, router: Router, call: Call, *inputs: torch.Tensor) -> Tensors:
        # A baseline may return a view, which autograd would not let the program change in place.
        outputs = tuple(x.detach() if may_be_view(x) else x for x in serve(router, call.plain(inputs), way="kernel"))
        ctx.set_materialize_grads(False)
        ctx.router, ctx.binding = router, router.ops[call.op][0].binding
        ctx.op, ctx.transposed = call.op, call.transposed
        ctx.save_for_backward(*ctx.binding.saved(inputs, outputs))
        return outputs

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> Derivatives:
        if cotangents[0] is None:  # only the first output of a built-in op has a gradient
            return (None,) * len(ctx.needs_input_grad)
        saved, wanted = tuple(ctx.saved_tensors), ctx.needs_input_grad[2:]
        if is_dynamo_compiling():
            from tuner.runtime.operators.compiler_constants import gradients

            return None, None, *gradients(ctx.op, ctx.router.number, "", (), ctx.transposed, saved, cotangents, wanted)

        def call_op(op: str, /, *inputs: torch.Tensor, **flags: bool) -> Tensors:
            return tuple(serve(ctx.router, Call(built_in(op, **flags), inputs)))

        binding = ctx.binding.for_transposes() if ctx.transposed else ctx.binding
        return None, None, *binding.gradients(call_op, saved, cotangents, wanted)


def _through_operator(router: Router, call: Call) -> Tensors:
    version = "" if call.op in BUILT_IN else _version_of(router, call.op)
    if form := call.form:
        inputs, scalars = list(call.inputs), [_guarded(each) for each in call.scalars]
        if not form.mutated:
            return tuple(schema.call_with(call.op, router.number, inputs, scalars, version))
        mutated = [inputs[index] for index in form.mutated]
        others = [x for index, x in enumerate(inputs) if index not in form.mutated]
        return tuple(schema.update(call.op, router.number, mutated, others, scalars, version)[: form.outputs])
    return tuple(schema.call(call.op, router.number, list(call.inputs), version, call.transposed, call.checked_as))


def _version_of(router: Router, op: str) -> str:
    if not is_compiling():
        return router.ops[op][0].version
    from tuner.runtime.operators.compiler_constants import version_of

    version: str = version_of(op, router.compile_key)
    return version


def _guarded(scalar: Any) -> Any:
    """Makes torch.compile trace again for each new value of a float.

    It puts a float that an operator of ours takes into the graph as a constant. If the program also does arithmetic
    with that float, it does not guard the constant by itself, and later calls would get the old value.
    """
    if is_compiling() and isinstance(scalar, (float, torch.SymFloat)):
        return torch.fx.experimental.symbolic_shapes.guard_scalar(scalar)
    return scalar


def _rescued(route: Route, call: Call, on_torch: OnTorch | None, outputs: Tensors) -> Any:
    """torch redoes the problems that the kernel gave up on, or else the whole call."""
    start, is_nested = time.perf_counter(), _timing.active
    _timing.active = is_nested or route.tally is not None
    try:
        if _unpatched(route.op.binding.rescue, call.inputs, outputs, call.transposed):
            return call.result(outputs)
        return _fall_back(route.op, call, on_torch)
    finally:
        _timing.active = is_nested
        if route.tally is not None and not is_nested:
            route.tally.add_rescue((time.perf_counter() - start) * 1e6)


def _fall_back(op: Op, call: Call, on_torch: OnTorch | None) -> Any:
    """Calls torch past any open `patch_torch()`, which would count the call again and might rerun a failed kernel."""
    return _unpatched(_ask_torch, op, call, on_torch) if op.aten_operators else _ask_torch(op, call, on_torch)


def _ask_torch(op: Op, call: Call, on_torch: OnTorch | None) -> Any:
    if on_torch:
        return on_torch()
    baseline = op.binding.transposed_baseline if call.transposed else op.binding.baseline
    return call.result(baseline(*call.inputs, *call.scalars))


def _unpatched(function: Callable[..., T], *arguments: object) -> T:
    outer, bypass.active = bypass.active, True
    try:
        return function(*arguments)
    finally:
        bypass.active = outer
