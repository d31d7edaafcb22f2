"""Optuna samplers that propose only legal, untried points of a Space."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from tuner.search.sampling.space import Prior, Space
from tuner.search.sampling.strategy import History, Strategy


class SpaceSampler(BaseSampler):
    """Reads the study's trials as rows, and proposes the families' starting points before any other."""

    def __init__(self, space: Space, seed: int, starts: Sequence[int] = (), priors: Sequence[Prior] = ()) -> None:
        self.space, self.starts = space, list(starts)
        self.random = np.random.default_rng(seed)
        self.distributions: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(levels) for name, levels in zip(space.names, space.levels, strict=True)
        }
        self.rows: dict[int, int] = {}  # by trial number

    @abstractmethod
    def choose(self, history: History, study: Study, trial: FrozenTrial) -> int:
        """Returns one of the rows that have not been proposed yet."""

    def row_of(self, number: int, params: Mapping[str, Any]) -> int:
        if number not in self.rows:
            self.rows[number] = int(self.space.mismatches(self.space.encode(params)).argmin())
        return self.rows[number]

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self.distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: Mapping[str, BaseDistribution]
    ) -> dict[str, Any]:
        history = self._history(study, trial)
        if not history.untried.any():
            raise ValueError("every point of the space has been tried")
        row = next((row for row in self.starts if history.untried[row]), None)
        self.rows[trial.number] = self.choose(history, study, trial) if row is None else row
        return self.space.point(self.rows[trial.number])

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise ValueError(f"{param_name} is not a parameter of the space")

    def _history(self, study: Study, current: FrozenTrial) -> History:
        done, values, pending = [], [], []
        for trial in study.get_trials(deepcopy=False):
            if trial.number == current.number:
                continue
            row = self.row_of(trial.number, trial.params)
            if trial.state is TrialState.RUNNING:
                pending.append(row)
            else:
                done.append(row)
                values.append(np.inf if trial.value is None else trial.value)
        untried = np.ones(len(self.space), bool)
        untried[done + pending] = False
        return History(np.array(done, int), np.array(values, float), np.array(pending, int), untried)


class RandomRows(SpaceSampler):
    def choose(self, history: History, study: Study, trial: FrozenTrial) -> int:
        return int(self.random.choice(np.flatnonzero(history.untried)))


class LegalTpe(SpaceSampler):
    """Optuna's TPE. It knows no constraints and repeats itself, so each proposal moves to the nearest untried row."""

    def __init__(self, space: Space, seed: int, starts: Sequence[int] = (), priors: Sequence[Prior] = ()) -> None:
        super().__init__(space, seed, starts, priors)
        self._tpe = TPESampler(seed=seed % 2**32)

    def choose(self, history: History, study: Study, trial: FrozenTrial) -> int:
        wanted = self._tpe.sample_relative(study, trial, self._tpe.infer_relative_search_space(study, trial))
        for name, distribution in self.distributions.items():
            if name not in wanted:
                wanted[name] = self._tpe.sample_independent(study, trial, name, distribution)
        untried = np.flatnonzero(history.untried)
        distances = self.space.mismatches(self.space.encode(wanted))[untried]
        return int(self.random.choice(untried[distances == distances.min()]))


class GaussianProcessSampler(SpaceSampler):
    """The default sampler. strategy.py describes how it chooses."""

    def __init__(self, space: Space, seed: int, starts: Sequence[int] = (), priors: Sequence[Prior] = ()) -> None:
        super().__init__(space, seed, starts, priors)
        self._strategy = Strategy(space, self.random, priors)
        # The caller's starting points alternate with the priors' suggestions. The caller's best guess comes first.
        pairs = zip_longest(starts, self._strategy.suggestions)
        self.starts = [row for pair in pairs for row in pair if row is not None]

    def choose(self, history: History, study: Study, trial: FrozenTrial) -> int:
        return self._strategy.choose(history)


SAMPLERS: dict[str, type[SpaceSampler]] = {"gp": GaussianProcessSampler, "tpe": LegalTpe, "random": RandomRows}
