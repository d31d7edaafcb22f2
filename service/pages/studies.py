"""The plots of a study, which is all the trials of one op, dtype and shape on one device."""

import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from tuner.formatting import time_text
from tuner.service.pages.charts import Axis, Dot, Plot, count_axis, log_axis
from tuner.store.trials import Summary, Trial, TrialLog

MOST_DRAWN = 2000  # only the latest trials are drawn
MOST_FAILURES = 20
_LEAST_ERROR, _GREATEST_ERROR = 1e-3, 1e30  # a logarithmic axis cannot show zero or infinity


@dataclass(frozen=True)
class StudyView:
    summary: Summary
    drawn: int  # how many of its trials are drawn
    best: Trial | None
    plots: list[Plot]
    effects: list[Plot]  # one for each parameter that varies
    failures: list[Trial]


def study_of(log: TrialLog, summary: Summary, most: int = MOST_DRAWN) -> StudyView:
    trials = log.find(last=most, **vars(summary.setting))
    first = summary.trials - len(trials) + 1
    # A trial that failed the gate after it was timed keeps its samples, so it is drawn too.
    timed = [
        (number, trial, statistics.median(trial.finding.samples_us))
        for number, trial in enumerate(trials, first)
        if trial.finding.samples_us and min(trial.finding.samples_us) > 0
    ]
    good = [(number, trial, time) for number, trial, time in timed if trial.finding.ok]
    failures = [trial for trial in reversed(trials) if not trial.finding.ok][:MOST_FAILURES]
    if not good:
        return StudyView(summary, len(trials), None, [], [], failures)
    times = log_axis("time", [time for _, _, time in timed], time_text)

    line: list[tuple[float, float]] = []  # the best time so far, as a staircase
    for number, _, time in good:
        if not line or time < line[-1][1]:
            if line:
                line.append((number, line[-1][1]))
            line.append((number, time))
    dots = [_dot(number, trial, time) for number, trial, time in good]
    progress = Plot(
        "Best time against trials",
        count_axis("trial", first, summary.trials),
        times,
        dots,
        [*line, (summary.trials, line[-1][1])],
    )

    errors = [
        _dot(min(max(trial.finding.error, _LEAST_ERROR), _GREATEST_ERROR), trial, time)
        for _, trial, time in timed
        if trial.finding.error is not None
    ]
    x_axis = log_axis(
        "residual, as a share of the gate's limit", [0.1, 1, *(dot.x for dot in errors)], "{:g}".format, 1.6
    )
    accuracy = Plot("Time against residual", x_axis, times, errors, gate=1)
    _, best, _ = min(good, key=lambda each: each[2])
    effects = _effects([(trial, time) for _, trial, time in good])
    return StudyView(summary, len(trials), best, [progress, accuracy], effects, failures)


def _effects(timed: list[tuple[Trial, float]]) -> list[Plot]:
    """For each parameter that varies, the times at each of its values, and their median."""
    found: dict[str, dict[Any, list[tuple[Trial, float]]]] = defaultdict(lambda: defaultdict(list))
    for trial, time in timed:
        for name, value in trial.params.items():
            found[name][value].append((trial, time))
    varying = {name: groups for name, groups in found.items() if len(groups) > 1}
    seen = [time for groups in varying.values() for group in groups.values() for _, time in group]
    plots = []
    for name, groups in varying.items():
        values = sorted(groups, key=lambda value: (isinstance(value, str), value))
        ticks = [(float(place), str(value)) for place, value in enumerate(values)][:: len(values) // 9 + 1]
        dots = [
            _dot(place + _jitter(index), trial, time)
            for place, value in enumerate(values)
            for index, (trial, time) in enumerate(groups[value][-40:])
        ]
        medians = [
            (float(place), statistics.median(time for _, time in groups[value])) for place, value in enumerate(values)
        ]
        x_axis, y_axis = Axis(name, -0.5, len(values) - 0.5, ticks), log_axis("time", seen, time_text)
        plots.append(Plot(f"Effect of {name}", x_axis, y_axis, dots, dashes=medians, width=262, height=200))
    return plots


def _jitter(index: int) -> float:
    """A small sideways shift, so that dots with equal times do not hide each other. The golden ratio spreads evenly."""
    return (index * 0.618 % 1 - 0.5) * 0.4


def _dot(x: float, trial: Trial, time: float) -> Dot:
    style = ""
    if not trial.finding.ok:
        style = "bad"
    elif not trial.source_hash:  # only the baseline has no source
        style = "baseline"
    return Dot(x, time, f"{trial.variant}: {time_text(time)}", style)
