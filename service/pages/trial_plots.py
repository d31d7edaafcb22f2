"""The plots of a study's trials. The live winner is marked in each, and drawn last so that nothing hides it."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tuner.formatting import time_text, variant_text
from tuner.service.pages import charts
from tuner.service.pages.charts import Axis, Dot, Plot, grouped, log_axis
from tuner.store.trials import family_in

_LEAST_ERROR, _GREATEST_ERROR = 1e-3, 1e30  # a logarithmic axis cannot show zero or infinity
_LEAST_WIDTH, _MARGINS, _CHARACTER_WIDTH = 266, 86, 6  # pixels, in the plot of one parameter
_LONGEST_LABEL = 10  # characters


@dataclass(frozen=True)
class Timed:
    variant: str
    params: dict[str, Any]
    time_us: float
    is_winner: bool
    number: int | None = None  # its place among the study's trials, unless the time is from a race
    error: float | None = None
    ok: bool = True

    @property
    def family(self) -> str:
        return family_in(self.variant)

    @property
    def is_baseline(self) -> bool:
        """The family `library` also has variants that make several calls of torch. Those have a further parameter."""
        return self.family == "library" and len(self.params) <= 1

    def dot(self, x: float, y: float) -> Dot:
        label = f"{variant_text(self.variant, with_op=True)}: {time_text(self.time_us)}"
        if self.is_winner:
            return Dot(x, y, f"the live winner, {label}", "winner")
        if not self.ok:
            return Dot(x, y, label, "bad")
        return Dot(x, y, label, "baseline" if self.is_baseline else "")


def families(variants: Sequence[Timed]) -> Plot:
    """The family with the fastest variant is on top."""
    fastest_first = sorted(variants, key=lambda each: each.time_us)
    members = grouped(fastest_first, lambda each: "torch" if each.is_baseline else each.family)
    groups = [(family, [each.dot(each.time_us, 0) for each in group]) for family, group in members.items()]
    fastest = [group[0].time_us for group in members.values()]
    return replace(charts.strips("Families", groups, fastest, _time_axis(variants)), width=charts.FULL_WIDTH)


def effect(name: str, variants: Sequence[Timed]) -> Plot:
    """The times at each value of one parameter, and their median. The variants must all be of one family."""
    in_order = sorted(variants, key=lambda each: _value_order(each.params.get(name)))
    groups = grouped(in_order, lambda each: str(each.params.get(name, "none")))
    label_width = _CHARACTER_WIDTH * (min(max(map(len, groups)), _LONGEST_LABEL) + 1)
    width = min(max(_MARGINS + label_width * len(groups), _LEAST_WIDTH), charts.HALF_WIDTH)
    step = math.ceil(label_width * len(groups) / (width - _MARGINS))
    ticks = [(float(place), charts.shortened(value, _LONGEST_LABEL)) for place, value in enumerate(groups)][::step]
    dots, medians = [], []
    for place, group in enumerate(groups.values()):
        dots += [each.dot(place + charts.jitter(index), each.time_us) for index, each in enumerate(group)]
        median = statistics.median(each.time_us for each in group)
        medians.append((place - 0.32, median, place + 0.32, median))
    x_axis = Axis(name, -0.5, len(groups) - 0.5, ticks)
    return Plot(f"Effect of {name}", x_axis, _time_axis(variants), dots, marks=medians, width=width, height=200)


def history(
    trials: Sequence[Timed],
    best_so_far: Sequence[tuple[int, float]],
    count: int,
    untimed: Sequence[tuple[str, float | None]],
) -> list[Plot]:
    """`best_so_far` has the number and the time of each trial that was faster than all before it.

    `untimed` has each variant that was wrong before it was timed, with its error if that has a size.
    """
    times = _time_axis(trials)
    staircase: list[tuple[float, float]] = []
    for (number, time_us), (until, _) in zip(best_so_far, [*best_so_far[1:], (count, 0)], strict=True):
        staircase += [(number, time_us), (until, time_us)]
    dots = [each.dot(each.number or 0, each.time_us) for each in trials if each.ok]
    progress = Plot("Best time against trials", charts.count_axis("trial", 1, count), times, dots, staircase)

    checked = [(each, each.error) for each in trials if each.error is not None]
    errors = [each.dot(min(max(error, _LEAST_ERROR), _GREATEST_ERROR), each.time_us) for each, error in checked]
    furthest = max([10, *(dot.x for dot in errors), *(min(error or 0, _GREATEST_ERROR) for _, error in untimed)])
    for variant, error in untimed:
        x = min(error, furthest) if error and error > 1 else furthest
        errors.append(Dot(x, times.high, f"{variant}: wrong, and so not timed", "bad"))
    title = "error/limit"
    x_axis = log_axis(title, [0.1, 1, *(dot.x for dot in errors)], "{:g}".format, 1.6)
    return [progress, Plot("Time against error", x_axis, times, errors, gate=1)]


def _time_axis(timed: Sequence[Timed]) -> Axis:
    return log_axis("time", [each.time_us for each in timed], time_text)


def _value_order(value: object) -> tuple[int, float, str]:
    """Numbers come first, and then words."""
    return (0, value, "") if isinstance(value, int) else (1, 0, str(value))
