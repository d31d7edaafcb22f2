"""Calls an op as an unedited program does: through its function or operator, under the patch. Races time this."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial

import torch

from tuner.measure.replaced_calls import replaced_call
from tuner.measure.timing import Scoped, TimedCall
from tuner.runtime.lookup import OneKernel
from tuner.runtime.operators import patch
from tuner.runtime.router import Router
from tuner.runtime.table_ops import TableOps
from tuner.variants.load.kernel import Kernel
from tuner.variants.ops.registry import OPS
from tuner.variants.spec.gate import Case
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Tensors


def patched_calls(op: Op, shape: Shape, inputs: Tensors, case: Case) -> Callable[[Kernel], TimedCall] | None:
    """Returns what makes each kernel's call, or None if no function of torch's reaches the op with these inputs.

    A backward op is timed together with torch's forward pass, because our kernel makes that pass go through Python.
    """
    in_same_dtype = (each for each in OPS if each.precision == op.precision)
    forward = next((each for each in in_same_dtype if each.binding.backward_op == op.name), None)
    ops = TableOps(())
    if replaced := replaced_call(op, inputs, case):
        call, ops = replaced
    elif op.binding.aten_operators:
        call = partial(op.binding.baseline, *inputs, *case.scalars)
    elif op.is_built_in and forward and op.signature.storage_order(*inputs) == 0:  # the order of the forward's result
        given = forward.gate.timing_case(shape, "relaxed", inputs[0].device).inputs
        call = partial(both_passes, forward, tuple(x.requires_grad_() for x in given), inputs[-1])
    else:
        return None
    patch.remove_hooks()  # any that an earlier patch left would slow the baseline's first samples
    return lambda kernel: call if kernel.is_baseline else Scoped(call, _patching(kernel, ops))


def both_passes(forward: Op, inputs: Tensors, cotangent: torch.Tensor) -> Tensors:
    with torch.enable_grad():
        return torch.autograd.grad(forward.binding.baseline(*inputs)[0], inputs, cotangent)


def _patching(kernel: Kernel, ops: TableOps) -> Callable[[], contextlib.AbstractContextManager[None]]:
    router = Router(ops, OneKernel(kernel, may_fall_back=True), lambda _: kernel.device)

    @contextlib.contextmanager
    def scope() -> Iterator[None]:
        try:
            with patch.patched(router):
                yield
        finally:
            patch.remove_hooks()  # or they would slow the baseline. A worker's other threads never call torch.

    return scope
