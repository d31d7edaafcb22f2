"""The page of a study, which is all the trials of one op, dtype and shape on one device."""

import json
import random
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.service.pages import trial_plots
from tuner.service.pages.charts import Plot
from tuner.service.pages.importance import importances
from tuner.service.pages.trial_plots import Timed
from tuner.service.pages.verdicts import Verdict, verdict_of
from tuner.store.races import key_of
from tuner.store.table import Row, Table
from tuner.store.trials import Filter, Outline, Setting, Trial, TrialLog, family_in

MOST_DRAWN = 1000  # trials in one plot, beside those that are always drawn
MOST_FAILURES = 20
_VARIANTS_FOR_A_PARAMETER = 3  # with fewer, a ranking is marked as uncertain


@dataclass(frozen=True)
class Ranking:
    """The parameters of one family, the most important first."""

    family: str
    variants: int  # how many it rests on
    is_uncertain: bool
    shares: dict[str, float]
    plots: list[Plot]


@dataclass(frozen=True)
class StudyView:
    id: int
    setting: Setting
    verdict: Verdict
    trials: int
    failed: int
    is_sampled: bool  # whether there were too many trials to draw them all
    winner_has_trial: bool
    families: Plot | None  # None if no trial has succeeded, and then there is no other plot either
    ranking: Ranking | None
    plots: list[Plot]
    failures: list[Trial]


def numbered_study(store: Path, number: int, table: Table) -> StudyView | None:
    """A study has the number of its first trial."""
    trials = TrialLog(store).find(id=number) if 0 < number < 2**63 else []
    study = study_of(store, trials[0].setting, table, MOST_DRAWN) if trials else None
    return study if study and study.id == number else None


def study_of(store: Path, setting: Setting, table: Table, most: int) -> StudyView:
    log, verdict = TrialLog(store), verdict_of(store, key_of(setting), table)
    outlines = log.outlines(setting)
    numbers = {each.id: number for number, each in enumerate(outlines, 1)}
    # A variant is tried again when its source or the compiler changes, and only its latest trial still holds.
    current = [each for each in {each.variant: each for each in outlines}.values() if each.time_us]
    winner = next((each.id for each in current if verdict.row and each.variant == verdict.row.variant), None)
    by_family: dict[str, list[Outline]] = defaultdict(list)
    for each in current:
        by_family[family_in(each.variant)].append(each)
    records = _records(outlines)
    always = {winner, *(_records(family)[-1].id for family in by_family.values())}
    in_history = always | {each.id for each in (*records[-most:], *_sample(outlines, most))}
    compared = always | {each.id for family in by_family.values() for each in _sample(family, most)}

    trials = log.find(Filter(ids=[each for each in in_history | compared if each]))
    timed = {trial.id: _timed(trial, numbers, winner) for trial in trials if min(trial.finding.samples_us or [0]) > 0}
    variants = [each for number, each in timed.items() if number in compared]
    history = [each for number, each in timed.items() if number in in_history]
    if variants and verdict.row and winner is None:
        variants.append(_from_its_race(verdict.row))
    best_so_far = [(numbers[each.id], each.time_us or 0) for each in records]
    failed = [each.id for each in outlines if not each.time_us]
    return StudyView(
        id=min(numbers, default=0),
        setting=setting,
        verdict=verdict,
        trials=len(outlines),
        failed=len(failed),
        is_sampled=len(outlines) > most,
        winner_has_trial=winner is not None,
        families=trial_plots.families(variants) if variants else None,
        ranking=_ranking(variants),
        plots=trial_plots.history(history, best_so_far, len(outlines)) if variants and history else [],
        failures=log.find(Filter(ids=failed[-MOST_FAILURES:]))[::-1],
    )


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
    finding = trial.finding
    return Timed(
        trial.variant,
        trial.params,
        statistics.median(finding.samples_us),
        numbers[trial.id or 0],
        finding.error,
        finding.ok,
        is_winner=trial.id == winner,
        is_baseline=_is_baseline(trial.variant, trial.params),
    )


def _from_its_race(row: Row) -> Timed:
    """A winner that came from a nearby shape or another store has no trial here."""
    params = json.loads(row.params)
    is_baseline = _is_baseline(row.variant, params)
    return Timed(row.variant, params, row.time_us, None, None, ok=True, is_winner=True, is_baseline=is_baseline)


def _is_baseline(variant: str, params: dict[str, object]) -> bool:
    """The family `library` also has variants that make several calls of torch. Those have a further parameter."""
    return family_in(variant) == "library" and len(params) <= 1


def _ranking(variants: Sequence[Timed]) -> Ranking | None:
    """Ranks the winner's family. If torch has won, or nothing has, it ranks the family of the fastest kernel."""
    kernels = [each for each in variants if not each.is_baseline]
    if not kernels:
        return None
    family = min(kernels, key=lambda each: (not each.is_winner, each.time_us)).family
    members = [each for each in kernels if each.family == family]
    tried = [each for each in members if each.number]
    shares = importances([each.params for each in tried], [each.time_us for each in tried]) if tried else {}
    is_uncertain = len(tried) < _VARIANTS_FOR_A_PARAMETER * len(shares)
    return Ranking(family, len(tried), is_uncertain, shares, [trial_plots.effect(name, members) for name in shares])
