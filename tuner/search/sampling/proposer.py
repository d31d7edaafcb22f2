"""Proposes which row of a Space to try next. It wraps an Optuna study that lives only in memory."""

import math
from collections.abc import Sequence

import optuna

from tuner.search.sampling.samplers import SAMPLERS
from tuner.search.sampling.space import Prior, Space


class Proposer:
    def __init__(
        self, space: Space, sampler: str, seed: int, starts: Sequence[int] = (), priors: Sequence[Prior] = ()
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._space = space
        self._sampler = SAMPLERS[sampler](space, seed, starts, priors)
        self._study = optuna.create_study(sampler=self._sampler)
        self._pending: dict[int, optuna.Trial] = {}

    def recall(self, row: int, time: float | None) -> None:
        """Adds a trial that an earlier search finished. A time of None means that it failed."""
        params, distributions = self._space.point(row), self._sampler.distributions
        self._study.add_trial(optuna.create_trial(params=params, distributions=distributions, value=_value(time)))
        self._sampler.rows[len(self._sampler.rows)] = row

    def ask(self) -> int | None:
        """Returns a row that has not been proposed or recalled before, or None if no such row is left."""
        if len(self._sampler.rows) >= len(self._space):
            return None
        trial = self._study.ask(self._sampler.distributions)
        row = self._sampler.row_of(trial.number, trial.params)
        self._pending[row] = trial
        return row

    def tell(self, row: int, time: float | None) -> None:
        self._study.tell(self._pending.pop(row), _value(time))


def _value(time: float | None) -> float:
    """Reports a failure as an infinite time, because Optuna's samplers ignore a trial that failed."""
    return math.inf if time is None else math.log(time)
