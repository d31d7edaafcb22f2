"""The one way from tensors to a kernel. Every decision to fall back to torch is carried out here."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.overrides import has_torch_function

from tuner.runtime.arguments import PRODUCTS, built_in_call
from tuner.runtime.counting import Counter
from tuner.runtime.graphs.encoding import encode, run_operator
from tuner.runtime.repeating import Origin
from tuner.runtime.router import PLAIN_TYPES, Route, Router
from tuner.variants.errors import KernelError, MachineError
from tuner.variants.load.host import float32_products_are_exact
from tuner.variants.load.native import BYPASS, CHECKING, TIMING, thread, with_flags
from tuner.variants.ops.registry import OPS
from tuner.variants.spec.binding import Derivatives, Point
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
from tuner.variants.spec.signature import Flag, Tensors

# The ways in which a call can be served:
# kernel:   run the kernel of the row that serves the call, if there is one.
# autograd: the same, but note the call for the backward pass.
# operator: go through one of our operators, so that torch.func or a compiler sees the call. It comes back as "kernel".
# torch:    no row may serve the call, but a recording counts it.
# traced:   the same, while a tracer is watching, so that nothing of ours may run.
Way = Literal["kernel", "autograd", "operator", "torch", "traced"]
OnTorch = Callable[[], Any]

_DIFFERENTIABLE = tuple(precision.dtype for precision in PRECISIONS)
_INPUT_DTYPES = {op.name: (*_DIFFERENTIABLE, *op.signature.input_dtypes) for op in OPS}  # with any integer ones


def serve(
    router: Router,
    call: Call | None,
    on_torch: OnTorch | None = None,
    way: Way | None = None,
    origin: Origin | None = None,
) -> Any:
    """Returns the call's result, from one of our kernels or else from torch.

    `on_torch` makes the same call to torch, with the program's own arguments. Without it, the op's baseline is used.
    `call` is None if those arguments are unusual. A caller that knows the `way` already may pass it. With an `origin`,
    the native cache is told how to repeat the call, once that has succeeded.
    """
    if call is None:
        assert on_torch is not None
        result = on_torch()
        if origin:
            origin.send_to_torch()
        return result
    if call.op.name in PRODUCTS and call.op.is_built_in and _may_round(call.inputs[0], way):
        return serve(router, None, partial(_ask_torch, router.ops[call.op][0], call, on_torch), origin=origin)
    way = way or _way(call)
    if way == "kernel" and not call.has_unusual_scalar:
        route = router.route(call)
    elif way in ("kernel", "torch"):
        route, origin = router.route_to_torch(call), None
    elif way == "autograd":
        route = router.route(call)
        if route.pays_for_autograd or route.has_faster_backward or not on_torch:
            differentiable = partial(_ReverseMode.apply, router, call, *call.inputs)
            return call.result(checked(differentiable, call.checked_as) if call.checked_as else differentiable())
        if route.plan:  # torch is quicker, because its autograd is native
            route = router.route_to_torch(call)
    elif way == "operator":
        outputs = run_operator(call, router.number, router.accuracy, _version_of(router, call))
        result = call.result(outputs)
        if call.checked_as:  # last, because torch fills `out` before it raises
            check_info(outputs[-1], call.checked_as)
        return result
    else:
        return _ask_torch(router.ops[call.op][0], call, on_torch)
    if route.plan is not None:
        return _launch(router, route, call, on_torch, origin)
    result = _recorded(route.tally, _fall_back, route.op, call, on_torch)
    if origin:
        origin.send_to_torch(route.tally, BYPASS)
    return result


def _may_round(x: object, way: Way | None) -> bool:
    """Whether the program lets torch round a product of `x`. No row may serve it, so it is not recorded either."""
    if way is None and (is_compiling() or is_autocast_enabled()):  # a caller that knows the way is below both
        return not is_compiling()  # a compiled graph asks when it runs
    return isinstance(x, torch.Tensor) and x.dtype == torch.float32 and not float32_products_are_exact(x.device)


def _launch(router: Router, route: Route, call: Call, on_torch: OnTorch | None, origin: Origin | None) -> Any:
    try:
        outputs = _recorded(route.tally, route.plan, *call.inputs, *call.scalars)
    except (KernelError, MachineError) as error:
        router.retire(route, error)
        outputs = None
    if outputs is None:
        return serve(router, call, on_torch, "torch")
    is_checking = route.alarm and thread.flags.value & CHECKING
    alarm = route.alarm if route.alarm and (route.alarm.always or call.checked_as or is_checking) else None
    if alarm and route.gave_up(outputs):
        return _redo(route, call, on_torch, outputs)
    resized = [
        out.shape != x.shape and not out.numel() for out, x in zip(call.out, outputs[call.skipped :], strict=False)
    ]
    result = call.result(outputs)
    if origin and route.launch:
        origin.send_to_kernel(route, call, alarm, resized)
    if alarm and is_checking:
        thread.clean_info = result[-1]
    return result


def _redo(route: Route, call: Call, on_torch: OnTorch | None, outputs: Tensors) -> Any:
    """Has torch finish a call whose kernel raised its alarm. The launch has been counted, and this time is added."""
    start, binding, flags = time.perf_counter(), route.op.binding, TIMING if route.tally else 0
    try:
        is_done = binding.redo and with_flags(flags | BYPASS, binding.redo, binding.baseline, call.inputs, outputs)
        if is_done and not (call.checked_as and outputs[-1].any()):  # the error must come from torch's own function
            return call.result(outputs)
        return with_flags(flags, _fall_back, route.op, call, on_torch)
    finally:
        if route.tally and not thread.flags.value & TIMING:
            route.tally.add_rescue((time.perf_counter() - start) * 1e6)


def checked(call: Callable[[], Tensors], function: str, origin: Origin | None = None) -> Tensors:
    """Makes a call whose last output is `info`, and raises the error that torch's `function` has for a failure.

    On a GPU each read of `info` is a reduction and a wait, so one read serves both the rescue and the error.
    """
    outputs = with_flags(CHECKING, call)
    clean, thread.clean_info = thread.clean_info, None
    if outputs[-1] is not clean:
        check_info(outputs[-1], function)
        if origin:  # torch served it, or else the native cache, whose `info` is on the host
            origin.send_to_torch(flags=CHECKING)
    return outputs


def _recorded(tally: Counter | None, function: Any, *arguments: object) -> Any:
    """A call inside a recorded one, such as a solve in torch's formula for a gradient, is part of that one's time."""
    if tally is None or thread.flags.value & TIMING:
        return function(*arguments)
    return with_flags(TIMING, tally.time, function, arguments)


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
        elif not call.op.is_built_in and (needs_gradient or is_autocast_enabled()):
            watched = True  # the operator knows what autocast and autograd must do with a user's reference
        if not (watched or needs_gradient):
            return "kernel"
    if is_differentiable(call):
        return "operator" if watched else "autograd"
    return "traced" if compiling else "torch"


def is_differentiable(call: Call) -> bool:
    """Whether our derivatives and operators can take the call."""
    dtypes = _INPUT_DTYPES[call.op.name] if call.op.is_built_in else _DIFFERENTIABLE
    for x in call.inputs:
        if x.layout != torch.strided or (call.form is None and x.dtype not in dtypes):
            return False
    return not call.has_unusual_scalar


class _ReverseMode(torch.autograd.Function):
    """A built-in op under plain reverse-mode autograd. It costs a fraction of what the operator does."""

    @staticmethod
    def forward(ctx: Any, router: Router, call: Call, *inputs: torch.Tensor) -> Tensors:
        plain = Call(call.op, inputs)
        plain.scalars = call.scalars
        # A baseline may return a view, which autograd would not let the program change in place.
        outputs = tuple(x.detach() if may_be_view(x) else x for x in serve(router, plain, way="kernel"))
        ctx.set_materialize_grads(False)
        ctx.router, ctx.key, ctx.op, ctx.scalars = router, call.op, router.ops[call.op][0], call.scalars
        ctx.save_for_backward(*ctx.op.binding.saved(inputs, outputs))
        return outputs

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> Derivatives:
        router, saved, wanted = ctx.router, tuple(ctx.saved_tensors), ctx.needs_input_grad[2:]
        if is_dynamo_compiling():
            from tuner.runtime.graphs.compiler_constants import gradients

            encoded = encode(ctx.key, router.number, router.accuracy)
            return None, None, *gradients(*encoded, ctx.scalars, "", saved, cotangents, wanted)

        def call(name: str, /, *inputs: Any, **flags: Flag) -> Tensors:
            return tuple(serve(router, built_in_call(name, inputs, flags)))

        at = Point(call, saved, ctx.scalars, ctx.op.signature.flags, wanted)
        return None, None, *ctx.op.binding.backward(at, cotangents)


def _version_of(router: Router, call: Call) -> str:
    if call.op.is_built_in:
        return ""
    if not is_compiling():
        return router.ops[call.op][0].version
    from tuner.runtime.graphs.compiler_constants import version_of

    version: str = version_of(call.op.name, router.compile_key)
    return version


def _fall_back(op: Op, call: Call, on_torch: OnTorch | None) -> Any:
    """Calls torch past any open `patch_torch()`, which would count the call again and might rerun a failed kernel."""
    if not op.binding.aten_operators:
        return _ask_torch(op, call, on_torch)
    if on_torch:
        return with_flags(BYPASS, on_torch)
    return call.result(with_flags(BYPASS, op.binding.baseline, *call.inputs, *call.scalars))


def _ask_torch(op: Op, call: Call, on_torch: OnTorch | None) -> Any:
    return on_torch() if on_torch else call.result(op.binding.baseline(*call.inputs, *call.scalars))
