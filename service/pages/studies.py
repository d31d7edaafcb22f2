"""The page of a study, which is all the trials of one op, dtype and shape on one device."""

import json
import math
import random
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tuner.service.pages import trial_plots
from tuner.service.pages.charts import grouped
from tuner.service.pages.importance import fit
from tuner.service.pages.trial_plots import Timed
from tuner.service.pages.verdicts import Verdict
from tuner.store.table import Table
from tuner.store.trials import Filter, Outcome, Outline, Setting, Trial, TrialLog, family_in

MOST_DRAWN = 1000  # trials in one plot, beside those that are always drawn
MOST_FAILURES = 20
_VARIANTS_FOR_A_PARAMETER = 3  # with fewer, there is no ranking
_LEAST_EXPLAINED = 0.6  # of the variance
_MOST_DISAGREEMENT = 1.15  # between the fit and the heats, about the ratio of any two entrants' times
_MOST_DRIFT = 2.0  # trials that differ by less than this may differ only because the machine's speed moved


class Ranking:
    """The parameters of the winner's family, the most important first, or else `why_not`.

    If torch has won, or nothing has, the family is that of the fastest kernel. A variant that ran in the `heats` is
    given its time there, which does not drift.
    """

    def __init__(self, kernels: Sequence[Timed], heats: Mapping[str, float]) -> None:
        self.family = min(kernels, key=lambda each: (not each.is_winner, each.time_us)).family
        members = _at_times_of_heats([each for each in kernels if each.family == self.family], heats)
        tried = [each for each in members if each.number] or members
        times = [each.time_us for each in tried]
        self.shares, residuals, explained = fit([each.params for each in tried], times)
        of_entrants = [residual for each, residual in zip(tried, residuals, strict=True) if each.variant in heats]
        self.variants, self.entrants, self.why_not = len(tried), len(of_entrants), ""
        if len(tried) < _VARIANTS_FOR_A_PARAMETER * len(self.shares):
            self.why_not = "there are too few of them for so many parameters"
        elif not of_entrants and max(times) < _MOST_DRIFT * min(times):
            self.why_not = "none ran in heats, and the machine's speed alone could have moved their times this much"
        elif explained < _LEAST_EXPLAINED:
            self.why_not = "the parameters, one by one, explain too little of the differences"
        elif of_entrants and math.exp(max(of_entrants) - min(of_entrants)) > _MOST_DISAGREEMENT:
            self.why_not = "what the trials suggest disagrees with the heats"
        self.plots = [trial_plots.effect(name, members) for name in self.shares]


class StudyView:
    """A plot draws a sample of `most` trials, and always the winner and the fastest. With no success there is none."""

    def __init__(self, store: Path, setting: Setting, table: Table, most: int) -> None:
        self.setting, self.verdict = setting, Verdict(store, setting.key, table)
        log, row = TrialLog(store), self.verdict.row
        outlines = log.outlines(setting)
        numbers = {each.id: number for number, each in enumerate(outlines, 1)}
        failed = [each.id for each in outlines if not each.time_us]
        self.id, self.trials, self.failed = min(numbers, default=0), len(outlines), len(failed)
        self.failures = log.find(Filter(ids=failed[-MOST_FAILURES:]))[::-1]

        # A variant is tried again when its source or the compiler changes, and only its latest trial still holds.
        current = [each for each in {each.variant: each for each in outlines}.values() if each.time_us]
        winner = next((each.id for each in current if row and each.variant == row.variant), None)
        heats = self.verdict.leading.race.heats if self.verdict.leading else {}
        self.error = log.gate_errors(setting.op).get((setting.key, row.variant)) if row else None
        families, records = grouped(current, lambda each: family_in(each.variant)).values(), _records(outlines)
        always = {winner, *(_records(family)[-1].id for family in families)}
        always |= {each.id for each in current if each.variant in heats}
        in_history = always | {each.id for each in (*records[-most:], *_sample(outlines, most))}
        compared = always | {each.id for family in families for each in _sample(family, most)}
        self.is_sampled, self.winner_has_trial = len(outlines) > most, winner is not None

        trials = log.find(Filter(ids=[each for each in in_history | compared if each]))
        timed = {each.id: _timed(each, numbers, winner) for each in trials if min(each.finding.samples_us or [0]) > 0}
        variants = [each for number, each in timed.items() if number in compared]
        history = [each for number, each in timed.items() if number in in_history]
        if variants and row and winner is None:  # it came from a nearby shape or another store
            variants.append(Timed(row.variant, json.loads(row.params), row.time_us, is_winner=True))
        kernels = [each for each in variants if not each.is_baseline]
        best_so_far = [(numbers[each.id], each.time_us or 0) for each in records]
        self.families = trial_plots.families(variants) if variants else None
        self.ranking = Ranking(kernels, heats) if kernels else None
        wrong = log.find(Filter({**vars(setting), "outcome": Outcome.WRONG}), last=most)
        untimed = [(each.variant, each.finding.error) for each in wrong if not each.finding.samples_us]
        self.plots = trial_plots.history(history, best_so_far, len(outlines), untimed) if variants and history else []


def numbered_study(store: Path, number: int, table: Table) -> StudyView | None:
    """A study has the number of its first trial."""
    trials = TrialLog(store).find(id=number) if 0 < number < 2**63 else []
    study = StudyView(store, trials[0].setting, table, MOST_DRAWN) if trials else None
    return study if study and study.id == number else None


def _at_times_of_heats(variants: Sequence[Timed], heats: Mapping[str, float]) -> list[Timed]:
    """The heats give only ratios, which are scaled to the entrants' trials."""
    scale = statistics.median([each.time_us / heats[each.variant] for each in variants if each.variant in heats] or [1])
    return [replace(each, time_us=scale * heats[each.variant]) if each.variant in heats else each for each in variants]


def _records(outlines: Iterable[Outline]) -> list[Outline]:
    """The trials that were faster than all before them."""
    records, best = [], float("inf")
    for each in outlines:
        if each.time_us and each.time_us < best:
            records.append(each)
            best = each.time_us
    return records


def _sample(outlines: Sequence[Outline], most: int) -> Sequence[Outline]:
    """A seeded one, because every nth trial could fall in step with a parameter."""
    return outlines if len(outlines) <= most else random.Random(0).sample(outlines, most)


def _timed(trial: Trial, numbers: dict[int, int], winner: int | None) -> Timed:
    """A trial that failed the gate after it was timed keeps its samples, so it is drawn too."""
    found, number = trial.finding, numbers[trial.id or 0]
    time_us = statistics.median(found.samples_us)
    return Timed(trial.variant, trial.params, time_us, trial.id == winner, number, found.error, found.ok)
