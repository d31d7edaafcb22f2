"""What a command tells its user about the work: its news, and the shapes that came to nothing."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple, Self

from tuner.store.trials import Trial
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape


class Unfinished(NamedTuple):
    """A shape that has no result on a device, because it was skipped, has failed or is undecided."""

    op: Op
    shape: Shape
    device_name: str
    why: str

    def __str__(self) -> str:
        return f"{self.op} at {self.shape} on {self.device_name}: {self.why}"

    def document(self) -> dict[str, str]:
        op, shape = self.op, str(self.shape)
        return {"op": op.name, "dtype": op.precision.name, "shape": shape, "device": self.device_name, "why": self.why}


class Progress:
    """Receives news of the work as it goes on. The base class shows nothing."""

    @contextlib.contextmanager
    def study(self, op: Op, shape: Shape) -> Iterator[Self]:
        """Yields what receives the news of one shape. Several shapes may be under way at once."""
        yield self

    def exploring(self, shape: Shape, device_name: str, reused: int, most: int) -> None:
        """A shape has begun. It will have up to `most` trials, and `reused` of them come from earlier searches."""

    def tried(self, trial: Trial) -> None:
        """A trial has finished."""

    def note(self, text: str) -> None:
        """Says what is being done now. The next note may replace this one."""

    def warn(self, text: str) -> None:
        """Says something that the user must see."""
        self.note(text)

    def waiting(self, text: str) -> None:
        """Says that nothing can be done until a cluster grants a device. A note follows when it has."""
        self.warn(text)
