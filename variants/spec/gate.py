"""The accuracy gate of an op: the inputs that a kernel is tried on, and how its results are judged."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch

from tuner.variants.spec.family import Accuracy
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Flags, Tensors


@dataclass(frozen=True)
class Verdict:
    error: float | None = None  # as a share of the gate's limit; None if no error could be computed
    fault: str | None = None  # why the result fails; None if it passes


Judge = Callable[[Tensors], Verdict]


@dataclass(frozen=True)
class Case:
    """Inputs, and the function that judges a kernel's outputs for them."""

    name: str
    inputs: Tensors
    judge: Judge
    flags: Flags = field(default_factory=dict)


def verdict_for(error: float) -> Verdict:
    """Judges an error that is given as a share of its limit, so that it passes up to 1."""
    if not math.isfinite(error):
        return Verdict(fault="the result is not finite")
    return Verdict(error, f"the error is {error:.3g} times the limit" if error > 1 else None)


class Gate(ABC):
    check_shapes: tuple[
        str, ...
    ]  # small shapes for `tuner check`, with sizes that fill whole tiles and sizes that don't

    @abstractmethod
    def timing_case(self, shape: Shape, accuracy: Accuracy, device: torch.device, seed: int = 0) -> Case:
        """A typical input of this shape. Every trial is timed on seed 0. Other seeds give other values."""

    @abstractmethod
    def hard_cases(self, shape: Shape, accuracy: Accuracy, device: torch.device) -> Iterator[Case]:
        """The further inputs that a finalist must pass. They are made one at a time, to save memory."""

    @abstractmethod
    def residual(self, inputs: Tensors, outputs: Tensors) -> float:
        """The figure that the table reports for a result on the timing case."""

    def fill_lanes(self, case: Case, lanes: int) -> Case:
        """Repeats a small case until it overfills a SIMD vector, if kernels have other code for partial vectors."""
        return case

    def in_other_storage_order(self, case: Case) -> Case:
        """The timing case with its matrices stored the other way. Only an op with storage orders needs this."""
        raise NotImplementedError

    def dry_run(self, shape: Shape) -> None:  # noqa: B027
        """Raises InputError if no case can be made at this shape, provided that this is quick to find out."""
