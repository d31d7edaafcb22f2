"""Runs the real sampler over a recorded space. It learns a row's time only after it proposes that row."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tuner.search.sampling.proposer import Proposer
from tuner.search.sampling.space import Level, Prior, Space
from tuner.store.spaces import Recorded
from tuner.variants.errors import InputError

PRIOR_ROWS = 100  # how many random rows of the other space each run is given
MOST_COPIES = 100  # of rows with the same parameters


class Replay:
    def __init__(self, recorded: Recorded) -> None:
        self._times = recorded.times_ms
        self.optimum_ms = min(filter(None, self._times), default=None)
        # Rows with equal parameters differ in something that was not recorded, so that is one more parameter.
        seen: dict[tuple[Level, ...], Iterator[int]] = defaultdict(itertools.count)
        copies = [next(seen[point]) for point in zip(*recorded.columns.values(), strict=True)]
        if max(copies) >= MOST_COPIES:
            raise InputError(f"more than {MOST_COPIES} rows of the space have the same parameters")
        self._space = Space.of_columns({**recorded.columns, "": copies}, len(self._times))

    def run(self, sampler: str, trials: int, seed: int, noise: float = 0.0, prior: Recorded | None = None) -> list[int]:
        """Returns the rows in the order tried. The sampler sees each time with log-normal noise of size `noise`."""
        draws, jitter = np.random.default_rng([seed, 1]), np.random.default_rng([seed, 2])
        proposer = Proposer(self._space, sampler, seed, priors=[_random_rows_of(prior, draws)] if prior else [])
        tried: list[int] = []
        while len(tried) < trials and (row := proposer.ask()) is not None:
            time = self._times[row]
            if time:
                time *= jitter.lognormal(0, noise)
            proposer.tell(row, time)
            tried.append(row)
        return tried

    def score(self, rows: Sequence[int]) -> float:
        """The optimum's time divided by the best true time among the rows, or 0 if all of them failed."""
        best = min(filter(None, (self._times[row] for row in rows)), default=None)
        return self.optimum_ms / best if best and self.optimum_ms else 0.0


def _random_rows_of(prior: Recorded, random: np.random.Generator) -> Prior:
    rows = random.permutation(len(prior.times_ms))[:PRIOR_ROWS]
    points = [{name: values[row] for name, values in prior.columns.items()} for row in rows]
    return Prior(points, [prior.times_ms[row] for row in rows])
