"""When samples are evidence enough to replace what serves a shape."""

import math
import statistics
from collections.abc import Sequence

from tuner.measure.timing import spread

MARGIN = 0.02
CONFIDENCE = 0.95
QUIET = 0.25  # the largest spread that is no sign of a busy machine
BASELINE = 0  # its place among the contenders

Samples = Sequence[float]


def beats(challenger: Samples, holder: Samples, rivals: int = 1) -> bool:
    """A one-sided sign test on interleaved rounds, which assumes nothing about the noise and ignores outliers.

    The risk is divided among the `rivals` that are all tested against this holder. The medians, which the
    table reports, must agree.
    """
    rounds = len(holder)
    wins = sum(theirs > ours * (1 + MARGIN) for ours, theirs in zip(challenger, holder, strict=True))
    by_chance = sum(math.comb(rounds, count) for count in range(wins, rounds + 1)) / (1 << rounds)
    return by_chance <= (1 - CONFIDENCE) / rivals and statistics.median(challenger) < statistics.median(holder)


def winner(samples: Sequence[Samples], incumbent: int = BASELINE) -> int:
    """The place of the contender to publish. Each must beat the incumbent, and a new kernel the baseline too."""
    others = [place for place in range(len(samples)) if place != incumbent]
    proven = [
        place
        for place in others
        if beats(samples[place], samples[incumbent], len(others))
        and (place == BASELINE or beats(samples[place], samples[BASELINE]))
    ]
    return min(proven, key=lambda place: statistics.median(samples[place]), default=incumbent)


def is_conclusive(samples: Sequence[Samples], winner: int, incumbent: int) -> bool:
    """Whether the race was quiet enough to show that the winner is ahead, or that nobody is ahead of the incumbent."""
    rivals = range(len(samples)) if winner == incumbent else (incumbent, BASELINE)
    return all(_can_be_compared(samples[winner], samples[rival]) for rival in rivals if rival != winner)


def _can_be_compared(ours: Samples, theirs: Samples) -> bool:
    """Both are quiet, or the lead is larger than twice the noise on each side could explain."""
    lead = statistics.median(theirs) / statistics.median(ours)
    return max(spread(ours), spread(theirs)) <= QUIET or lead > (1 + 2 * spread(ours)) * (1 + 2 * spread(theirs))
