"""The races of every search, with their samples and their decisions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from tuner.store.database import timestamp
from tuner.store.rows import Key, Row
from tuner.store.trials import KEY, KEY_COLUMNS, OF_KEY, LaterTable, Setting

_TABLE = f"races (id INTEGER PRIMARY KEY, {KEY_COLUMNS}, row_tuned_at TEXT NOT NULL, race TEXT NOT NULL)"

Role = Literal["baseline", "incumbent", "finalist"]
Positive = Annotated[float, Field(gt=0, lt=1e30)]


class Reason(StrEnum):
    """Why a race ended as it did. The *defender* is the incumbent, or the baseline if no incumbent raced."""

    GAIN = "gain"  # a challenger was proven faster than the defender, and takes its place
    LEAD = "lead"  # the defender stays, and was proven faster than every challenger
    TIE = "tie"  # the defender stays, because no challenger was proven to be better
    NOISE = "noise"  # the samples were too noisy to decide, so nothing is published
    HOLD = "hold"  # a rollback holds back what would have been published
    ALONE = "alone"  # no kernel was left to race against the baseline


@dataclass(frozen=True)
class Entrant:
    role: Role
    variant: str
    # For each storage order, one time for each round.
    samples_us: Annotated[tuple[Annotated[tuple[Positive, ...], Field(min_length=2)], ...], Field(min_length=1)]


@dataclass(frozen=True)
class Dropout:
    """A kernel that would have raced, had it passed its checks."""

    role: Role
    variant: str
    cause: str


@dataclass(frozen=True)
class RaceRecord:
    setting: Setting
    entrants: tuple[Entrant, ...]  # the baseline comes first
    winner: int  # an index into `entrants`
    reason: Reason
    orders: tuple[int, ...] = ()  # if there were several storage orders, those in which the winner's kernel serves
    heats: dict[str, Positive] = field(default_factory=dict)  # by id, each variant's time over that of the fastest
    dropouts: tuple[Dropout, ...] = ()
    held: tuple[str, ...] = ()  # the variants that a rollback kept from being published
    row_tuned_at: str = ""  # of the row that the race made or kept; empty if it decided nothing
    created: str = field(default_factory=timestamp)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        rounds = {tuple(map(len, each.samples_us)) for each in self.entrants}
        if len(rounds) != 1 or not 0 <= self.winner < len(self.entrants):
            raise ValueError("its entrants do not agree with each other, or with its winner")
        return self

    def chose(self, row: Row) -> bool:
        """Whether this race made the row, or kept it."""
        return (self.entrants[self.winner].variant, self.row_tuned_at) == (row.variant, row.tuned_at)


_RACE = TypeAdapter(RaceRecord)


class RaceLog(LaterTable):
    """Reading a damaged race raises DamageError, which names it."""

    def verify(self) -> None:
        """Reads every race. `TrialLog.verify` checks the file itself."""
        for row in self._every_row("races", "id, race") if self._has("races") else ():
            self._decode(*row)

    def add(self, race: RaceRecord) -> None:
        with self._writing() as database:
            database.execute(f"CREATE TABLE IF NOT EXISTS {_TABLE}")
            database.execute(f"CREATE INDEX IF NOT EXISTS races_by_key ON races ({KEY})")
            database.execute(
                "INSERT INTO races VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [*race.setting.key, race.row_tuned_at, _RACE.dump_json(race).decode()],
            )

    def latest(self, key: Key, count: int) -> list[RaceRecord]:
        """The latest races for this key, newest first."""
        return self._races(f"WHERE {OF_KEY} ORDER BY id DESC LIMIT ?", [*key, count])

    def first_and_last(self, row: Row) -> list[RaceRecord]:
        """The race that made this row, and then the latest race that kept it, as far as there are any."""
        found = self._races(f"WHERE {OF_KEY} AND row_tuned_at = ? ORDER BY id", [*row.key, row.tuned_at])
        races = [race for race in found if race.chose(row)]
        return races if len(races) <= 2 else [races[0], races[-1]]

    def _races(self, condition: str, values: Sequence[object]) -> list[RaceRecord]:
        return [self._decode(*row) for row in self._select("id, race", "races", condition, values)]

    def _decode(self, number: int, text: str | bytes) -> RaceRecord:
        try:
            return _RACE.validate_json(text)
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"race {number}: {'.'.join(map(str, first['loc']))} {first['msg']}"
            raise self._damage_error(cause, ("races", number)) from None
