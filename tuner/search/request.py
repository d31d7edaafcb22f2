"""What a search is asked for, and what it returns."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from tuner.measure import timing
from tuner.store.table import Row
from tuner.variants.load.devices import Device
from tuner.variants.spec.family import Accuracy
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.shape_range import ShapeRange
from tuner.workers.progress import Unfinished


@dataclass(frozen=True)
class Settings:
    """How shapes are tuned, whichever they are."""

    store: Path
    _: KW_ONLY
    accuracy: Accuracy = "strict"
    trials: int | None = None  # for each shape, counting reused ones; None: until they stop paying
    budget_s: float | None = None  # the time for each shape's trials
    only_starts: bool = False  # whether the trials of a built-in op on the CPU end with its starting points
    total_s: float | None = None  # the time for the whole run; each shape's share of it replaces `budget_s`
    sampler: str = "gp"
    seed: int = 0
    publish: bool = True
    ray_address: str | None = None
    max_devices: int | None = None  # the most that are held at one time
    hang_s: float = 30.0
    clock_for: Callable[[Device], timing.Clock] = timing.clock_for


@dataclass(frozen=True)
class Request(Settings):
    """A search of named shapes."""

    op: Op
    shapes: tuple[Shape | ShapeRange, ...]
    device_type: type[Device] | None  # None: the cluster's GPUs if it has any, or else its CPUs
    threads: int | None = None  # None: torch's default here, or each cluster node's cores


@dataclass(frozen=True)
class Result:
    """What came of one shape on one kind of device."""

    shape: Shape
    row: Row  # the winner, with this run's figures
    changed: bool  # False if the row that serves the shape now stays as it is
    trials_run: int
    trials_reused: int
    trials_failed: int  # among both those run and those reused
    slowdowns: Mapping[str, float]  # by id, each variant's time in the heats over the best
    why: str = ""  # the planner's reason for tuning it

    def document(self) -> dict[str, Any]:
        """The row's own fields, which include its op and dtype, and those above. A noisy race gives no result."""
        own = {name: value for name, value in vars(self).items() if name not in ("shape", "row", "slowdowns")}
        return self.row.document() | own | {"noisy": False}


@dataclass
class Report:
    """What came of a whole run. It is filled in as the run goes, so it also holds the work before an error."""

    results: list[Result] = field(default_factory=list)  # in the order in which their shapes began
    release: int | None = None  # None if nothing was published
    errors: list[str] = field(default_factory=list)  # one for each shape or type of device that failed
    remarks: list[str] = field(default_factory=list)  # such as about a cluster's devices that were not tuned
    undecided: list[Unfinished] = field(default_factory=list)  # the machine was too busy to compare their kernels
    skipped: list[Unfinished] = field(default_factory=list)  # they were planned, and never begun
    withdrawn: list[str] = field(default_factory=list)  # one for each row that was removed, because its kernel is wrong
    failed: list[tuple[Unfinished, Exception]] = field(default_factory=list)  # the shapes among the `errors`

    def document(self) -> dict[str, Any]:
        lists = {name: [each.document() for each in vars(self)[name]] for name in ("results", "undecided", "skipped")}
        return {name: value for name, value in vars(self).items() if name != "failed"} | lists
