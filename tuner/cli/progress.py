"""A search's progress on standard error: a live display on a terminal, and plain lines in a log."""

import contextlib
import copy
import sys
from collections.abc import Iterator
from typing import Self

from rich import progress as bars

from tuner.cli.output import console, log
from tuner.formatting import count, first_line, time_text, variant_text
from tuner.store.safe_text import plain
from tuner.store.trials import Finding, Trial
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.workers.progress import Progress


def cause_text(finding: Finding) -> str:
    return f"{finding.outcome}: {first_line(finding.message)}"


class Lines(Progress):
    """Prints one line for each event."""

    def __init__(self) -> None:
        self.op, self.shape, self.done, self.most = "", "", 0, 0

    @contextlib.contextmanager
    def study(self, op: Op, shape: Shape) -> Iterator[Self]:
        own = copy.copy(self)
        own.op, own.shape = str(op), str(shape)
        yield own

    def exploring(self, shape: Shape, device_name: str, reused: int, most: int) -> None:
        self.done, self.most = reused, max(most, reused)
        self.say(f"{shape} on {device_name}: {self.op}, up to {self.most} trials, {reused} of them reused")

    def tried(self, trial: Trial) -> None:
        self.done += 1
        result = time_text(trial.finding.time_us) or cause_text(trial.finding)
        self.say(f"{self.shape} {self.done}/{self.most} {variant_text(trial.variant, with_op=True)} {result}")

    def note(self, text: str) -> None:
        self.say(f"{self.shape or 'tuner:'} {text}")

    def warn(self, text: str) -> None:
        self.say(f"tuner: {text}")

    def say(self, text: str) -> None:
        log(text)


class Live(Lines):
    """Draws a line for each shape that is under way. Only failures and warnings stay on the screen."""

    def __init__(self, bar: bars.Progress) -> None:
        super().__init__()
        self._bar, self._task = bar, bar.add_task("starting Ray", total=None, shape="", trials="")
        self._best: float | None = None

    @contextlib.contextmanager
    def study(self, op: Op, shape: Shape) -> Iterator[Self]:
        self._bar.update(self._task, visible=False)
        with super().study(op, shape) as own:
            own._task = self._bar.add_task("building", total=None, shape=f"{op} at {shape}", trials="")
            try:
                yield own
            finally:
                self._bar.remove_task(own._task)

    def exploring(self, shape: Shape, device_name: str, reused: int, most: int) -> None:
        self.done = reused

    def tried(self, trial: Trial) -> None:
        if (time_us := trial.finding.time_us) is None:
            self.say(f"{trial.variant} {cause_text(trial.finding)}")
        else:
            self._best = min(time_us, self._best or time_us)
        self.done += 1
        best = f"best {time_text(self._best) or 'none yet'}"
        self._bar.update(self._task, description=best, trials=count(self.done, "trial"), refresh=True)

    def note(self, text: str) -> None:
        self._bar.update(self._task, description=plain(text).partition("/")[0], refresh=True)

    def waiting(self, text: str) -> None:
        self.warn(text)
        self.note("waiting for the cluster")

    def say(self, text: str) -> None:
        self._bar.console.print(plain(text))


@contextlib.contextmanager
def shown_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield Lines()
        return
    columns = (
        bars.SpinnerColumn(),  # it is not known beforehand how many trials will pay
        bars.TextColumn("{task.fields[shape]}", markup=False),
        bars.TextColumn("{task.fields[trials]}"),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.description}", markup=False),
    )
    # Drawing seldom keeps this process off the cores that are being timed.
    with bars.Progress(*columns, console=console(errors=True), transient=True, refresh_per_second=1) as bar:
        yield Live(bar)
