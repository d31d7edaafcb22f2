"""Combines the races of an op whose matrices may be stored in several orders, each row-major or column-major.

One row serves all orders, except that an order in which its kernel does not beat the baseline falls back to torch.
"""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from tuner.measure.promotion import BASELINE, beats
from tuner.measure.timing import Samples


class Offer(NamedTuple):
    """What a contender would give to programs."""

    orders: tuple[int, ...]  # those in which its own kernel would run
    overall: Samples  # for each round, the geometric mean over all orders of the time that a call would take


def offers(races: Sequence[Sequence[Samples]], incumbent: int, published: tuple[int, ...]) -> list[Offer]:
    """`races[order][contender]` are samples. The incumbent keeps a `published` order until it loses there."""
    if len(races) == 1:
        return [Offer((0,), samples) for samples in races[0]]

    def runs(index: int, order: int) -> bool:
        own, baseline = races[order][index], races[order][BASELINE]
        return not beats(baseline, own) if index == incumbent and order in published else beats(own, baseline)

    def served(index: int) -> list[Samples]:
        return [race[index if runs(index, order) else BASELINE] for order, race in enumerate(races)]

    found = []
    for index in range(len(races[0])):
        # A contender that would make any order slower than it is now is given no lead, and so cannot win.
        is_step_back = any(map(beats, served(incumbent), served(index)))
        rounds = zip(*served(incumbent if is_step_back and index != BASELINE else index), strict=False)
        orders = tuple(order for order in range(len(races)) if runs(index, order))
        found.append(Offer(orders, tuple(map(statistics.geometric_mean, rounds))))
    return found
