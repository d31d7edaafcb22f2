"""How an op relates to torch: torch's own way to compute it, and its derivatives. None of it depends on the dtype."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol, Self

import torch

from tuner.variants.spec.private_torch import has_saved_tensor_hooks, in_transform, no_autocast, requiring_grad
from tuner.variants.spec.signature import Flags, Scalars, Tensors

Derivatives = tuple[torch.Tensor | None, ...]


class CallOp(Protocol):
    """Given to a derivative. It runs any built-in op on the table's kernels, and is itself differentiable."""

    def __call__(self, op: str, /, *inputs: torch.Tensor, **flags: bool) -> Tensors: ...


class Binding(ABC):
    has_tangents = False  # whether `tangents` is defined; if not, forward mode runs the baseline
    may_raise = False  # whether the baseline raises an error for some values, which the op has no `info` to report
    transposed = False  # see `for_transposes`

    @abstractmethod
    def baseline(self, *inputs: Any) -> Tensors:
        """The op in torch's own operators. Kernels race against this, and calls fall back to it.

        It takes the op's tensors, and then any scalars.
        """

    def transposed_baseline(self, *inputs: Any) -> Tensors:
        """The baseline's outputs, rounded as torch rounds them for a program that passed the inputs' transposes."""
        return self.baseline(*inputs)

    def fake(self, *inputs: torch.Tensor) -> Tensors:
        """Outputs with the right sizes and strides, for the tensors without data that torch.compile traces with."""
        return self.baseline(*inputs)

    def is_defined_as(self, version: str) -> bool:
        """Whether this is the op that a graph was traced with, given the `Op.version` that the graph holds."""
        return True

    def with_flags(self, flags: Flags) -> Self:
        return self

    def for_transposes(self) -> Self:
        """The binding for a program that passed its matrix's transpose, and expects torch's strides in the gradient."""
        bound = copy.copy(self)
        bound.transposed = True
        return bound

    def with_scalars(self, scalars: Scalars) -> Self:
        """The binding for calls with these scalars, whose methods then take only the tensors."""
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
        floating = [index for index, x in enumerate(saved) if x.is_floating_point()]
        # An output that holds integers has no cotangent, or else one of its own dtype.
        used = [index for index, each in enumerate(cotangents) if each is not None and each.is_floating_point()]

        def of_floating(*values: torch.Tensor) -> Tensors:
            given = dict(zip(floating, values, strict=True))
            outputs = self.baseline(*(given.get(index, x) for index, x in enumerate(saved)))
            return tuple(outputs[index] for index in used)

        inputs, cotangents = tuple(saved[index] for index in floating), tuple(cotangents[index] for index in used)
        with no_autocast():  # as in the forward pass
            if in_transform() and not has_saved_tensor_hooks():
                found = torch.func.vjp(of_floating, *inputs)[1](cotangents)
            else:
                found = _vjp_under_hooks(of_floating, inputs, cotangents)
        return tuple(map(dict(zip(floating, found, strict=True)).get, range(len(saved))))

    def tangents(self, call: CallOp, saved: Tensors, tangents: Tensors) -> Derivatives:
        """Forward mode: a tangent for each output. It is called only if `has_tangents` is set."""
        raise NotImplementedError


def _vjp_under_hooks(function: Callable[..., Tensors], inputs: Tensors, cotangents: Tensors) -> Tensors:
    """Does the work of `torch.func.vjp`, which refuses to run under saved-tensor hooks such as `save_on_cpu`'s."""
    create_graph = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        inputs = tuple(x if x.requires_grad else requiring_grad(x) for x in inputs)
        pairs = [(y, cotangent) for y, cotangent in zip(function(*inputs), cotangents, strict=True) if y.requires_grad]
    if not pairs:
        return tuple(map(torch.zeros_like, inputs))
    outputs, cotangents = zip(*pairs, strict=True)
    return torch.autograd.grad(outputs, inputs, cotangents, create_graph=create_graph, materialize_grads=True)
