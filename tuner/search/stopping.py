"""Decides when more trials of a study no longer pay."""

import math
from collections.abc import Collection

from tuner.search.study import Study
from tuner.variants.spec.family import Variant, has_binary

LEAST_GAIN = 1.03  # a trial makes progress only if it beats the last one that did by this factor
LEAST_PATIENCE = 4  # this many trials in a row may always fail to make progress
FEWEST_TRIALS = 10  # the sampler spreads its first eight, so its model chooses at least two
CHEAP_US = 20_000  # trials of a kernel this quick cost little, so the search waits twice as long for progress


def has_stopped_paying(study: Study, starts: Collection[Variant]) -> bool:
    """True once the starting points have been tried, and the latest trials have made no progress.

    Only this search's own trials count as fruitless, so each new search of a shape looks a little further.
    """
    if len(study.trials) < FEWEST_TRIALS or any(variant not in study.trials for variant in starts):
        return False
    mark_us, fruitless = math.inf, 0
    for number, (variant, trial) in enumerate(study.trials.items()):
        time_us = trial.finding.time_us
        if time_us is None or not has_binary(variant):
            continue
        if time_us * LEAST_GAIN < mark_us:
            mark_us, fruitless = time_us, 0
        elif number >= study.reused:
            fruitless += 1
    patience = max(round(math.sqrt(len(study.candidates)) / 2), LEAST_PATIENCE)  # in a larger space, progress is rarer
    return fruitless >= (2 * patience if mark_us < CHEAP_US else patience)
