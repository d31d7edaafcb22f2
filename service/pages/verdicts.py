"""Explains why a shape has the row that it has, from the races in the trial log."""

import statistics
from pathlib import Path

from tuner.formatting import time_text
from tuner.measure.noise import spread
from tuner.service.pages.charts import Dot, log_axis, strips
from tuner.service.pages.tables import holds_of
from tuner.store.races import RaceLog, RaceRecord
from tuner.store.table import Key, Table
from tuner.variants.ops.catalog import ORDER_NAMES

MOST_RACES = 6  # that a shape's page lists


class Standing:
    """How one entrant did in one storage order, beside the winner."""

    def __init__(self, race: RaceRecord, index: int, order: int) -> None:
        self.entrant, self.is_winner = race.entrants[index], index == race.winner
        samples, winning = self.entrant.samples_us[order], race.entrants[race.winner].samples_us[order]
        self.time_us, self.spread = statistics.median(samples), spread(samples)
        self.slowdown = self.time_us / statistics.median(winning)
        self.rounds_ahead = sum(ours < theirs for ours, theirs in zip(samples, winning, strict=True))
        style = "won" if self.is_winner else "baseline" if self.entrant.role == "baseline" else ""
        self.dots = [Dot(time, 0, time_text(time), style) for time in samples]


class Timing:
    """A race in one storage order. The order has no name if the op has only one."""

    def __init__(self, race: RaceRecord, order: int) -> None:
        samples = race.entrants[0].samples_us
        self.order = ORDER_NAMES.get(race.setting.op, "1234")[order] if len(samples) > 1 else ""
        self.rounds = len(samples[order])
        self.is_served = not race.orders or order in race.orders  # if not, its calls go to torch, though a kernel won
        standings = (Standing(race, index, order) for index in range(len(race.entrants)))
        self.standings = sorted(standings, key=lambda each: (not each.is_winner, each.time_us))
        groups = [(each.entrant.role, each.dots) for each in self.standings]
        times = log_axis("time in each round", [dot.x for _, dots in groups for dot in dots], time_text)
        title = f"The race, {self.order}" if self.order else "The race"
        self.plot = strips(title, groups, [each.time_us for each in self.standings], times)


class RaceView:
    def __init__(self, race: RaceRecord) -> None:
        self.race, self.winner = race, race.entrants[race.winner]
        self.timings = [Timing(race, order) for order in range(len(self.winner.samples_us))]
        self.rivals = next((each for each in self.timings if each.is_served), self.timings[0]).standings[1:]
        self.spread = max(each.spread for timing in self.timings for each in timing.standings)
        self.are_heats_in_order = sorted(race.heats.values()) == list(race.heats.values())


class Verdict:
    def __init__(self, store: Path, key: Key, table: Table) -> None:
        self.row = row = next((each for each in table.rows if each.key == key), None)  # the live winner
        self.held = [variant for held_key, variant in holds_of(store, table) if held_key == key]
        latest = RaceLog(store).latest(key, MOST_RACES)
        chosen_by = RaceLog(store).first_and_last(row) if row else latest[:1]
        leading = chosen_by[-1] if chosen_by else None  # the latest that chose the row, or with no row, of all
        origin = chosen_by[0] if len(chosen_by) > 1 else None  # the one that made the row, if that is earlier
        decided = next((race for race in latest if race.row_tuned_at), None)
        overruled = decided if row and decided and decided != leading and decided.created >= row.tuned_at else None
        self.leading, self.origin, self.overruled = (race and RaceView(race) for race in (leading, origin, overruled))
        self.others = [RaceView(race) for race in latest if race not in (leading, origin, overruled)]
