"""The calls that a device worker accepts. Each is a value that holds its arguments, and whose type names its result.

`Pool.run` and `Pool.finish` return that result, or a Finding if the worker died instead of answering.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from tuner.measure.evaluator import Evaluator
from tuner.measure.heats import Place
from tuner.measure.limits import Limit
from tuner.measure.timing import Samples
from tuner.store.trials import Finding
from tuner.variants.spec.shape import Shape

R = TypeVar("R")


class WorkerCall(ABC, Generic[R]):
    @abstractmethod
    def run(self, evaluator: Evaluator) -> R:
        """Runs in the device worker, which holds the device's lock meanwhile."""


@dataclass(frozen=True)
class MakeInputs(WorkerCall[None]):
    def run(self, evaluator: Evaluator) -> None:
        """Nothing is left to do, because an Evaluator makes its inputs when it is created."""


@dataclass(frozen=True)
class RunTrial(WorkerCall[Finding]):
    binary: bytes | None
    give_up_us: float = math.inf

    def run(self, evaluator: Evaluator) -> Finding:
        return evaluator.trial(self.binary, self.give_up_us)


@dataclass(frozen=True)
class RunGate(WorkerCall[Finding]):
    binary: bytes | None
    hard_error: float | None = None

    def run(self, evaluator: Evaluator) -> Finding:
        return evaluator.gate(self.binary, self.hard_error)


@dataclass(frozen=True)
class RunHeats(WorkerCall[list[Place] | Finding]):
    binaries: Sequence[bytes | None]
    seconds: float

    def run(self, evaluator: Evaluator) -> list[Place] | Finding:
        return evaluator.heats(self.binaries, self.seconds)


@dataclass(frozen=True)
class CheckAt(WorkerCall[Finding]):
    binary: bytes | None
    shape: Shape

    def run(self, evaluator: Evaluator) -> Finding:
        return evaluator.check_at(self.binary, self.shape)


@dataclass(frozen=True)
class CheckRange(WorkerCall[Finding]):
    binary: bytes | None
    end: Shape

    def run(self, evaluator: Evaluator) -> Finding:
        return evaluator.check_range(self.binary, self.end)


@dataclass(frozen=True)
class Race(WorkerCall[list[Samples] | Finding]):
    binaries: Sequence[bytes | None]
    storage_order: int = 0
    brief: bool = False

    def run(self, evaluator: Evaluator) -> list[Samples] | Finding:
        return evaluator.race(self.binaries, self.storage_order, brief=self.brief)


@dataclass(frozen=True)
class MeasureDeviceTimes(WorkerCall[list[float | None] | Finding]):
    binaries: Sequence[bytes | None]

    def run(self, evaluator: Evaluator) -> list[float | None] | Finding:
        return evaluator.device_times(self.binaries)


@dataclass(frozen=True)
class MeasureLimit(WorkerCall[Limit | Finding]):
    def run(self, evaluator: Evaluator) -> Limit | Finding:
        return evaluator.limit()
