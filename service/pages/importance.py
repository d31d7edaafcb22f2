"""Says how much each parameter matters to the times of one family's variants.

A sampler tries good values together, so a parameter that does nothing can still go along with fast times. All the
parameters are therefore fitted at once: the logarithm of a time is modelled as a sum, with one term for the value of
each parameter. A parameter's importance is the variance of its term, as a share of that of all the terms.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_PASSES = 100
_SHRINKAGE = 1.0  # a value's term counts this many further trials of no effect, so that one trial cannot carry it


class Fit(NamedTuple):
    shares: dict[str, float]  # of each parameter that varies, greatest first. They add up to 1, unless all are 0.
    residuals: NDArray[np.float64]  # what the terms leave of the logarithm of each time
    explained: float  # the share of the variance


def fit(points: Sequence[Mapping[str, object]], times: Sequence[float]) -> Fit:
    names = dict.fromkeys(name for point in points for name in point)
    codes = {name: np.unique([repr(point.get(name)) for point in points], return_inverse=True)[1] for name in names}
    codes = {name: column for name, column in codes.items() if column.any()}
    residuals = np.log(times) - np.log(times).mean()
    terms = {name: np.zeros(len(times)) for name in codes}
    for _ in range(_PASSES):  # backfitting: each term in turn is fitted to what the others leave unexplained
        for name, column in codes.items():
            residuals += terms[name]
            terms[name] = (np.bincount(column, residuals) / (np.bincount(column) + _SHRINKAGE))[column]
            residuals -= terms[name]
    variances = {name: round(float(term.var()), 15) for name, term in terms.items()}
    total = sum(variances.values()) or 1
    shares = {name: variances[name] / total for name in sorted(variances, key=lambda name: -variances[name])}
    return Fit(shares, residuals, float(1 - residuals.var() / (np.log(times).var() or 1)))
