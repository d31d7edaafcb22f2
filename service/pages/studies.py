"""What the trials of one shape on one device show."""

import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from tuner.formatting import time_text
from tuner.service.pages.charts import Axis, Dot, Plot, count_axis, log_axis
from tuner.store.trials import Summary, Trial, TrialLog

MOST_DRAWN = 2000  # the latest trials
MOST_FAILURES = 20
_LEAST_ERROR, _GREATEST_ERROR = 1e-3, 1e30  # an exact result and an infinite error are drawn at these


@dataclass(frozen=True)
class StudyView:
    summary: Summary
    drawn: int
    best: Trial | None
    plots: list[Plot]
    effects: list[Plot]
    failures: list[Trial]


def study_of(log: TrialLog, summary: Summary, most: int = MOST_DRAWN) -> StudyView:
    trials = log.find(last=most, **vars(summary.setting))
    first = summary.trials - len(trials) + 1
    # A trial that the gate turned down later keeps its samples, and belongs in the picture.
    timed = [
        (at, trial, statistics.median(trial.finding.samples_us))
        for at, trial in enumerate(trials, first)
        if trial.finding.samples_us and min(trial.finding.samples_us) > 0
    ]
    good = [(at, trial, time) for at, trial, time in timed if trial.finding.ok]
    failures = [trial for trial in reversed(trials) if not trial.finding.ok][:MOST_FAILURES]
    if not good:
        return StudyView(summary, len(trials), None, [], [], failures)
    times = log_axis("time", [time for _, _, time in timed], time_text)

    line: list[tuple[float, float]] = []
    for at, _, time in good:
        if not line or time < line[-1][1]:
            line += [*((at, level) for _, level in line[-1:]), (at, time)]
    dots = [_dot(at, trial, time) for at, trial, time in good]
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
    across = log_axis(
        "residual, as a share of the gate's limit", [0.1, 1, *(dot.x for dot in errors)], "{:g}".format, 1.6
    )
    accuracy = Plot("Time against residual", across, times, errors, gate=1)
    best = min(good, key=lambda each: each[2])[1]
    return StudyView(summary, len(trials), best, [progress, accuracy], _effects([each[1:] for each in good]), failures)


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
            _dot(place + (index * 0.618 % 1 - 0.5) * 0.4, trial, time)  # spread out, so that equal times show
            for place, value in enumerate(values)
            for index, (trial, time) in enumerate(groups[value][-40:])
        ]
        medians = [
            (float(place), statistics.median(time for _, time in groups[value])) for place, value in enumerate(values)
        ]
        across, up = Axis(name, -0.5, len(values) - 0.5, ticks), log_axis("time", seen, time_text)
        plots.append(Plot(f"Effect of {name}", across, up, dots, dashes=medians, width=262, height=200))
    return plots


def _dot(x: float, trial: Trial, time: float) -> Dot:
    style = "bad" if not trial.finding.ok else "library" if not trial.source_hash else ""
    return Dot(x, time, f"{trial.variant}: {time_text(time)}", style)
