"""Finds the fastest of many kernels on a machine whose speed drifts.

In each *heat*, the kernels that are left are timed in shuffled rounds, and the slower half drops out. A kernel is only
ever compared with the others of the same round, so drift cancels, and most of the time goes to the closest rivals.
"""

import math
import random
import statistics
from collections.abc import Callable, Sequence
from time import monotonic
from typing import NamedTuple

from tuner.measure.timing import Clock, Sampler, TimedCall, confirm_quiet

FEWEST_ROUNDS = 2  # of a heat
ROUNDS_ADDED = 25  # if there is time, the first heat has this many rounds, and each later heat this many more
OUT_OF_REACH = 1.3  # a kernel that takes this many times as long as the leader drops out at once


class Place(NamedTuple):
    entrant: int  # its index
    slowdown: float  # its time over the winner's, in the rounds that they both ran


def run_heats(
    clock: Clock,
    entrants: Sequence[Sequence[TimedCall]],
    seconds: float,
    each_round: Callable[[], object] = lambda: None,
) -> list[Place]:
    """Returns every entrant's place, the winner first. An entrant's time is the geometric mean of its calls' times.

    It raises Disturbed if the machine is too busy.
    """
    deadline = monotonic() + seconds
    samplers = []
    for calls in entrants:
        each_round()  # every kernel may take long over its first call
        samplers.append([Sampler(clock, call, each_round) for call in calls])
    times: list[list[float]] = [[] for _ in entrants]  # of each entrant, in each round that it ran

    def slowdown(entrant: int, rival: int) -> float:
        return statistics.median(ours / theirs for ours, theirs in zip(times[entrant], times[rival], strict=False))

    left, dropped = list(range(len(entrants))), list[int]()
    order, most_rounds = random.Random(0), ROUNDS_ADDED
    while len(left) > 1:
        heats_left = math.ceil(math.log2(len(left)))
        heat_ends = monotonic() + (deadline - monotonic()) / heats_left
        for done in range(most_rounds):
            if done >= FEWEST_ROUNDS and monotonic() > heat_ends:
                break
            each_round()
            for entrant in order.sample(left, len(left)):
                times[entrant].append(statistics.geometric_mean([take() for take in samplers[entrant]]))
        scores = {each: statistics.geometric_mean([slowdown(each, rival) for rival in left]) for each in left}
        left.sort(key=scores.__getitem__)
        within_reach = sum(score < OUT_OF_REACH * scores[left[0]] for score in scores.values())
        kept = min(math.ceil(len(left) / 2), within_reach)
        left, dropped = left[:kept], left[kept:] + dropped
        most_rounds += ROUNDS_ADDED
    confirm_quiet(clock)
    (winner,) = left
    return [Place(winner, 1.0), *(Place(entrant, slowdown(entrant, winner)) for entrant in dropped)]
