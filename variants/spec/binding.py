"""How an op relates to torch: torch's own way to compute it, and its derivatives. None of it depends on the dtype."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol, Self

import torch
from torch._functorch.eager_transforms import enable_inplace_requires_grad

from tuner.variants.spec.signature import Flags, Tensors

Derivatives = tuple[torch.Tensor | None, ...]


class CallOp(Protocol):
    """Given to a derivative. It runs any built-in op on the table's kernels, and is itself differentiable."""

    def __call__(self, op: str, /, *inputs: torch.Tensor, **flags: bool) -> Tensors: ...


class Binding(ABC):
    has_tangents = False  # whether `tangents` is defined; if not, forward mode runs the baseline
    may_raise = False  # whether the baseline raises an error for some values, which the op has no `info` to report

    @abstractmethod
    def baseline(self, *inputs: torch.Tensor) -> Tensors:
        """The op in torch's own operators. Kernels race against this, and calls fall back to it."""

    def transposed_baseline(self, *inputs: torch.Tensor) -> Tensors:
        """The baseline's outputs, rounded as torch rounds them for a program that passed the inputs' transposes."""
        return self.baseline(*inputs)

    def fake(self, *inputs: torch.Tensor) -> Tensors:
        """Outputs with the right sizes and strides, for the tensors without data that torch.compile traces with."""
        return self.baseline(*inputs)

    def with_flags(self, flags: Flags) -> Self:
        return self

    def shows_failure(self, outputs: Tensors) -> bool:
        """Whether a kernel's outputs suggest that torch would have raised an error. Used only if `may_raise`."""
        return False

    def rescue(self, inputs: Tensors, outputs: Tensors, transposed: bool) -> bool:
        """Overwrites the results that a kernel gave up on with torch's. Returns False if torch must redo the call."""
        return False

    def saved(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        """The tensors that `gradients` and `tangents` need."""
        return inputs

    def gradients(self, call: CallOp, saved: Tensors, cotangents: Tensors, wanted: tuple[bool, ...]) -> Derivatives:
        """Reverse mode: a gradient for each wanted input, from differentiable calls. By default, the baseline's."""
        # Views separate two inputs that are the same tensor, and drop the wrappers of a finished torch.func call.
        with torch.inference_mode(False), torch.enable_grad():
            saved = tuple(x.view_as(x) for x in saved)
        hooked = torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
        with torch._C._DisableAutocast():  # as in the forward pass
            if torch._C._are_functorch_transforms_active() and not hooked:
                found: Tensors = torch.func.vjp(self.baseline, *saved)[1](cotangents)
                return found
            return _vjp_under_hooks(self.baseline, saved, cotangents)

    def tangents(self, call: CallOp, saved: Tensors, tangents: Tensors) -> Derivatives:
        """Forward mode: a tangent for each output. It is called only if `has_tangents` is set."""
        raise NotImplementedError


def _vjp_under_hooks(function: Callable[..., Tensors], inputs: Tensors, cotangents: Tensors) -> Tensors:
    """Does the work of `torch.func.vjp`, which refuses to run under saved-tensor hooks such as `save_on_cpu`'s."""
    create_graph = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        with enable_inplace_requires_grad(True):  # under vmap too
            inputs = tuple(x if x.requires_grad else x.detach().requires_grad_() for x in inputs)
        pairs = [(y, cotangent) for y, cotangent in zip(function(*inputs), cotangents, strict=True) if y.requires_grad]
    if not pairs:
        return tuple(map(torch.zeros_like, inputs))
    outputs, cotangents = zip(*pairs, strict=True)
    return torch.autograd.grad(outputs, inputs, cotangents, create_graph=create_graph, materialize_grads=True)
