"""Publishes and rolls back releases. A release is a numbered table that never changes.

A rollback puts a hold on each variant that it removes, so that the next search does not publish it again.

A release is made in three steps:

1. Its table is staged beside the current one, as `dispatch.parquet.000007.next`.
2. Its receipt and its own file are written in `releases/`.
3. The staged table is renamed to `dispatch.parquet`.

The release does not exist while its staged table does, so the one rename both makes it current and makes it exist.
The receipt is an empty file, which says that the release was made in this way. A store may also hold release files
with no receipt, and only their notes tell whether they ever became current.
"""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock

from tuner.store.advice import command_for
from tuner.store.database import timestamp
from tuner.store.errors import StoreError, TableError
from tuner.store.files import TABLE_NAME, make_folder, move_durably, sync_folder, write_atomically
from tuner.store.merging import Hold as Hold
from tuner.store.merging import IsOutdated, LeftOut, Withdrawal, choose_rows, is_withdrawn, with_lineage
from tuner.store.rows import LARGEST_TABLE, Key, Row
from tuner.store.table import Table, arrow_of, encode, entries_of, filtered, joined, read_label, read_table


@dataclass(frozen=True)
class Note:
    """How a release was made. It is stored in the release's own file, so the table and its holds change together."""

    action: str = ""
    previous: int | None = None  # where a rollback goes by default
    holds: frozenset[Hold] = frozenset()
    created: str = field(default_factory=timestamp)
    withdrawals: frozenset[Withdrawal] = frozenset()  # all so far: no merge or rollback brings these rows back

    def text(self) -> str:
        def listed(members: frozenset[tuple[Any, ...]]) -> list[Any]:
            return sorted(([key.stored(), *rest] for key, *rest in members), key=str)

        return json.dumps(vars(self), default=listed)

    @classmethod
    def of(cls, table: Table) -> "Note | None":
        """Returns None if another tool has saved the table without its metadata."""
        return cls.parse(table.note)

    @classmethod
    def parse(cls, text: str) -> "Note | None":
        try:
            found = json.loads(text)
            if not isinstance(found["previous"], int | None):
                return None
            holds = frozenset((Key.parse(key), variant) for key, variant in found["holds"])
            withdrawals = frozenset((Key.parse(key), digest, at) for key, digest, at in found.get("withdrawals", ()))
            return cls(found["action"], found["previous"], holds, found["created"], withdrawals)
        except (ValueError, TypeError, LookupError):
            return None


class Releases:
    def __init__(self, store: Path) -> None:
        self.store = store
        self.current_path = store / TABLE_NAME
        self.folder = store / "releases"

    def current(self) -> Table:
        """The current table, which is empty if nothing is published."""
        return read_table(self.current_path) if self.current_path.exists() else Table()

    def numbers(self) -> list[int]:
        """The numbers of the releases that are kept. Each of them has been the current table at some time."""
        written = _numbers(self.folder, "", ".parquet") - self._unfinished()
        return sorted(written - self._never_current(written))

    def path(self, number: int) -> Path:
        return self.folder / f"{number:06}.parquet"

    def read(self, number: int) -> Table:
        """Release 0 is the empty table that precedes the first."""
        if number and number not in (known := self.numbers()):
            hint = f"the latest is {known[-1]}" if known else "it is empty"
            raise TableError(f"there is no release {number} in {self.folder}: {hint}")
        return read_table(self.path(number)) if number else Table()

    def note(self, current: Table) -> Note:
        """The current table's note, or the latest release's if the current table has lost its own."""
        return Note.of(current) or Note.of(self._latest()) or Note()

    def publish(self, rows: Sequence[Row]) -> int | None:
        """Makes a release of the current table with these rows merged in, unless all are held back."""
        with self._locked():
            current = self.current()
            return self._add(current, with_lineage(arrow_of(rows), current.whole), "search")

    def merge(
        self,
        tables: Sequence[Table],
        is_outdated: IsOutdated = lambda old, new: False,
        on_left_out: Callable[[LeftOut], object] = lambda each: None,
    ) -> int | None:
        """Makes a release with the rows that `merging.choose_rows` takes, unless it takes none."""
        with self._locked():
            current = self.current()
            note = self.note(current)
            rows, left_out = choose_rows(current, tables, note.holds, note.withdrawals, is_outdated)
            for each in left_out:
                on_left_out(each)
            return self._add(current, rows, "merge")

    def rollback(self, number: int | None = None) -> int | None:
        """Releases an earlier table again, and holds back each variant that this removes.

        It works when the current table is damaged too. Returns None if there is nothing to change.
        """
        with self._locked():
            try:
                current, damaged = self.current(), False
            except TableError:
                current, damaged = self._latest(), True
            note = self.note(current)
            if number is None:
                number = current.release if damaged else note.previous
            if number is None:
                advice = f"; to empty it, run {command_for(self.store, 'rollback', 0)}" if current.rows else ""
                raise TableError(f"{self.current_path}: there is no earlier release to go back to{advice}")
            wanted = self.read(number)
            rows = filtered(wanted.whole, lambda entry: not is_withdrawn(entry, note.withdrawals))
            now, then = entries_of(current.whole), entries_of(rows)
            if set(now) == set(then) and not damaged:
                return None
            removed = {(each.key, each.variant) for each in now}
            restored = {(each.key, each.variant) for each in then}
            holds = (note.holds | removed) - restored
            previous = (Note.of(wanted) or Note()).previous
            return self._release(current, rows, Note(f"rollback to {number}", previous, holds))

    def withdraw(self, rows: Sequence[Row]) -> int | None:
        """Makes a release without these rows, whose kernels are wrong. It returns None if they have gone already."""
        with self._locked():
            current, wrong = self.current(), {(row.key, row.binary_sha256) for row in rows}
            entries = (each for each in entries_of(current.whole) if (each.key, each.binary_sha256) in wrong)
            withdrawals = frozenset((each.key, each.binary_sha256, each.tuned_at or "") for each in entries)
            kept = filtered(current.whole, lambda entry: not is_withdrawn(entry, withdrawals))
            # A rollback goes where it would have gone, since the release before this one differs only by these rows.
            before = self.note(current)
            note = Note("withdrawal", before.previous, before.holds, withdrawals=withdrawals)
            return self._release(current, kept, note) if len(kept) < len(current.whole) else None

    def lift_holds(self) -> int | None:
        with self._locked():
            current = self.current()
            note = self.note(current)
            return self._release(current, current.whole, Note("holds lifted", note.previous)) if note.holds else None

    def prune(self, keep: int) -> list[int]:
        """Deletes all but the latest `keep` releases, the current one, and the one that a rollback would restore."""
        with self._locked():
            current = self.current()
            needed = (current.release, self.note(current).previous)
            old = [each for each in self.numbers()[:-keep] if each not in needed]
            for number in old:
                self._delete(number)
            return old

    def _latest(self) -> Table:
        for number in reversed(self.numbers()):
            with contextlib.suppress(TableError):
                return read_table(self.path(number))
        return Table()

    def _add(self, current: Table, rows: pa.Table, action: str) -> int | None:
        holds = self.note(current).holds  # a rollback may have come while the search ran
        # A hold never blocks the baseline, because it may be replacing a kernel that no longer passes the gate.
        rows = filtered(rows, lambda entry: entry.binary_sha256 is None or (entry.key, entry.variant) not in holds)
        if not (replaced := {entry.key for entry in entries_of(rows)}):
            return None
        kept = filtered(current.whole, lambda entry: entry.key not in replaced)
        return self._release(current, joined([kept, rows]), Note(action, current.release, holds))

    def _release(self, current: Table, table: pa.Table, note: Note) -> int:
        number = max([current.release or 0, *self.numbers()]) + 1
        note = replace(note, withdrawals=note.withdrawals | self.note(current).withdrawals)
        content = encode(table, number, note.text())
        if len(content) > LARGEST_TABLE:
            raise StoreError(f"{self.current_path} would pass the limit of {LARGEST_TABLE >> 20} MiB")
        try:
            write_atomically(self._staged(number), content)
            write_atomically(self._receipt(number), b"")
            write_atomically(self.path(number), content)
            move_durably(self._staged(number), self.current_path)
        finally:
            with contextlib.suppress(OSError):  # the next publisher tries again
                self._discard_unfinished()
        return number

    def _staged(self, number: int) -> Path:
        return self.current_path.with_name(f"{TABLE_NAME}.{number:06}.next")

    def _receipt(self, number: int) -> Path:
        return self.folder / f".{number:06}.receipt"

    def _unfinished(self) -> set[int]:
        return _numbers(self.current_path.parent, f"{TABLE_NAME}.", ".next")

    def _never_current(self, written: set[int]) -> set[int]:
        """The release files that have no receipt and never became current, going by the notes of the other tables."""
        if not (doubtful := written - _numbers(self.folder, ".", ".receipt")):
            return set()
        labels = {number: label for number in written if (label := read_label(self.path(number)))}
        notes = {number: note for number, (_, text) in labels.items() if (note := Note.parse(text))}
        gaps = [_skipped_by(number, notes) for number in doubtful & notes.keys()]
        proven = {note.previous for note in notes.values() if note.previous} | (written - doubtful)
        if current := read_label(self.current_path):
            proven.add(current[0])
            if current == labels.get(current[0]):
                gaps.append({number for number in written if number > current[0]})
        # If one release in a gap is known to have been current, the gap came from copying an old table back by hand.
        return {number for gap in gaps if not gap & proven for number in gap}

    def _discard_unfinished(self) -> None:
        for number in self._unfinished():
            self._delete(number)
            sync_folder(self.folder)  # while the release file exists, only the staged table marks it as unfinished
            self._staged(number).unlink()

    def _delete(self, number: int) -> None:
        self.path(number).unlink(missing_ok=True)
        self._receipt(number).unlink(missing_ok=True)

    def _clean_up(self) -> None:
        """Clears up after publishers that failed or were killed."""
        for abandoned in (*self.folder.glob(".*.part"), *self.folder.parent.glob(f".{TABLE_NAME}.*.part")):
            abandoned.unlink()
        self._discard_unfinished()
        # The notes could be misleading, so these files are renamed and not deleted.
        for number in self._never_current(_numbers(self.folder, "", ".parquet")):
            self.path(number).replace(self.path(number).with_suffix(".unpublished"))

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """The operating system drops this lock when its holder dies, so it cannot go stale."""
        make_folder(self.folder)
        try:
            with FileLock(self.folder / ".lock"):
                self._clean_up()
                yield
        except OSError as error:
            raise StoreError(f"cannot publish in {self.folder}: {error.strerror}") from None


def _skipped_by(number: int, notes: dict[int, Note]) -> set[int]:
    """The earlier releases that were not current when this one was made, as far as its note shows."""
    note = notes[number]
    if note.action in ("search", "merge"):
        return {each for each in notes if (note.previous or number) < each < number}
    # A rollback does not name the release that it replaced, but one that took effect is not made twice in a row.
    return {number - 1} if number - 1 in notes and notes[number - 1].action == note.action else set()


def _numbers(folder: Path, prefix: str, suffix: str) -> set[int]:
    """The release numbers in the names of the files that have this prefix and suffix."""
    middles = (path.name[len(prefix) : -len(suffix)] for path in folder.glob(f"{prefix}*{suffix}"))
    return {int(middle) for middle in middles if middle.isdecimal() and middle == f"{int(middle):06}"}
