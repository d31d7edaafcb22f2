"""The current table and the latest releases, as the pages show them."""

import functools
from pathlib import Path

from tuner.store.errors import TableError
from tuner.store.files import version_of
from tuner.store.releases import Hold, Note, Releases
from tuner.store.table import Change, Table, changes, read_table

MOST_RELEASES = 8


class ReleaseView:
    """A release, and how it differs from `before`, the previous one that is still kept."""

    def __init__(self, releases: Releases, before: int | None, number: int) -> None:
        table, problem = _table(releases.path(number))
        earlier, earlier_problem = _table(releases.path(before)) if before else (Table(), "")
        self.number, self.before, self.note = number, before, Note.of(table)
        self.problem = problem or (earlier_problem and f"It cannot be compared with {earlier_problem}")
        earlier_was_pruned = before is None and number != 1
        self.changes = [] if self.problem or earlier_was_pruned else changes(earlier, table)
        self.changes.sort(key=_size_of, reverse=True)


def _size_of(change: Change) -> float:
    """By how much the speed-up has moved, in either direction. With no row, it is 1."""
    before, after = (row.baseline_us / row.time_us if row else 1 for row in (change.before, change.after))
    return max(before / after, after / before)


def current_table(store: Path) -> tuple[Table, str]:
    """Returns the table and an empty string, or else an empty table and the reason that it cannot be read."""
    path = Releases(store).current_path
    return _table(path) if path.exists() else (Table(), "")


def holds_of(store: Path, table: Table) -> list[Hold]:
    return sorted(Releases(store).note(table).holds, key=str)


def latest_releases(store: Path) -> list[ReleaseView]:
    """Newest first."""
    releases = Releases(store)
    numbers = releases.numbers()
    pairs = list(zip([None, *numbers], numbers, strict=False))
    return [ReleaseView(releases, *pair) for pair in reversed(pairs[-MOST_RELEASES:])]


def _table(path: Path) -> tuple[Table, str]:
    return _read(path, version_of(path))


@functools.lru_cache(MOST_RELEASES + 2)
def _read(path: Path, version: object) -> tuple[Table, str]:
    """The version is only part of the cache's key, so that a replaced file is read again."""
    try:
        table = read_table(path)
    except TableError as error:
        return Table(), str(error)
    return Table(table.rows, table.release, table.note), ""
