"""What an op must say about itself, so that nothing else has to know what it computes."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch._functorch.eager_transforms import enable_inplace_requires_grad

from tuner.variants.errors import InputError, choose
from tuner.variants.spec.family import Accuracy, Family, Variant, has_binary, objection
from tuner.variants.spec.shape import Axes, Shape
from tuner.variants.spec.targets import Target

Tensors = tuple[torch.Tensor, ...]
Again = Callable[..., Tensors]  # the op itself, on the table's kernels and differentiable


def as_tuple(results: Any) -> tuple[Any, ...]:
    """A user's function may return one tensor, or a sequence."""
    return tuple(results) if isinstance(results, tuple | list) else (results,)


class Run(Protocol):
    def __call__(
        self,
        inputs: Tensors,
        library: Callable[[], Tensors],
        adapt: Callable[..., Tensors],
        transposed: bool,
        checked_as: str,
    ) -> Tensors:
        """`adapt` of our kernel's outputs, or `library()` where the table has no kernel or the call fails.

        `transposed` says that the inputs are transposes of the caller's own. If the caller wants a failure raised,
        `checked_as` is the name that torch gives the function in that error, and otherwise it is empty.
        """


# Called with a Run, torch's own kernel, and then the operator's arguments.
Override = Callable[..., Tensors]


class Layout(NamedTuple):
    """An output to allocate. It is dense: its strides are a permutation of a contiguous tensor's."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def contiguous(cls, size: Sequence[int], dtype: torch.dtype) -> "Layout":
        return cls(tuple(size), tuple(math.prod(size[axis + 1 :]) for axis in range(len(size))), dtype)


@dataclass(frozen=True)
class Verdict:
    error: float | None = None  # as a share of the gate's limit, where one could be worked out
    fault: str | None = None  # None: it passes


@dataclass(frozen=True)
class Case:
    """Inputs, and the judge of what a variant makes of them."""

    name: str
    inputs: Tensors
    judge: Callable[[Tensors], Verdict]


class Op(ABC):
    name: str
    axes: Axes
    dtype: torch.dtype
    families: tuple[Family, ...]  # exactly one is the baseline
    suites: Mapping[str, tuple[str, ...]]
    check_shapes: tuple[str, ...]  # small, both round and ragged, for `tuner check`
    broadcasts = False  # whether the inputs may have any leading dimensions, which broadcast
    has_tangents = False  # if not, the baseline runs in forward mode
    has_info = False  # whether the last output is int32, and not zero for each problem that a kernel gave up on
    checking_operators: tuple[str, ...] = ()  # those of aten that call an overridden one, and then read its info
    always_prepares = False  # whether `operands` depends on more than sizes and strides
    baseline_binary: bytes | None = None  # what a row holds when the baseline has won
    version = ""  # of a user's op: it changes whenever what the op computes may have changed

    @abstractmethod
    def baseline(self, *inputs: torch.Tensor) -> Tensors:
        """The library's answer."""

    @abstractmethod
    def shape_of(self, *inputs: torch.Tensor) -> Shape:
        """Raises InputError for inputs whose sizes make no shape."""

    @abstractmethod
    def operands(self, *inputs: torch.Tensor) -> Tensors:
        """The inputs with the dimensions that the C interface expects: views where possible."""

    @abstractmethod
    def outputs(self, *inputs: torch.Tensor) -> tuple[Layout, ...]: ...

    @abstractmethod
    def timing_case(self, shape: Shape, accuracy: Accuracy, device: torch.device, seed: int = 0) -> Case:
        """Typical input at the whole shape. Every trial is timed on seed 0. Other seeds give other values."""

    @abstractmethod
    def gate_cases(self, shape: Shape, accuracy: Accuracy, device: torch.device) -> Iterator[Case]:
        """The hard inputs that a finalist must pass too, made one at a time."""

    @abstractmethod
    def residual(self, inputs: Tensors, outputs: Tensors) -> float:
        """The figure that the table reports for a result on the timing case."""

    @abstractmethod
    def ends(self, shape: Shape) -> tuple[Shape, Shape]:
        """The two ends of the range that a row tuned at `shape` may serve, if it passes at them."""

    @abstractmethod
    def served(self, low: Shape, high: Shape) -> dict[str, tuple[int, int]]:
        """The range on each axis that passing at these two shapes vouches for."""

    @abstractmethod
    def memory(self, shape: Shape) -> int:
        """Bytes of device memory that checking and timing need."""

    @abstractmethod
    def flops(self, shape: Shape) -> float: ...

    @abstractmethod
    def traffic(self, shape: Shape) -> float:
        """Bytes that a call must read and write."""

    @abstractmethod
    def problems(self, shape: Shape) -> int:
        """How many independent problems a call holds, and so how many threads it is sure to fill."""

    def strides(self, *operands: torch.Tensor) -> list[int]:
        """What the C interface is told of the operands."""
        return [stride for operand in operands for stride in operand.stride()]

    def fake(self, *inputs: torch.Tensor) -> Tensors:
        """Outputs with the right sizes and strides, for tensors that have no data."""
        return self.baseline(*inputs)

    def transposed_baseline(self, *inputs: torch.Tensor) -> Tensors:
        """The baseline's outputs, as the library rounds them for a caller who gave it the inputs' transposes."""
        return self.baseline(*inputs)

    def rescue(self, inputs: Tensors, outputs: Tensors, transposed: bool) -> bool:
        """Overwrites the results that a kernel gave up on with the library's. False: it needs the whole call."""
        return False

    def saved(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        """What the two derivatives need."""
        return inputs

    def gradients(self, again: Again, saved: Tensors, cotangents: Tensors) -> Tensors:
        """Reverse mode: one for each input, from differentiable calls. By default they are the baseline's."""
        # Views keep apart two inputs that are one tensor, and shed the wrappers of a finished torch.func call.
        with torch.inference_mode(False), torch.enable_grad():
            saved = tuple(x.view_as(x) for x in saved)
        hooked = torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
        with torch._C._DisableAutocast():  # as in the forward pass
            if torch._C._are_functorch_transforms_active() and not hooked:
                found: Tensors = torch.func.vjp(self.baseline, *saved)[1](cotangents)
                return found
            return _pulled_back(self.baseline, saved, cotangents)

    def tangents(self, again: Again, saved: Tensors, tangents: Tensors) -> tuple[torch.Tensor | None, ...]:
        """Forward mode: one for each output. It is asked for only if `has_tangents`."""
        raise NotImplementedError

    def filling(self, case: Case, lanes: int) -> Case:
        """A small case, repeated past a CPU's vector, if the op's kernels treat a full one and the rest differently."""
        return case

    def rehearse(self, shape: Shape) -> None:  # noqa: B027
        """Raises InputError for what would go wrong at this shape, if that is quick to find."""

    def accepts(self, binary: bytes | None) -> bool:
        """Whether a published row was made for the op as it is now."""
        return True

    def overrides(self) -> Mapping[str, Override]:
        """The aten operators that `patch_torch` takes over, by name."""
        return {}

    @property
    def dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def require_dtype(self, name: str) -> None:
        if name.lower().removeprefix("torch.") != self.dtype_name:
            raise InputError(f"{self.name} has kernels for {self.dtype_name} only, not {name}")

    @functools.cached_property
    def library(self) -> Variant:
        """The variant that stands for the baseline."""
        firsts = (next(family.variants()) for family in self.families)
        return next(variant for variant in firsts if not has_binary(variant))

    def distance(self, one: Shape, other: Shape) -> float:
        """In doublings of the work, each axis counted apart so that none can cancel another."""
        moved = (
            Shape(self.axes, tuple(other[each] if each == axis else one[each] for each in self.axes))
            for axis in self.axes
        )
        return sum(abs(math.log2(self.flops(each) / self.flops(one))) for each in moved)

    def legal(self, shape: Shape, target: Target) -> list[Variant]:
        return [
            variant
            for family in self.families
            if family.runs_on(target)
            for variant in family.variants()
            if objection(variant, shape, target) is None
        ]

    def starts(self, shape: Shape, target: Target) -> list[Variant]:
        """The legal variants that their families would try first."""
        families = [family for family in self.families if family.runs_on(target)]
        named = (family.variant(params) for family in families for params in family.starts(shape, target))
        return [variant for variant in dict.fromkeys(named) if objection(variant, shape, target) is None]

    def variant(self, text: str) -> Variant:
        """The variant with this id. Its parameters may come in any order, and the op may be left out."""
        name, _, settings = text.strip().removeprefix(f"{self.name}/").partition("/")
        choose("family", name, {family.name: family for family in self.families})
        pairs = [[part.strip() for part in setting.partition("=")] for setting in filter(None, settings.split(","))]
        family = max(
            (family for family in self.families if family.name == name),
            key=lambda family: sum(value in map(str, family.parameters.get(key, ())) for key, _, value in pairs),
        )
        params = {}
        for key, _, value in pairs:
            values = choose(f"parameter of {name}", key, family.parameters)
            if key in params:
                raise InputError(f"variant {text!r} sets {key} twice")
            params[key] = choose(f"value of {key}", value, {str(each): each for each in values})
        if missing := [key for key in family.parameters if key not in params]:
            raise InputError(f"variant {text!r} does not set {', '.join(missing)}")
        return family.variant(params)


def _pulled_back(function: Callable[..., Tensors], inputs: Tensors, cotangents: Tensors) -> Tensors:
    """As `torch.func.vjp`, which refuses to run under saved-tensor hooks such as those of `save_on_cpu`."""
    create_graph = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        with enable_inplace_requires_grad(True):  # under vmap too
            inputs = tuple(x if x.requires_grad else x.detach().requires_grad_() for x in inputs)
        pairs = [(y, cotangent) for y, cotangent in zip(function(*inputs), cotangents, strict=True) if y.requires_grad]
    if not pairs:
        return tuple(map(torch.zeros_like, inputs))
    outputs, cotangents = zip(*pairs, strict=True)
    return torch.autograd.grad(outputs, inputs, cotangents, create_graph=create_graph, materialize_grads=True)
