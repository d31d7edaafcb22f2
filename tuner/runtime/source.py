"""Reads a table from a file or a URL, and checks it before it is used."""

import hashlib
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from tuner.store.errors import TableError
from tuner.store.table import Table, decode, read_bytes
from tuner.variants.spec.family import Accuracy


@dataclass(frozen=True)
class Loaded:
    """A checked table, and the hash of the bytes that it was read from."""

    table: Table
    sha256: str


@dataclass(frozen=True)
class Source:
    """What `load_dispatch` was asked for. It is kept so that the table can be reloaded."""

    where: Path | str  # a str is a URL
    accuracy: Accuracy
    optional: bool = False  # whether the file may be missing, as a new store's table is
    sha256: str | None = None  # the hash that the table must have, if it is pinned
    token: str | None = field(default=None, repr=False)
    refresh_s: float = 0.0  # seconds between automatic reloads, or 0 for none

    def read(self, known: Loaded | None = None) -> Loaded | None:
        """Returns `known` itself if the table has not changed, and None if nothing is published."""
        if isinstance(self.where, Path):
            if self.optional and known is None and not self.where.exists():
                return None
            return self._checked(read_bytes(self.where), str(self.where), known)

        from tuner.runtime.fetch import RemoteTable, Unreachable  # urllib3 is slow to import

        remote = RemoteTable(self.where, self.token)
        try:
            content = remote.fetch(known.sha256 if known else None)
        except Unreachable as error:
            if known or not remote.local_copy.exists():
                raise
            warnings.warn(f"{error}; using the copy from the last time that it answered", stacklevel=3)
            return self._checked(read_bytes(remote.local_copy), str(remote.local_copy), None)
        if content is None:
            if known is None and self.sha256:
                raise TableError(f"{remote.name}: nothing is published, so nothing has the pinned SHA-256")
            return known
        loaded = self._checked(content, remote.name, known)
        if loaded is not known:
            remote.save_copy(content)
        return loaded

    def _checked(self, content: bytes, name: str, known: Loaded | None) -> Loaded:
        digest = hashlib.sha256(content).hexdigest()
        if self.sha256 not in (None, digest):
            raise TableError(f"{name}: its SHA-256 is {digest}, not the pinned {self.sha256}")
        if known and known.sha256 == digest:
            return known
        return Loaded(_for_serving(decode(content, name)), digest)


def _for_serving(table: Table) -> Table:
    """Drops the second copy of every binary, which only a merge needs."""
    return Table(table.rows, table.release)
