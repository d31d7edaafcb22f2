"""The page of a study, which is all the trials of one op, dtype and shape on one device."""

import json
import random
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

from tuner.service.pages import trial_plots
from tuner.service.pages.charts import grouped
from tuner.service.pages.importance import importances
from tuner.service.pages.trial_plots import Timed
from tuner.service.pages.verdicts import Verdict
from tuner.store.table import Table
from tuner.store.trials import Filter, Outline, Setting, Trial, TrialLog, family_in

MOST_DRAWN = 1000  # trials in one plot, beside those that are always drawn
MOST_FAILURES = 20
_VARIANTS_FOR_A_PARAMETER = 3  # with fewer, a ranking is marked as uncertain


class Ranking:
    """The parameters of the winner's family, the most important first.

    If torch has won, or nothing has, the family is that of the fastest kernel.
    """

    def __init__(self, kernels: Sequence[Timed]) -> None:
        self.family = min(kernels, key=lambda each: (not each.is_winner, each.time_us)).family
        members = [each for each in kernels if each.family == self.family]
        tried = [each for each in members if each.number]
        self.shares = importances([each.params for each in tried], [each.time_us for each in tried]) if tried else {}
        self.variants, self.is_uncertain = len(tried), len(tried) < _VARIANTS_FOR_A_PARAMETER * len(self.shares)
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
        families, records = grouped(current, lambda each: family_in(each.variant)).values(), _records(outlines)
        always = {winner, *(_records(family)[-1].id for family in families)}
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
        self.ranking = Ranking(kernels) if kernels else None
        self.plots = trial_plots.history(history, best_so_far, len(outlines)) if variants and history else []


def numbered_study(store: Path, number: int, table: Table) -> StudyView | None:
    """A study has the number of its first trial."""
    trials = TrialLog(store).find(id=number) if 0 < number < 2**63 else []
    study = StudyView(store, trials[0].setting, table, MOST_DRAWN) if trials else None
    return study if study and study.id == number else None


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
