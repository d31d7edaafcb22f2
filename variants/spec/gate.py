"""The accuracy gate of an op: the inputs that a kernel is tried on, and how its results are judged."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

import torch

from tuner.variants.spec.family import Accuracy
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Flags, Scalars, Tensors


@dataclass(frozen=True)
class Verdict:
    error: float | None = None  # as a share of the gate's limit; None if no error could be computed
    fault: str | None = None  # why the result fails; None if it passes


Judge = Callable[[Tensors], Verdict]


class Standing(Enum):
    """What is known about a user's kernel, which decides the conditions that it may run under."""

    UNDER_TEST = auto()  # it is being checked or timed
    CHECKED = auto()  # its row has passed the gate under every one of the `Conditions`
    EARLIER = auto()  # its row passed an earlier release's gate, under the default conditions alone


@dataclass(frozen=True)
class Conditions:
    """How a kernel is called, apart from the values of its inputs."""

    threads: int = 0  # 0 for the device's own number
    barely_aligned: tuple[int, ...] = ()  # these inputs have the signature's alignment, and no more
    in_new_thread: bool = False
    default_dtype: torch.dtype = torch.float32
    watches_writes: bool = False  # whether a write to a read-only input is noticed even if it is undone


@dataclass(frozen=True)
class Case:
    """Inputs, and the function that judges a kernel's *results* for them: its outputs, then its mutated inputs."""

    name: str
    inputs: Tensors
    judge: Judge
    flags: Flags = field(default_factory=dict)
    scalars: Scalars = ()
    conditions: Conditions = Conditions()
    may_refuse: bool = False  # whether a kernel may raise an error, because the input may not be valid


def verdict_for(error: float, of: str = "result") -> Verdict:
    """Judges an error that is given as a share of its limit, so that it passes up to 1."""
    if not math.isfinite(error):
        return Verdict(fault=f"the {of} is not finite")
    return Verdict(error, f"the error is {error:.3g} times the limit" if error > 1 else None)


class Gate(ABC):
    check_shapes: tuple[str, ...]  # small shapes for `tuner check`, some with whole tiles and some without
    wants_same_bits = True  # whether every run on the same inputs must give the same bits

    @abstractmethod
    def timing_case(self, shape: Shape, accuracy: Accuracy, device: torch.device, seed: int = 0) -> Case:
        """A typical input of this shape. Every trial is timed on seed 0. Other seeds give other values."""

    @abstractmethod
    def hard_cases(self, shape: Shape, accuracy: Accuracy, device: torch.device) -> Iterator[Case]:
        """The further inputs that a finalist must pass. They are made one at a time, to save memory."""

    def residual(self, inputs: Tensors, outputs: Tensors) -> float | None:
        """The figure that the table reports for a result on the timing case. None stands for the verdict's error."""
        return None

    def range_cases(
        self, tuned: Shape, end: Shape, supports: Callable[[Shape], bool], accuracy: Accuracy, device: torch.device
    ) -> Iterator[Case]:
        """What a kernel that was tuned at one shape must pass, for its row to serve as far as one end of its range."""
        yield self.timing_case(end, accuracy, device)

    def hard_shape(self, shape: Shape) -> Shape:
        """The shape that a search makes its hard cases for. A kernel need pass them only once for each such shape."""
        return shape

    def fill_lanes(self, case: Case, lanes: int) -> Case:
        """Repeats a small case until it overfills a SIMD vector, if kernels have other code for partial vectors."""
        return case

    def in_storage_order(self, case: Case, order: int) -> Case:
        """The timing case in another storage order. Only an op with storage orders needs this."""
        raise NotImplementedError

    def dry_run(self, shape: Shape) -> None:  # noqa: B027
        """Raises InputError if no case can be made at this shape, provided that this is quick to find out."""
