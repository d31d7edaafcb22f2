"""What a search is asked for, how it reports progress, and what it returns."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tuner.measure import timing
from tuner.store.table import Row
from tuner.store.trials import Trial
from tuner.variants.load.devices import Device
from tuner.variants.spec.family import Accuracy
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.shape_range import ShapeRange


@dataclass(frozen=True)
class Request:
    op: Op
    shapes: tuple[Shape | ShapeRange, ...]
    store: Path
    device_type: type[Device] | None  # None: the cluster's GPUs if it has any, or else its CPUs
    threads: int | None = None  # None: torch's default here, or each cluster node's cores
    accuracy: Accuracy = "strict"
    trials: int | None = None  # for each shape, counting reused ones; None: until they stop paying
    budget_s: float | None = None  # the time for each shape's trials
    sampler: str = "gp"
    seed: int = 0
    publish: bool = True
    ray_address: str | None = None
    hang_s: float = 30.0
    clock_for: Callable[[Device], timing.Clock] = timing.clock_for
    max_devices: int | None = None  # the most that are held at one time


@dataclass(frozen=True)
class Result:
    """The outcome for one shape on one kind of device."""

    shape: Shape
    row: Row  # the winner, with this run's figures
    changed: bool  # False if the row that serves the shape now stays as it is
    trials_run: int
    trials_reused: int
    trials_failed: int  # among both those run and those reused
    # By id, each variant's time in the heats over the best.
    slowdowns: Mapping[str, float] = field(default_factory=dict)

    def document(self) -> dict[str, Any]:
        """The row's own fields, which include its op and dtype, and the counts above."""
        counts = {name: value for name, value in vars(self).items() if name not in ("shape", "row", "slowdowns")}
        return self.row.document() | counts | {"noisy": False}


@dataclass(frozen=True)
class Undecided:
    """A shape at which the machine was too busy to compare the kernels. Nothing is published for it."""

    op: Op
    shape: Shape
    device_name: str
    why: str

    def __str__(self) -> str:
        return f"{self.op} at {self.shape} on {self.device_name}: {self.why}"

    def document(self) -> dict[str, str]:
        op, shape = self.op, str(self.shape)
        return {"op": op.name, "dtype": op.precision.name, "shape": shape, "device": self.device_name, "why": self.why}


@dataclass(frozen=True)
class Report:
    """The outcome of a whole search."""

    results: list[Result]
    release: int | None  # None if nothing was published
    errors: list[str] = field(default_factory=list)  # one for each shape that failed
    remarks: list[str] = field(default_factory=list)  # about a cluster's devices that were not tuned
    undecided: list[Undecided] = field(default_factory=list)
    withdrawn: list[str] = field(default_factory=list)  # one for each row that was removed, because its kernel is wrong

    def document(self) -> dict[str, Any]:
        results, undecided = ([each.document() for each in group] for group in (self.results, self.undecided))
        return {**vars(self), "results": results, "undecided": undecided}


class Progress:
    """Receives news of a search as it runs. The base class shows nothing."""

    @contextlib.contextmanager
    def study(self, op: Op, shape: Shape) -> Iterator[Self]:
        """Yields what receives the news of one shape. Several shapes may be under way at once."""
        yield self

    def exploring(self, shape: Shape, device_name: str, reused: int, most: int) -> None:
        """A shape has begun. It will have up to `most` trials, and `reused` of them come from earlier searches."""

    def tried(self, trial: Trial) -> None:
        """A trial has finished."""

    def note(self, text: str) -> None:
        """Says what the search is doing now. The next note may replace this one."""

    def warn(self, text: str) -> None:
        """Says something that the user must see."""
        self.note(text)

    def waiting(self, text: str) -> None:
        """Says that nothing can be done until a cluster grants a device. A note follows when it has."""
        self.warn(text)
