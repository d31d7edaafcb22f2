"""What a search is asked for, what it says on the way, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.measure import timing
from tuner.store.table import Row
from tuner.store.trials import Trial
from tuner.variants.load.devices import Device
from tuner.variants.spec.family import Accuracy
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape


@dataclass(frozen=True)
class Request:
    op: Op
    shapes: tuple[Shape, ...]
    store: Path
    device_type: type[Device] | None  # None: the cluster's GPUs if it has any, or else its CPUs
    threads: int | None = None  # None: torch's default here, or each cluster node's cores
    accuracy: Accuracy = "strict"
    trials: int | None = None  # for each shape, reused ones counted
    budget_s: float | None = None  # for each shape's exploration
    sampler: str = "gp"
    seed: int = 0
    publish: bool = True
    ray_address: str | None = None
    hang_s: float = 30.0
    clock_for: Callable[[Device], timing.Clock] = timing.clock_for


@dataclass(frozen=True)
class Result:
    shape: Shape
    row: Row  # the winner, with this run's figures
    changed: bool  # False: the incumbent stays
    trials_run: int
    trials_reused: int
    trials_failed: int  # of both
    noisy: bool  # the races decided nothing

    def document(self) -> dict[str, Any]:
        return self.row.document() | {name: value for name, value in vars(self).items() if name not in ("shape", "row")}


@dataclass(frozen=True)
class Report:
    results: list[Result]
    release: int | None
    errors: list[str] = field(default_factory=list)  # one for each shape that failed

    def document(self) -> dict[str, Any]:
        return {"release": self.release, "results": [each.document() for each in self.results], "errors": self.errors}


class Progress:
    """Told what the search is doing. This one keeps quiet."""

    def exploring(self, shape: Shape, device_name: str, reused: int, most: int) -> None:
        pass

    def tried(self, trial: Trial) -> None:
        pass

    def note(self, text: str) -> None:
        """What it is doing now."""

    def warn(self, text: str) -> None:
        """What the user must see."""
        self.note(text)
