"""Decides whether the samples of a race are evidence enough to replace the *incumbent*, which serves the shape now."""

import math
import statistics
from collections.abc import Sequence

from tuner.measure.noise import spread
from tuner.store.undecided import QUIET_SPREAD

MARGIN = 0.02  # a round is won only by being this much faster
CONFIDENCE = 0.95
MOST_RACES = 3  # a race or heats that the machine's other work spoils are run again, up to this many times in all
BASELINE = 0  # the baseline's index among the contenders

Samples = Sequence[float]


def beats(challenger: Samples, defender: Samples, rivals: int = 1) -> bool:
    """A one-sided sign test on interleaved rounds, which assumes nothing about the noise and ignores outliers.

    The risk of a false win is divided among the `rivals` that are all tested against this defender. The challenger
    must also have the lower median, because medians are what the table reports.
    """
    rounds = len(defender)
    wins = sum(theirs > ours * (1 + MARGIN) for ours, theirs in zip(challenger, defender, strict=True))
    by_chance = sum(math.comb(rounds, count) for count in range(wins, rounds + 1)) / (1 << rounds)
    return by_chance <= (1 - CONFIDENCE) / rivals and statistics.median(challenger) < statistics.median(defender)


def winner(samples: Sequence[Samples], incumbent: int = BASELINE) -> int:
    """The index of the contender to publish. Each must beat the incumbent, and a new kernel the baseline too."""
    others = [index for index in range(len(samples)) if index != incumbent]
    proven = [
        index
        for index in others
        if beats(samples[index], samples[incumbent], len(others))
        and (index == BASELINE or beats(samples[index], samples[BASELINE]))
    ]
    return min(proven, key=lambda index: statistics.median(samples[index]), default=incumbent)


def is_conclusive(samples: Sequence[Samples], winner: int, incumbent: int) -> bool:
    """Whether the race was quiet enough to show that the winner is ahead, or that nobody is ahead of the incumbent."""
    rivals = range(len(samples)) if winner == incumbent else (incumbent, BASELINE)
    return all(_can_be_compared(samples[winner], samples[rival]) for rival in rivals if rival != winner)


def _can_be_compared(ours: Samples, theirs: Samples) -> bool:
    """True if both are quiet, or if the lead is larger than twice the noise on each side could explain."""
    lead = statistics.median(theirs) / statistics.median(ours)
    explained_by_noise = (1 + 2 * spread(ours)) * (1 + 2 * spread(theirs))
    return max(spread(ours), spread(theirs)) <= QUIET_SPREAD or lead > explained_by_noise
