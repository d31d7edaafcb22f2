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

from filelock import FileLock

from tuner.store.errors import DamageError, StoreError
from tuner.store.files import make_folder

T = TypeVar("T")

MOST_READS = 20  # of a read-only file that another user keeps changing

# Our queries are fixed, so SQLITE_ERROR means that a table or a column is not as it was made.
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_TOOBIG)
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)


class Database:
    # With `str`, text that is not UTF-8 fails the whole query. See `columns.text_or_bytes`.
    _text_factory: Callable[[bytes], object] = str

    def __init__(self, path: Path, what: str, version: int, schema: str) -> None:
        self.path, self._what, self._version, self._schema = path, what, version, schema

    def create(self) -> None:
        make_folder(self.path.parent)
        # SQLite does not wait for a lock when it changes the journal mode.
        with (
            self._errors(),
            FileLock(self.path.with_suffix(".lock")),
            self._connect(self.path) as (connection, version),
        ):
            if version == 0:
                connection.execute("PRAGMA journal_mode = WAL")
                connection.executescript(
                    f"BEGIN IMMEDIATE; {self._schema} PRAGMA user_version = {self._version}; COMMIT;"
                )

    def verify(self) -> None:
        """Reads every page and index, and raises DamageError if one is not whole."""
        self._check_pages("integrity_check")

    def _check_pages(self, pragma: str) -> None:
        for (finding,) in self._read(f"PRAGMA {pragma}(1)"):
            if finding != "ok":
                raise self._damage(str(finding).splitlines()[-1])

    @contextlib.contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._errors(), self._connect(self.path) as (connection, _):
            connection.execute("BEGIN IMMEDIATE")
            yield connection
            connection.execute("COMMIT")

    def _write_with_whole_indexes(self, change: Callable[[sqlite3.Connection], T]) -> T:
        """A bad byte in an indexed value sets the row and the index at odds, and SQLite will not change such a row."""
        with contextlib.suppress(DamageError), self._writing() as database:
            return change(database)
        self._check_pages("quick_check")  # any other damage is left alone
        with self._writing() as database:
            database.execute("REINDEX")
            return change(database)

    def _read(self, query: str, values: Sequence[object] = ()) -> list[Any]:
        """A file that is not there yet has no rows."""

        def fetch(path: Path, options: str = "") -> list[Any]:
            with self._connect(path, options) as (connection, version):
                return connection.execute(query, values).fetchall() if version else []

        with self._errors():
            if not self.path.exists():
                return []
            if all(os.access(path, os.W_OK, effective_ids=True) for path in (self.path, self.path.parent)):
                try:
                    return fetch(self.path)
                except sqlite3.OperationalError as error:
                    if _code(error) not in _NO_ROOM:
                        raise
            return _without_writing(self.path.resolve(), fetch)

    @contextlib.contextmanager
    def _connect(self, path: Path, options: str = "") -> Iterator[tuple[sqlite3.Connection, int]]:
        address = f"{path.absolute().as_uri()}?{options}"
        with contextlib.closing(sqlite3.connect(address, timeout=60, isolation_level=None, uri=True)) as connection:
            connection.row_factory, connection.text_factory = sqlite3.Row, self._text_factory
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
                raise self._damage("it has no format version")
            yield connection, version

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError:  # SQLite's own message quotes the damaged bytes
            raise self._damage("its schema is not text") from None
        except (sqlite3.Error, OSError) as error:
            if isinstance(error, sqlite3.DatabaseError) and _code(error) in _DAMAGED:
                raise self._damage(str(error)) from None
            raise StoreError(f"cannot use {self._what} {self.path}: {error}") from None

    def _damage(self, cause: str, remedy: str = "restore it from a backup") -> DamageError:
        cause = "".join(each if each.isprintable() else " " for each in cause[:200])
        return DamageError(
            f"cannot use {self._what} {self.path}: {cause}. It is damaged: {remedy}, or move it aside with its "
            "-wal and -shm files to start a new one. The published table does not depend on it."
        )


def _code(error: sqlite3.Error) -> int:
    """SQLite's primary result code. Python's own complaint about text that is not UTF-8 has none."""
    absent = sqlite3.SQLITE_CORRUPT if isinstance(error, sqlite3.OperationalError) else sqlite3.SQLITE_MISUSE
    return getattr(error, "sqlite_errorcode", absent) & 0xFF


def _without_writing(path: Path, fetch: Callable[[Path, str], list[Any]]) -> list[Any]:
    """Reads where SQLite cannot make the -wal and -shm files by which readers and writers keep in step.

    Committed rows may be in the -wal file alone. Another user may be writing, so a read that holds no lock counts
    only if no file changed meanwhile.
    """
    log, index, journal = (path.with_name(path.name + suffix) for suffix in ("-wal", "-shm", "-journal"))
    for _ in range(MOST_READS):
        before = _stamps(path, log, journal)
        pending = [each for each in (log, journal) if each in before]
        if log in pending and index.exists():
            with contextlib.suppress(sqlite3.OperationalError):
                return fetch(path, "mode=ro&readonly_shm=1")
        try:
            rows = _from_a_copy(path, pending, fetch) if pending else fetch(path, "immutable=1")
        except (sqlite3.Error, OSError, DamageError):
            if _stamps(path, log, journal) == before:
                raise
        else:
            if _stamps(path, log, journal) == before:
                return rows
    raise OSError("it kept changing while it was read: try again")


def _from_a_copy(path: Path, beside: list[Path], fetch: Callable[[Path, str], list[Any]]) -> list[Any]:
    with tempfile.TemporaryDirectory(prefix="tuner-") as folder:
        for each in (path, *beside):
            shutil.copyfile(each, Path(folder, each.name))
        return fetch(Path(folder, path.name), "")


def _stamps(*paths: Path) -> dict[Path, tuple[int, int, int]]:
    """Of the files that exist and are not empty."""
    stamps = {}
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            if (file := path.stat()).st_size:
                stamps[path] = (file.st_ino, file.st_size, file.st_mtime_ns)
    return stamps


def timestamp(moment: datetime | None = None) -> str:
    """In UTC, so that text sorts as time does."""
    return (moment or datetime.now(UTC)).astimezone(UTC).isoformat(timespec="seconds")
