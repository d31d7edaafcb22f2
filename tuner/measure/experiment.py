"""The conditions under which kernels are checked and timed."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from tuner.measure import timing
from tuner.variants.load.devices import Device
from tuner.variants.spec.family import Accuracy
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape


@dataclass(frozen=True)
class Experiment:
    """One op at one shape and accuracy.

    An experiment equals its own copies in other processes, and no other experiment. That is how a device worker
    knows whether it can keep the inputs that it made for the previous call.
    """

    op: Op = field(compare=False)
    shape: Shape
    accuracy: Accuracy
    hang_s: float = 30.0  # a kernel has hung if it takes this long, plus a multiple of the baseline's time
    clock_for: Callable[[Device], timing.Clock] = field(default=timing.clock_for, compare=False)
    id: uuid.UUID = field(default_factory=uuid.uuid4)
