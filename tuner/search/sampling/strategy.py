"""How the default sampler chooses the next row.

It first tries a spread of likely points. Then it fits a Gaussian process to the ranks of the times so far, and takes
the row with the greatest expected improvement. A *prior* is a set of times from another shape or device.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr
from threadpoolctl import ThreadpoolController

from tuner.search.sampling.space import Prior, Space, is_power_of_two
from tuner.search.sampling.surrogate import Distances, Floats, Surrogate

Rows = NDArray[np.intp]

OPENING_TRIALS = 8  # trials before the model is asked, when there is no prior
SUGGESTIONS = 3  # how many of the rows that the priors predict to be fastest are tried first
PRIOR_TRUST = 0.4  # how much of a prior's prediction is assumed until the trials say otherwise
INHERITANCE = 0.75  # how far the covariance's weights start towards those that were learnt from the priors
IRREGULAR_PENALTY = 0.4  # the penalty assumed at first for each size that is not a power of two
LEAST_IMPROVEMENT = 0.3  # ranks stop at the best so far, so an improvement must pass it by this much
MOST_MODELLED = 256  # with more trials than this, the model sees the best ones and a sample of the rest
MOST_WORK = 600_000  # the most candidates × trials in one proposal, which bounds the time that it takes


@dataclass(frozen=True)
class History:
    done: Rows
    values: Floats  # of each done row; infinite where it failed
    pending: Rows
    untried: NDArray[np.bool_]  # for every row, whether it is neither done nor pending


def standard_ranks(values: Floats) -> Floats:
    """Replaces times by their ranks, with failures last, scaled to a mean of 0 and a deviation of 1."""
    ordered = np.sort(values)
    ranks = (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / (2 * len(values))
    return _standard(ranks)


class Strategy:
    def __init__(self, space: Space, random: np.random.Generator, priors: Sequence[Prior] = ()) -> None:
        self._space, self._random = space, random
        self._blas = ThreadpoolController()
        self._distances = Distances(space)
        self._trends = np.zeros((len(space), 0))
        self._expected = IRREGULAR_PENALTY * _irregularity(space)
        self.suggestions: list[int] = []
        priors = [prior for prior in priors if space.names and any(prior.times)]
        with self._blas.limit(limits=1):
            centre = self._learn_from_priors(priors) if priors else None
        self._model = Surrogate(self._distances, self._trends.shape[1], centre)

    def choose(self, history: History) -> int:
        untried = np.flatnonzero(history.untried)
        if len(untried) == 1:
            return int(untried[0])
        if len(history.done) < (len(self.suggestions) or OPENING_TRIALS) or not np.isfinite(history.values).any():
            return self._opening_row(history, untried)
        # The matrices are small, and idle BLAS threads would spin on the cores that are being timed.
        with self._blas.limit(limits=1):
            return self._most_promising_row(history, untried)

    def _opening_row(self, history: History, untried: Rows) -> int:
        """Of a few random rows, the one that repeats the fewest values and keeps to powers of two."""
        some, codes = self._random.choice(untried, 30), self._space.codes
        used = np.r_[history.done, history.pending]
        repeats = (codes[:, some, None] == codes[:, None, used]).sum((0, 2))
        return int(some[(self._expected[some] / IRREGULAR_PENALTY + repeats / 2).argmin()])

    def _most_promising_row(self, history: History, untried: Rows) -> int:
        done, values = history.done, standard_ranks(history.values)
        if len(done) > MOST_MODELLED:
            best, rest = np.split(np.argsort(values), [MOST_MODELLED // 2])
            kept = np.r_[best, self._random.choice(rest, MOST_MODELLED // 2, replace=False)]
            done, values = done[kept], values[kept]
        codes, trends = self._space.codes, self._trends
        level = self._expected[done].mean()
        unexplained = values - (self._expected[done] - level)
        self._model.learn(codes[:, done], trends[done], unexplained, steps=4 if len(done) <= 100 else 1)

        used = np.r_[done, history.pending]
        rows = self._candidates(untried, done[np.argsort(values)[:4]], MOST_WORK // len(used))
        asked = np.r_[rows, history.pending]
        mean, deviation = self._model.predict(codes[:, used], trends[used], unexplained, codes[:, asked], trends[asked])
        mean += self._expected[asked] - level
        # A pending trial is assumed to come out as predicted, so that its neighbours are not proposed as well.
        gain = (min(values.min(), *mean[len(rows) :], np.inf) - LEAST_IMPROVEMENT - mean) / deviation
        improvement = deviation * (gain * ndtr(gain) + np.exp(-(gain**2) / 2) / np.sqrt(2 * np.pi))
        return int(rows[improvement[: len(rows)].argmax()])

    def _candidates(self, untried: Rows, leaders: Rows, most: int) -> Rows:
        """Every untried row if there is time for that. Otherwise half lie near the leaders, and half anywhere."""
        if len(untried) <= most:
            return untried
        distance = np.min([self._space.mismatches(self._space.codes[:, row]) for row in leaders], axis=0)[untried]
        edge = np.searchsorted(np.bincount(distance).cumsum(), most // 2)
        inside = untried[distance < edge]
        border = self._random.choice(untried[distance == edge], most // 2 - len(inside))
        return np.concatenate([inside, border, self._random.choice(untried, most // 2)])

    def _learn_from_priors(self, priors: Sequence[Prior]) -> Floats:
        """Predicts every row from each prior, and returns the covariance's weights to start from."""
        space, predictions, learnt = self._space, [], []
        for prior in priors:
            values = standard_ranks(np.array([time or np.inf for time in prior.times]))
            kept = np.argsort(values)[np.linspace(0, len(values) - 1, min(len(values), MOST_MODELLED)).astype(int)]
            codes = np.array([space.encode(prior.points[index]) for index in kept]).T
            model, none = Surrogate(self._distances), np.zeros((len(kept), 0))
            model.learn(codes, none, values[kept], steps=40)
            mean, _ = model.predict(codes, none, values[kept], space.codes, np.zeros((len(space), 0)))
            predictions.append(_standard(mean))
            learnt.append(model.log_weights)
        weights = np.array([prior.weight for prior in priors])
        self._trends = np.array(predictions).T * np.sqrt(weights / weights.sum())
        promise = np.average(predictions, axis=0, weights=weights)
        self._expected += PRIOR_TRUST * promise
        while len(self.suggestions) < SUGGESTIONS and np.isfinite(promise).any():
            self.suggestions.append(int(promise.argmin()))
            promise[space.mismatches(space.codes[:, self.suggestions[-1]]) <= len(space.names) // 3] = np.inf
        centre: Floats = self._distances.centre
        return centre + INHERITANCE * (np.average(learnt, axis=0, weights=weights) - centre)


def _standard(values: Floats) -> Floats:
    standard: Floats = (values - values.mean()) / (values.std() + 1e-6)
    return standard


def _irregularity(space: Space) -> Floats:
    """For each row, how many of its sizes are not a power of two. Hardware favours those that are."""
    total = np.zeros(len(space))
    for levels, codes in zip(space.levels, space.codes, strict=True):
        if len(levels) > 4:  # a short range is a count, not a size
            total += np.array(
                [isinstance(level, int) and level > 2 and not is_power_of_two(level) for level in levels]
            )[codes]
    return total
