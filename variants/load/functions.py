"""The plan of a Python function from a user's op file. It gets the modes and settings that it was checked under."""

import re
from collections.abc import Callable
from typing import Any

import torch

from tuner.variants import faults
from tuner.variants.errors import Declined, KernelError, NotStarted
from tuner.variants.load.autotuned import OwnTuning, Steering, uses_triton
from tuner.variants.load.contents import Contents
from tuner.variants.load.devices import Device
from tuner.variants.load.host import float32_products_are_exact
from tuner.variants.load.plans import PASSED_ON, TORCH_FAULTS, Plan
from tuner.variants.spec.absent import or_none
from tuner.variants.spec.gate import Standing
from tuner.variants.spec.op import Op
from tuner.variants.spec.private_torch import any_requires_grad, is_autocast_enabled, no_autocast, set_grad_enabled
from tuner.variants.spec.signature import Layout, Tensors, apart_from, as_tuple


def function_plan(contents: Contents, op: Op, device: Device, inputs: Tensors, standing: Standing) -> Plan:
    """Calls the function, and checks the sizes, dtypes and devices of what it returns."""
    function, params, signature, count = contents.function, contents.params, op.signature, len(inputs)
    form, mutated = signature.form, signature.mutated
    assert function is not None
    assert form is not None
    if is_steered := bool(contents.pinned) or uses_triton(op.packages, device):
        function = Steering(contents.pinned, may_choose=standing is not Standing.EARLIER).around(function)
    wanted = [(layout.size, layout.dtype, device.torch_device) for layout in signature.outputs(*inputs)]
    order = form.in_declared_order(range(len(form.names)))
    is_reordered, needs_copies = order != sorted(order), op.copy_test(inputs)
    # A contiguous tensor may have any stride along a size of 1.
    strides = [Layout.contiguous(x.shape, x.dtype).stride for x in inputs]
    has_other_strides = strides != [x.stride() for x in inputs]
    why_unchecked = _settings_test(op, device, inputs, standing, bool(contents.pinned) or "triton" in op.packages)
    # The gate must see a result that is an input. But it cannot try every size and scalar at which one might be.
    kept_apart = mutated if standing is Standing.UNDER_TEST else range(count)

    def call(*given: Any) -> Tensors:
        if reason := why_unchecked():
            raise Declined(reason)
        if torch.is_inference_mode_enabled():  # a workspace that was made in this mode could not be written outside it
            with torch.inference_mode(False):
                return call(*(_writable(x) if index in mutated else x for index, x in enumerate(given)))
        tensors = given[:count]
        # Context managers would cost more than all the rest of this call, so they are entered only if they matter.
        had_gradients = torch.is_grad_enabled()
        set_grad_enabled(False)
        try:
            if has_other_strides or any_requires_grad(*tensors) or needs_copies(tensors):
                pairs = zip(signature.operands(*tensors), strides, strict=True)
                given = (*(x.as_strided(x.shape, stride).detach() for x, stride in pairs), *given[count:])
            arguments = [given[index] for index in order] if is_reordered else given
            if form.optional:
                arguments = [*map(or_none, arguments)]
            if not is_autocast_enabled():
                returned = function(*arguments, **params)
            else:
                with no_autocast():
                    returned = function(*arguments, **params)
            outputs = tuple([x.contiguous() for x in as_tuple(returned)]) if wanted else ()
        except (Exception, SystemExit) as error:
            if isinstance(error, (NotStarted, *TORCH_FAULTS) if mutated else PASSED_ON):
                raise
            what = "extension" if contents.extension else "function"
            message = f"the {what} failed: {type(error).__name__}: {error}"
            if place := op.place_of(error):
                message = re.sub("(?m)$", lambda _: f", at {place}", message, count=1)  # tables show one line
            if mutated:
                # This has no cause and no special type, because a fallback could apply the update a second time.
                failure = _TunedTooLate if isinstance(error, OwnTuning) else KernelError
                raise failure(message) from None
            raise faults.error_for(message) from error
        finally:
            set_grad_enabled(had_gradients)
        if not wanted:
            return ()
        if (found := [(x.shape, x.dtype, x.device) for x in outputs]) != wanted:
            shown = [(tuple(size), *rest) for size, *rest in found]
            raise KernelError(f"the function returned {shown}, and the op's outputs are {wanted}")
        return apart_from(outputs, [given[index] for index in kept_apart]) if kept_apart else outputs

    if mutated and standing is Standing.EARLIER and is_steered:
        return _undoing_own_tuning(call, mutated)
    return call


def default_dtypes(op: Op) -> set[torch.dtype]:
    """Those that the gate runs a function under. The default dtype decides the precision of its scratch tensors."""
    return {torch.float32, torch.promote_types(op.precision.dtype, torch.float32)}


def _settings_test(
    op: Op, device: Device, inputs: Tensors, standing: Standing, has_triton: bool
) -> Callable[[], str | None]:
    """Settings of the whole process cannot be changed for one call, so under other ones the call is declined."""
    if standing is Standing.UNDER_TEST:
        return lambda: None
    dtypes = default_dtypes(op) if standing is Standing.CHECKED else {torch.float32}
    results = [each.dtype for each in op.signature.outputs(*inputs)] + [inputs[at].dtype for at in op.signature.mutated]
    # Triton's own products ignore torch's setting.
    needs_exact_products = torch.float32 in results and not has_triton

    def why_unchecked() -> str | None:
        if torch.get_default_dtype() not in dtypes:
            return "the function was not checked under this default dtype"
        if needs_exact_products and not float32_products_are_exact(device.torch_device):
            return "the function was not checked with float32 products of reduced precision"
        return None

    return why_unchecked


def _writable(x: torch.Tensor) -> torch.Tensor:
    """An inference tensor may be written only in inference mode, but an ordinary tensor on its memory may be."""
    if not x.is_inference():
        return x
    return torch.empty(0, dtype=x.dtype, device=x.device).set_(
        x.untyped_storage(), x.storage_offset(), x.shape, x.stride()
    )


class _TunedTooLate(KernelError):
    """The function reached Triton's own tuner, perhaps after it had changed an input."""


def _undoing_own_tuning(plan: Plan, mutated: tuple[int, ...]) -> Plan:
    """Keeps a copy of the mutated inputs until one call has shown that the function leaves no choice to Triton."""
    is_trusted = False

    def call(*given: Any) -> Tensors:
        nonlocal is_trusted
        if is_trusted:
            return plan(*given)
        before = [given[index].detach().clone() for index in mutated]
        try:
            outputs = plan(*given)
        except _TunedTooLate as error:
            for index, values in zip(mutated, before, strict=True):
                given[index].detach().copy_(values)
            raise Declined(str(error)) from None
        is_trusted = True
        return outputs

    return call
