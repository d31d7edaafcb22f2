"""A versioned SQLite file. Each use opens it anew and commits at its end, so processes can share it."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from tuner.store.errors import DamageError, StoreError
from tuner.store.files import make_folder, version_of
from tuner.values import Sizes

T = TypeVar("T")

MOST_READ_ATTEMPTS = 20  # for a read-only file that another user keeps changing

# Our queries are fixed, so SQLITE_ERROR means that a table or a column is not as it was made.
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_TOOBIG)
_CANNOT_WRITE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)

sqlite3.register_adapter(Sizes, lambda sizes: sizes.text)


class Database:
    """The base of the store's SQLite files. `description` names the file in messages, as in "the trial log"."""

    def __init__(self, path: Path, description: str, version: int, schema: str) -> None:
        self.path, self._description, self._version, self._schema = path, description, version, schema

    def create(self) -> None:
        from filelock import FileLock  # it is slow to import, and `tuner run` needs none of it

        make_folder(self.path.parent)
        # SQLite does not wait for a lock when it changes the journal mode.
        with (
            self._translating_errors(),
            FileLock(self.path.with_suffix(".lock")),
            self._connect(self.path) as (connection, version),
        ):
            if version == 0:
                connection.execute("PRAGMA journal_mode = WAL")
                connection.executescript(
                    f"BEGIN IMMEDIATE; {self._schema} PRAGMA user_version = {self._version}; COMMIT;"
                )

    def verify(self) -> None:
        """Reads every page and index, and raises DamageError if one is damaged."""
        self._check_pages("integrity_check")

    def _check_pages(self, pragma: str) -> None:
        for (finding,) in self._read(f"PRAGMA {pragma}(1)"):
            if finding != "ok":
                raise self._damage_error(str(finding).splitlines()[-1])

    @contextlib.contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        """Starts a new file if there is none, since a damaged one may be moved aside while a process is using it."""
        with self._translating_errors(), contextlib.ExitStack() as stack:
            connection, version = stack.enter_context(self._connect(self.path))
            if version == 0:
                stack.close()
                self.create()
                connection, _ = stack.enter_context(self._connect(self.path))
            connection.execute("BEGIN IMMEDIATE")
            yield connection
            connection.execute("COMMIT")

    def _write_repairing_indexes(self, change: Callable[[sqlite3.Connection], T]) -> T:
        """Makes a change, and rebuilds the indexes first if it fails without that.

        After a bad byte in an indexed value, the row and the index disagree, and SQLite refuses to change the row.
        """
        with contextlib.suppress(DamageError), self._writing() as database:
            return change(database)
        self._check_pages("quick_check")  # raises for any other damage, since writing could make it worse
        with self._writing() as database:
            database.execute("REINDEX")
            return change(database)

    def _read(self, query: str, values: Sequence[object] = ()) -> list[Any]:
        """Returns the query's rows. A file that does not exist yet has none, and is not created."""

        def fetch(path: Path, options: str = "") -> list[Any]:
            with self._connect(path, options) as (connection, version):
                return connection.execute(query, values).fetchall() if version else []

        with self._translating_errors():
            if not self.path.exists():
                return []
            if all(os.access(path, os.W_OK, effective_ids=True) for path in (self.path, self.path.parent)):
                try:
                    return fetch(self.path)
                except sqlite3.OperationalError as error:
                    if _result_code(error) not in _CANNOT_WRITE:
                        raise
            return _read_without_writing(self.path.resolve(), fetch)

    def _every_row(self, table: str, columns: str) -> Iterator[sqlite3.Row]:
        """Reads a piece at a time, since the table may not fit in memory. The first column must be `id`."""
        after = 0
        while rows := self._read(f"SELECT {columns} FROM {table} WHERE id > ? ORDER BY id LIMIT 1000", [after]):
            yield from rows
            after = rows[-1][0]

    @contextlib.contextmanager
    def _connect(self, path: Path, options: str = "") -> Iterator[tuple[sqlite3.Connection, int]]:
        address = f"{path.absolute().as_uri()}?{options}"
        with contextlib.closing(sqlite3.connect(address, timeout=60, isolation_level=None, uri=True)) as connection:
            connection.row_factory, connection.text_factory = sqlite3.Row, _text_or_bytes
            connection.execute("PRAGMA cell_size_check = ON")
            # The tables and the version are committed together, so the tables are looked for first.
            has_tables = connection.execute("PRAGMA schema_version").fetchone()[0] != 0
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > self._version:
                raise StoreError(
                    f"{self.path} has format {version}, and this package reads up to {self._version}: "
                    "upgrade variant-tuner, or move the file aside if it is damaged"
                )
            if version < 1 and (has_tables or version):
                raise self._damage_error("it has no format version")
            yield connection, version

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError:  # SQLite's own message quotes the damaged bytes
            raise self._damage_error("its schema is not text") from None
        except (sqlite3.Error, OSError) as error:
            if isinstance(error, sqlite3.DatabaseError) and _result_code(error) in _DAMAGED:
                raise self._damage_error(str(error)) from None
            raise StoreError(f"cannot use {self._description} {self.path}: {error}") from None

    def _damage_error(self, cause: str, row: tuple[str, int] | None = None) -> DamageError:
        """`row` is the table and the id of the only row that is known to be damaged."""
        deletion = 'run "DELETE FROM {} WHERE id = {}" on it with sqlite3, '.format(*row) if row else ""
        remedy = f"{deletion}restore it from a backup"
        cause = "".join(each if each.isprintable() else " " for each in cause[:200])
        return DamageError(
            f"cannot use {self._description} {self.path}: {cause}. It is damaged: {remedy}, or move it aside with its "
            "-wal and -shm files to start a new one. The published table does not depend on it."
        )


def _text_or_bytes(stored: bytes) -> str | bytes:
    """Text that is not UTF-8 is returned as bytes, so that it does not fail the whole query."""
    try:
        return stored.decode()
    except UnicodeDecodeError:
        return stored


def _result_code(error: sqlite3.Error) -> int:
    """SQLite's primary result code. An error of Python's own has none."""
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_MISUSE) & 0xFF


def _read_without_writing(path: Path, fetch: Callable[[Path, str], list[Any]]) -> list[Any]:
    """Reads a database in a place where SQLite cannot create the -wal and -shm files that it coordinates through.

    Some committed rows may be only in the -wal file. Another user may be writing, so the result of a read that holds
    no lock is used only if no file changed during it.
    """
    log, index, journal = (path.with_name(path.name + suffix) for suffix in ("-wal", "-shm", "-journal"))

    def versions() -> dict[Path, object]:
        return {each: version for each in (path, log, journal) if (version := version_of(each)) and version[0]}

    for _ in range(MOST_READ_ATTEMPTS):
        before = versions()
        pending = [each for each in (log, journal) if each in before]  # they exist, and are not empty
        if log in pending and index.exists():
            with contextlib.suppress(sqlite3.OperationalError):
                return fetch(path, "mode=ro&readonly_shm=1")
        try:
            rows = _read_from_a_copy(path, pending, fetch) if pending else fetch(path, "immutable=1")
        except (sqlite3.Error, OSError, DamageError):
            if versions() == before:
                raise
        else:
            if versions() == before:
                return rows
    raise OSError("it kept changing while it was read: try again")


def _read_from_a_copy(path: Path, beside: list[Path], fetch: Callable[[Path, str], list[Any]]) -> list[Any]:
    with tempfile.TemporaryDirectory(prefix="tuner-") as folder:
        for each in (path, *beside):
            shutil.copyfile(each, Path(folder, each.name))
        return fetch(Path(folder, path.name), "")


def timestamp(moment: datetime | None = None) -> str:
    """The time as ISO text, by default now. It is always in UTC, so that sorting the text sorts the times."""
    return (moment or datetime.now(UTC)).astimezone(UTC).isoformat(timespec="seconds")
