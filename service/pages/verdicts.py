"""Explains why a shape has the row that it has, from the races in the trial log."""

import statistics
from dataclasses import dataclass
from pathlib import Path

from tuner.formatting import time_text
from tuner.measure.noise import spread
from tuner.service.pages.charts import Dot, Plot, log_axis, strips
from tuner.service.pages.tables import holds_of
from tuner.store.races import Entrant, RaceLog, RaceRecord
from tuner.store.table import Key, Row, Table

MOST_RACES = 6  # that a shape's page lists
_ORDER_NAMES = ("column-major", "row-major")


@dataclass(frozen=True)
class Standing:
    """How one entrant did in one storage order."""

    entrant: Entrant
    is_winner: bool
    time_us: float
    spread: float
    slowdown: float  # its time over the winner's
    rounds_ahead: int  # in which it was faster than the winner


@dataclass(frozen=True)
class Timing:
    """A race in one storage order."""

    order: str  # empty if the op has only one
    is_served: bool  # False if calls in this order go to torch, though a kernel won the race
    rounds: int
    standings: list[Standing]
    plot: Plot


@dataclass(frozen=True)
class RaceView:
    race: RaceRecord
    winner: Entrant
    timings: list[Timing]
    rivals: list[Standing]  # all but the winner, in the first storage order that the winner serves
    spread: float  # the greatest of any entrant


@dataclass(frozen=True)
class Verdict:
    row: Row | None  # the live winner
    held: list[str]  # the variants that a rollback holds back now
    leading: RaceView | None  # the latest race that chose the row or, if there is no row, the latest of all
    origin: RaceView | None  # the race that made the row, if that is an earlier one
    overruled: RaceView | None  # the latest race, if the row that it chose is not the live one
    others: list[RaceView]  # newest first


def verdict_of(store: Path, key: Key, table: Table) -> Verdict:
    log = RaceLog(store)
    row = next((each for each in table.rows if each.key == key), None)
    latest = log.latest(key, MOST_RACES)
    chosen_by = log.first_and_last(row) if row else latest[:1]
    leading = chosen_by[-1] if chosen_by else None
    origin = chosen_by[0] if len(chosen_by) > 1 else None
    decided = next((race for race in latest if race.row_tuned_at), None)
    is_overruled = row and decided and decided != leading and decided.created >= row.tuned_at
    overruled = decided if is_overruled else None
    return Verdict(
        row,
        [variant for held_key, variant in holds_of(store, table) if held_key == key],
        _view(leading) if leading else None,
        _view(origin) if origin else None,
        _view(overruled) if overruled else None,
        [_view(race) for race in latest if race not in (leading, origin, overruled)],
    )


def _view(race: RaceRecord) -> RaceView:
    orders = range(len(race.entrants[0].samples_us))
    timings = [_timing(race, order, has_orders=len(orders) > 1) for order in orders]
    rivals = [
        each for each in next((one for one in timings if one.is_served), timings[0]).standings if not each.is_winner
    ]
    greatest_spread = max(each.spread for timing in timings for each in timing.standings)
    return RaceView(race, race.entrants[race.winner], timings, rivals, greatest_spread)


def _timing(race: RaceRecord, order: int, *, has_orders: bool) -> Timing:
    winning = race.entrants[race.winner].samples_us[order]
    standings, groups = [], []
    for index, entrant in enumerate(race.entrants):
        samples = entrant.samples_us[order]
        median = statistics.median(samples)
        ahead = sum(ours < theirs for ours, theirs in zip(samples, winning, strict=True))
        slowdown = median / statistics.median(winning)
        standings.append(Standing(entrant, index == race.winner, median, spread(samples), slowdown, ahead))
    standings.sort(key=lambda each: (not each.is_winner, each.time_us))
    for each in standings:
        style = "won" if each.is_winner else "baseline" if each.entrant.role == "baseline" else ""
        dots = [Dot(time, 0, time_text(time), style) for time in each.entrant.samples_us[order]]
        groups.append((each.entrant.role, dots))
    name = _ORDER_NAMES[order % len(_ORDER_NAMES)] if has_orders else ""
    times = log_axis("time in each round", [dot.x for _, dots in groups for dot in dots], time_text)
    plot = strips(f"The race, {name}" if name else "The race", groups, [each.time_us for each in standings], times)
    return Timing(name, not race.orders or order in race.orders, len(winning), standings, plot)
