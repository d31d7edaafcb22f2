"""A Gaussian process over the points of a Space.

Its covariance is exp(−Σ w·d), with up to three distances d for each parameter: how far apart two values
lie in order, whether they differ at all, and whether just one is a power of two. A point is a row
of zeros with a one for each parameter's level, so all the distances are one matrix product.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from tuner.search.sampling.space import Codes, Space, is_power_of_two

Floats = NDArray[np.float64]

# Where each weight starts, and the centre of its log-normal prior.
ORDER, MISMATCH, POWER = 0.2, 0.05, 0.1  # for the three distances of a parameter with three or more numbers
SWITCH = 0.1  # for any other parameter, whose values can only be equal or differ
NOISE, SIGNAL, TREND = 0.01, 1.0, 0.3  # the variances of the noise, of the smooth part, and of each trend's slope
PRIOR_WIDTH = 1.0  # in natural logarithms
_OFFSET = 0.3  # variance of the constant term
_PIECE = 512  # points predicted at a time, so that the work stays in cache


class Distances:
    """The distances between the levels of each parameter. Each block is one kind of distance for one parameter."""

    def __init__(self, space: Space) -> None:
        self.starts = np.cumsum([0, *map(len, space.levels)])
        self.blocks: list[tuple[slice, Floats]] = []
        weights = []
        for start, levels in zip(self.starts, space.levels, strict=False):
            differ = 1 - np.eye(len(levels))
            numeric = np.array([isinstance(level, int) for level in levels])
            found = [(differ, MISMATCH if numeric.sum() > 2 else SWITCH)]
            if numeric.sum() > 2:
                order = np.where(numeric, np.arange(len(levels)) / (numeric.sum() - 1), 0.5)
                found.append(((order[:, None] - order) ** 2, ORDER))
                powers = np.array([is_power_of_two(level) for level in levels])
                if 0 < powers.sum() < numeric.sum():
                    found.append(((powers[:, None] != powers).astype(float), POWER))
            self.blocks += [(slice(start, start + len(levels)), distance) for distance, _ in found]
            weights += [weight for _, weight in found]
        self.centre = np.log(weights)

    def indicators(self, codes: Codes) -> NDArray[np.float32]:
        """One-hot rows, indexed [point, level]. If a point lacks a parameter, it is at distance 0 from each level."""
        rows = np.zeros((codes.shape[1], self.starts[-1] + 1), np.float32)
        rows[np.arange(codes.shape[1]), np.where(codes < 0, -1, codes + self.starts[:-1, None])] = 1
        return rows[:, :-1]

    def between_levels(self, weights: Floats) -> Floats:
        total = np.zeros((self.starts[-1], self.starts[-1]))
        for (levels, distance), weight in zip(self.blocks, weights, strict=True):
            total[levels, levels] += weight * distance
        return total


class Surrogate:
    """`trends` are known features of each point, such as a prior's prediction, that enter linearly."""

    def __init__(self, distances: Distances, trends: int = 0, centre: Floats | None = None) -> None:
        self._distances, self._count = distances, len(distances.centre)
        log_variances = np.log(np.r_[NOISE, SIGNAL, np.full(trends, TREND)])
        self._centre = np.r_[distances.centre if centre is None else centre, log_variances]
        self._logs = self._centre.copy()

    @property
    def log_weights(self) -> Floats:
        logs: Floats = self._logs[: self._count]
        return logs

    def learn(self, codes: Codes, trends: Floats, values: Floats, steps: int) -> None:
        """Continues gradient ascent on the weights' posterior. A few steps for each proposal keep up with the data."""
        points = self._distances.indicators(codes).astype(float)
        for _ in range(steps):
            smooth, whitener = self._factor(points, trends)
            inverse = whitener.T @ whitener
            solved = inverse @ values
            slope = (np.outer(solved, solved) - inverse) / 2  # of the log likelihood, by each covariance
            by_levels = points.T @ (slope * smooth) @ points
            by_weight = [-(by_levels[levels, levels] * distance).sum() for levels, distance in self._distances.blocks]
            by_signal = (slope * smooth).sum() / np.exp(self._logs[self._count + 1])
            gradient = (
                np.exp(self._logs) * np.r_[by_weight, np.trace(slope), by_signal, (slope @ trends * trends).sum(0)]
            )
            gradient -= (self._logs - self._centre) / PRIOR_WIDTH**2
            self._logs += np.clip(0.3 * gradient / (1 + len(values) / 60), -0.5, 0.5)

    def predict(
        self, codes: Codes, trends: Floats, values: Floats, new_codes: Codes, new_trends: Floats
    ) -> tuple[Floats, Floats]:
        """Mean and standard deviation at the new points.

        Points past the end of `values` are pending: they narrow the deviation and leave the mean alone.
        """
        points = self._distances.indicators(codes).astype(float)
        _, whitener = self._factor(points, trends)
        weights, _, signal, slopes = self._parameters()
        towards = (-self._distances.between_levels(weights) @ points.T).astype(np.float32)
        whiten = (signal * whitener.T).astype(np.float32)
        # The linear and constant terms are more columns of the same product.
        whiten = np.r_[whiten, (whitener @ np.c_[trends * slopes, np.full(len(trends), _OFFSET)]).T.astype(np.float32)]
        solved = np.zeros(len(points), np.float32)
        solved[: len(values)] = whitener[: len(values), : len(values)] @ values
        mean, variance = np.zeros(len(new_trends)), signal + _OFFSET + new_trends**2 @ slopes
        buffer = np.ones((_PIECE, len(whiten)), np.float32)
        for first in range(0, len(mean), _PIECE):
            some = slice(first, first + _PIECE)
            covariance = buffer[: len(mean[some])]
            covariance[:, : len(points)] = np.exp(self._distances.indicators(new_codes[:, some]) @ towards)
            covariance[:, len(points) : -1] = new_trends[some]
            whitened = covariance @ whiten
            mean[some] = whitened @ solved
            variance[some] -= np.einsum("ij,ij->i", whitened, whitened)
        return mean, np.sqrt(np.maximum(variance, 1e-6))

    def _parameters(self) -> tuple[Floats, float, float, Floats]:
        values = np.exp(self._logs)
        return values[: self._count], values[self._count], values[self._count + 1], values[self._count + 2 :]

    def _factor(self, points: Floats, trends: Floats) -> tuple[Floats, Floats]:
        """The covariance's smooth part, and the inverse of the whole covariance's lower triangular root."""
        weights, noise, signal, slopes = self._parameters()
        smooth = signal * np.exp(-points @ self._distances.between_levels(weights) @ points.T)
        covariance = smooth + _OFFSET + trends * slopes @ trends.T
        jitter = noise + 1e-6
        while True:
            root, failed = lapack.dpotrf(covariance + jitter * np.eye(len(points)), lower=1, clean=1)
            if not failed:
                return smooth, lapack.dtrtri(root, lower=1)[0]
            jitter *= 10  # points with unknown parameters need not give a positive definite covariance
