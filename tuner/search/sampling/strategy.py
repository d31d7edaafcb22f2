"""Which row to try next: a spread of likely points at first, then the greatest expected improvement."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr
from threadpoolctl import ThreadpoolController

from tuner.search.sampling.space import Prior, Space, is_power_of_two
from tuner.search.sampling.surrogate import Distances, Floats, Surrogate

Rows = NDArray[np.intp]

OPENING = 8  # trials before the model is asked, when there is no prior
SUGGESTIONS = 3  # of the priors' favourites
PRIOR_TRUST = 0.4  # how much of a prior's prediction is assumed until the trials say otherwise
INHERITANCE = 0.75  # how far the kernel's weights start towards those that the nearest prior learnt
IRREGULAR = 0.4  # likewise, the cost assumed for each size that is no power of two
AMBITION = 0.3  # ranks stop at the best so far, so an improvement is asked to pass it by this much
MOST_MODELLED = 256  # trials: the best half, and a sample of the rest
WORK = 600_000  # candidates times trials in one proposal, which bounds its time


@dataclass(frozen=True)
class History:
    done: Rows
    values: Floats  # of each done row; infinite where it failed
    pending: Rows
    free: NDArray[np.bool_]  # for every row


def warped(values: Floats) -> Floats:
    """Only the order of times is used, failures last."""
    ordered = np.sort(values)
    ranks = (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / (2 * len(values))
    return _standard(ranks)


class Strategy:
    def __init__(self, space: Space, random: np.random.Generator, priors: Sequence[Prior] = ()) -> None:
        self._space, self._random = space, random
        self._blas = ThreadpoolController()
        self._distances = Distances(space)
        self._trends = np.zeros((len(space), 0))
        self._expected = IRREGULAR * _irregularity(space)
        self.suggestions: list[int] = []
        priors = [prior for prior in priors if space.names and any(prior.times)]
        with self._blas.limit(limits=1):
            centre = self._consult(priors) if priors else None
        self._model = Surrogate(self._distances, self._trends.shape[1], centre)

    def choose(self, history: History) -> int:
        free = np.flatnonzero(history.free)
        if len(free) == 1:
            return int(free[0])
        if len(history.done) < (len(self.suggestions) or OPENING) or not np.isfinite(history.values).any():
            return self._open(history, free)
        # The matrices are small, and idle BLAS threads would spin on the cores that are being timed.
        with self._blas.limit(limits=1):
            return self._improve(history, free)

    def _open(self, history: History, free: Rows) -> int:
        """Of a few random rows, the one that repeats the fewest values and keeps to powers of two."""
        some, codes = self._random.choice(free, 30), self._space.codes
        used = np.r_[history.done, history.pending]
        repeats = (codes[:, some, None] == codes[:, None, used]).sum((0, 2))
        return int(some[(self._expected[some] / IRREGULAR + repeats / 2).argmin()])

    def _improve(self, history: History, free: Rows) -> int:
        done, values = history.done, warped(history.values)
        if len(done) > MOST_MODELLED:
            best, rest = np.split(np.argsort(values), [MOST_MODELLED // 2])
            kept = np.r_[best, self._random.choice(rest, MOST_MODELLED // 2, replace=False)]
            done, values = done[kept], values[kept]
        codes, trends = self._space.codes, self._trends
        level = self._expected[done].mean()
        unexplained = values - (self._expected[done] - level)
        self._model.learn(codes[:, done], trends[done], unexplained, steps=4 if len(done) <= 100 else 1)

        used = np.r_[done, history.pending]
        rows = self._candidates(free, done[np.argsort(values)[:4]], WORK // len(used))
        asked = np.r_[rows, history.pending]
        mean, deviation = self._model.predict(codes[:, used], trends[used], unexplained, codes[:, asked], trends[asked])
        mean += self._expected[asked] - level
        # A pending trial is believed to come out as predicted, so its neighbours promise nothing more.
        gain = (min(values.min(), *mean[len(rows) :], np.inf) - AMBITION - mean) / deviation
        improvement = deviation * (gain * ndtr(gain) + np.exp(-(gain**2) / 2) / np.sqrt(2 * np.pi))
        return int(rows[improvement[: len(rows)].argmax()])

    def _candidates(self, free: Rows, leaders: Rows, most: int) -> Rows:
        """Every free row if there is time for that. Otherwise half lie near the leaders, and half anywhere."""
        if len(free) <= most:
            return free
        distance = np.min([self._space.mismatches(self._space.codes[:, row]) for row in leaders], axis=0)[free]
        edge = np.searchsorted(np.bincount(distance).cumsum(), most // 2)
        inside = free[distance < edge]
        border = self._random.choice(free[distance == edge], most // 2 - len(inside))
        return np.concatenate([inside, border, self._random.choice(free, most // 2)])

    def _consult(self, priors: Sequence[Prior]) -> Floats:
        """Predicts every row from each prior, and returns the kernel weights to start from."""
        space, predictions, learnt = self._space, [], []
        for prior in priors:
            values = warped(np.array([time or np.inf for time in prior.times]))
            kept = np.argsort(values)[np.linspace(0, len(values) - 1, min(len(values), MOST_MODELLED)).astype(int)]
            codes = np.array([space.encode(prior.points[place]) for place in kept]).T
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
    """For each row, how many of its sizes are no power of two. Hardware favours those that are."""
    total = np.zeros(len(space))
    for levels, codes in zip(space.levels, space.codes, strict=True):
        if len(levels) > 4:  # a short range is a count, not a size
            total += np.array(
                [isinstance(level, int) and level > 2 and not is_power_of_two(level) for level in levels]
            )[codes]
    return total
