"""Reads a table from a file or a URL, and checks it before it is used."""

import hashlib
import os
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from tuner.runtime.guest import period_s
from tuner.runtime.source.copies import copy_path, keep
from tuner.runtime.source.op_files import GivenOp
from tuner.store.advice import command_for
from tuner.store.errors import StoreError, TableError
from tuner.store.files import TABLE_NAME, store_folder
from tuner.store.rows import Contents, read_bytes
from tuner.values import ACCURACIES, Accuracy
from tuner.variants.errors import InputError, choose

DISPATCH_ROUTE = "/v1/dispatch"
DAEMON_REFRESH_S = 60.0


@dataclass(frozen=True)
class Loaded:
    """A checked table, and the hash of the bytes that it was read from."""

    table: Contents
    sha256: str


@dataclass(frozen=True)
class Source:
    """What `load_dispatch` was asked for. It is kept so that the table can be reloaded."""

    where: Path | str = field(repr=False)  # a str is a URL
    accuracy: Accuracy
    optional: bool = False  # whether the file may be missing, as a new store's table is
    sha256: str | None = None  # the hash that the table must have, if it is pinned
    token: str | None = field(default=None, repr=False)
    refresh_s: float = 0.0  # seconds between automatic reloads, or 0 for none
    has_lost_query: bool = False  # whether a pickle left out a part of the URL
    ops: tuple[GivenOp, ...] = field(default=(), repr=False)

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds no secret, unless it only goes down the pipe to a process that is being started."""
        from multiprocessing.context import get_spawning_popen

        if get_spawning_popen() is not None:
            return vars(self)
        without_query = {"where": self.name, "has_lost_query": True} if self.name != str(self.where) else {}
        return vars(self) | without_query | {"token": None}

    def __deepcopy__(self, memo: object) -> Self:
        """A copy stays in this process, so it keeps the secrets."""
        return self

    @property
    def name(self) -> str:
        """For messages. A URL's query may be a secret."""
        return str(self.where) if isinstance(self.where, Path) else self.where.partition("?")[0]

    def why_empty(self, *words: str) -> str:
        """The warning for a source where nothing is published. `words` are the command that would fill a store."""
        if isinstance(self.where, Path):
            command = command_for(self.where.parent, *words)
        else:
            command = command_for(self.name.removesuffix(DISPATCH_ROUTE), "submit", "--shape", "8x2048")
        return f"nothing is published at {self.name}, so every call goes to torch: try {command}"

    def read(
        self, known: Loaded | None = None, *, allow_saved_copy: bool = True, decoded: Loaded | None = None
    ) -> Loaded | None:
        """Returns `known` itself if the table has not changed, and None if nothing is published.

        With `allow_saved_copy`, the last download stands in for a server that cannot be reached. `decoded` only
        saves the work of decoding, if the source turns out to hold that very table.
        """
        if isinstance(self.where, Path):
            if self.optional and known is None and not self.where.exists():
                return None
            return self._checked(read_bytes(self.where), str(self.where), known or decoded)

        if self.has_lost_query:  # without its query, the URL may be that of another table
            raise TableError(f"{self.name}: a pickle does not keep a URL's query, so call load_dispatch again")

        from tuner.runtime.source.fetch import Unreachable, download  # urllib3 is slow to import

        token = self.token or _token_from_environment(self.where)
        try:
            content = download(self.where, token, known.sha256 if known else None)
        except Unreachable as error:
            if known or not allow_saved_copy or not (copy := copy_path(self.where, ".parquet")).exists():
                raise
            warnings.warn(f"{error}; using the copy from the last time that it answered", stacklevel=3)
            return self._checked(read_bytes(copy), str(copy), decoded)
        if content is None:
            if known is None and self.sha256:
                raise TableError(f"{self.name}: nothing is published, so nothing has the pinned SHA-256")
            return known
        loaded = self._checked(content, self.name, known or decoded)
        if loaded is not known:
            try:
                keep(copy_path(self.where, ".parquet"), content)
            except (OSError, StoreError) as error:
                warnings.warn(f"there is no local copy of {self.name}: {error}", stacklevel=3)
        return loaded

    def _checked(self, content: bytes, name: str, known: Loaded | None) -> Loaded:
        digest = hashlib.sha256(content).hexdigest()
        if self.sha256 not in (None, digest):
            raise TableError(f"{name}: its SHA-256 is {digest}, not the pinned {self.sha256}")
        if known and known.sha256 == digest:
            return known
        from tuner.store.table import decode  # pyarrow is slow to import, and large

        table = decode(content, name)
        return Loaded(Contents(table.rows, table.release), digest)  # without the second copy of every binary


def is_url(text: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", text) is not None


def source_of(
    source: str | os.PathLike[str] | None,
    accuracy: str = "strict",
    token: str | None = None,
    sha256: str | None = None,
    refresh: float | None = None,
) -> Source:
    """Checks the arguments of `load_dispatch`, and fills in their defaults."""
    level = choose("accuracy", accuracy, {level: level for level in ACCURACIES})
    pin = None if sha256 is None else sha256.strip().lower().removeprefix("sha256:")
    if pin is not None and not re.fullmatch(r"[0-9a-f]{64}", pin):
        raise InputError(f"sha256 must be 64 hexadecimal digits, not {sha256!r}")
    if refresh is not None and not (refresh == 0 or 0.1 <= refresh <= 1e6):
        raise InputError(f"refresh must be 0, or from 0.1 to a million seconds, not {refresh!r}")
    where: Path | str
    if isinstance(source, str) and is_url(source):
        has_no_path = re.fullmatch(r"[^/]+//[^/?#]+/?", source)
        where = source.rstrip("/") + DISPATCH_ROUTE if has_no_path else source
        token = token or _token_from_environment(where)
        if where.endswith(DISPATCH_ROUTE) and refresh is None and pin is None:
            refresh = period_s(DAEMON_REFRESH_S)
    elif source is None:
        where = store_folder() / TABLE_NAME
    else:
        where = Path(source).expanduser().absolute()
        if where.is_dir():
            where /= TABLE_NAME
    return Source(where, level, source is None and pin is None, pin, token and token.strip(), refresh or 0)


def _token_from_environment(url: str) -> str | None:
    """$TUNER_TOKEN is a daemon's secret, so no other server is sent it."""
    return os.environ.get("TUNER_TOKEN", "").strip() if url.endswith(DISPATCH_ROUTE) else None
