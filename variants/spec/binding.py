"""How an op relates to torch: torch's own way to compute it, its derivatives and its operators. No dtype matters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from tuner.variants.spec.call import Translator
from tuner.variants.spec.private_torch import has_saved_tensor_hooks, in_transform, no_autocast, requiring_grad
from tuner.variants.spec.signature import Flags, Scalars, Tensors

Derivatives = tuple[torch.Tensor | None, ...]


class Point(NamedTuple):
    """Where a derivative is taken. It is the first argument of an op's `gradients` and `tangents`."""

    # `call(name, *tensors, *scalars, **flags)` runs a built-in op on the table's kernels, and is differentiable.
    call: Callable[..., Tensors]
    saved: Tensors
    scalars: Scalars
    flags: Flags
    wanted: tuple[bool, ...] = ()  # in reverse mode, whether each input needs a gradient


class Unchecked(NamedTuple):
    """One of torch's functions without its check of `info`."""

    name: str  # as its error has it
    function: Callable[..., Tensors]  # takes its arguments, and returns its results and then `info`


def _the_inputs(inputs: Tensors, outputs: Tensors) -> Tensors:
    return inputs


@dataclass(frozen=True, eq=False, kw_only=True)
class Binding:
    # The op in torch's own operators, which kernels race against and calls fall back to. It takes the tensors, the
    # scalars and the flags, and returns a tuple. In an `Op`, the flags are already bound.
    baseline: Callable[..., Tensors]
    # Takes the tensors and scalars, and makes outputs without reading any data. It is needed if the baseline does.
    fake: Callable[..., Tensors] | None = None
    # Takes the bound baseline, the inputs and the outputs of a call in which a kernel gave up. It may overwrite those
    # problems' results with torch's, `info` included, and return True. Otherwise torch redoes the whole call.
    redo: Callable[[Callable[..., Tensors], Tensors, Tensors], bool] | None = None
    # For an op whose kernels all make a choice, such as a sign, that torch makes otherwise. It takes the bound
    # baseline, the shape and the flags. What it returns, if anything, runs where a row covers a call but leaves it to
    # torch, so that a program's results do not depend on who won.
    stand_in: Callable[..., Callable[..., Tensors] | None] | None = None

    # Picks the tensors that the derivatives need, from the inputs and the outputs.
    saved: Callable[[Tensors, Tensors], Tensors] = _the_inputs
    # Reverse mode: takes a Point and each output's cotangent, and returns each input's gradient. A cotangent is None
    # if the loss does not use that output. Without it, autograd differentiates the baseline at the saved inputs.
    gradients: Callable[..., Derivatives] | None = None
    # Forward mode: takes a Point and each input's tangent, and returns each output's. Without it, the baseline runs.
    tangents: Callable[..., Derivatives] | None = None
    backward_op: str = ""  # the op, with the same axes, that computes this one's whole backward pass, if there is one
    is_product: bool = False  # if so, torch's way obeys autocast and TF32, and torch's own derivatives call the op
    # If so, `patch_torch` leaves differentiation to torch, whose formulas call our operators with no Python.
    keeps_torchs_gradients: bool = False

    # The aten operators that `patch_torch` routes to this op, by name.
    aten_operators: Mapping[str, Translator] = field(default_factory=dict)
    # The aten operators that torch makes of those. A call that no derivative, mode or transform sees is served whole.
    composite_operators: Mapping[str, Translator] = field(default_factory=dict)
    # The aten operators that call one of those and then read its `info`, to raise an error.
    checking_operators: Mapping[str, Unchecked] = field(default_factory=dict)

    @property
    def replaces_torchs_gradients(self) -> bool:
        return self.gradients is not None and not (self.is_product or self.keeps_torchs_gradients)

    def is_defined_as(self, version: str) -> bool:
        """Whether this is the op that a graph was traced with, given the `Op.version` that the graph holds."""
        return True

    def backward(self, at: Point, cotangents: Derivatives) -> Derivatives:
        if cotangents[0] is None and all(x is None for x in cotangents):
            return (None,) * len(at.wanted)
        return self.gradients(at, *cotangents) if self.gradients else of_baseline(self.baseline, at, cotangents)


def has_derivatives(x: torch.Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def of_baseline(baseline: Callable[..., Tensors], at: Point, given: Derivatives) -> Derivatives:
    # An output that holds integers has no cotangent, or else one of its own dtype.
    used = {index: x for index, x in enumerate(given) if x is not None and has_derivatives(x)}
    # Views separate two inputs that are the same tensor, and drop the wrappers of a finished torch.func call.
    with torch.inference_mode(False), torch.enable_grad():
        saved = tuple(x.view_as(x) for x in at.saved)
    floating = [index for index, x in enumerate(saved) if has_derivatives(x)]

    def of_floating(*values: torch.Tensor) -> Tensors:
        moved = dict(zip(floating, values, strict=True))
        outputs = baseline(*(moved.get(index, x) for index, x in enumerate(saved)), *at.scalars)
        return tuple(outputs[index] for index in used)

    inputs, cotangents = tuple(saved[index] for index in floating), tuple(used.values())
    with no_autocast():  # as in the forward pass
        if in_transform() and not has_saved_tensor_hooks():
            found = torch.func.vjp(of_floating, *inputs)[1](cotangents)
        else:
            found = _vjp_under_hooks(of_floating, inputs, cotangents)
    return tuple(map(dict(zip(floating, found, strict=True)).get, range(len(saved))))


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
